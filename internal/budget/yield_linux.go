package budget

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// newYield returns a function that waits for a descriptor which it has just made ready. Only the poller can
// end that wait, and it readies the streams' goroutines in the same call. Calls must not overlap.
func newYield() func() {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return runtime.Gosched
	}
	conn, err := os.NewFile(uintptr(fd), "yield").SyscallConn()
	if err != nil {
		return runtime.Gosched
	}
	var waited bool
	ready := func(fd uintptr) (done bool) {
		if waited = !waited; !waited {
			return true
		}
		// Each write is an edge to the poller, and the counter takes 2^64 of them, so it is never read.
		one := uint64(1)
		_, _, errno := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
		return errno != 0
	}
	return func() {
		waited = false
		_ = conn.Read(ready) // if it fails there has been no pause, and nothing else is amiss
		runtime.Gosched()    // the poller may have put this goroutine before the others
	}
}
