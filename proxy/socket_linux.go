package proxy

import (
	"io"
	"net"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ttftproxy/internal/budget"
)

// unsentLimit bounds what the kernel keeps for a client that is not reading. Without it, minutes of
// a stream would count as delivered.
const unsentLimit = 64 << 10

// sysSocket is the fast path. It reads and writes with raw, non-blocking system calls, because
// ordinary ones wake the runtime's monitor for every event.
type sysSocket struct {
	conn  syscall.RawConn
	fd    uintptr // valid until the socket is closed, which its owner never does during a write
	needs [3]region
}

// control is the ancillary data of a read: its receive time, then the bytes still queued.
type control struct {
	stampHeader unix.Cmsghdr
	stamp       unix.Timespec
	queueHeader unix.Cmsghdr
	queued      int32
}

func (s *sysSocket) init(c net.Conn, upstream bool) bool {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return false
	}
	conn, err := sc.SyscallConn()
	if err != nil {
		return false
	}
	s.conn = conn
	// Each option only sharpens a figure or saves a call, so one that is refused is done without.
	return conn.Control(func(fd uintptr) {
		s.fd = fd
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1)
		if upstream {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_INQ, 1)
		} else {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit)
		}
	}) == nil
}

// receive relays inside one long RawConn.Read, and borrows a buffer only while there is data.
func (s *sysSocket) receive(buffers *bufferPool, take func(piece) bool) error {
	var failure error
	err := s.conn.Read(func(fd uintptr) (done bool) {
		s.prefetch()
		budget.Relaying()
		b := buffers.get()
		defer buffers.put(b)
		for {
			p, drained, errno := readPiece(fd, b)
			switch {
			case errno == unix.EINTR:
			case errno == unix.EAGAIN:
				return false
			case errno != 0:
				failure = errno
				return true
			case len(p.data) == 0:
				failure = io.EOF
				return true
			case !take(p):
				return true
			case drained:
				// The read that would return EAGAIN is skipped. A queued FIN counts as a byte; a
				// reset does not, and is found by the patrol.
				return false
			}
		}
	})
	if err != nil {
		return err
	}
	return failure
}

// willNeed says what memory each read will lead to.
func (s *sysSocket) willNeed(regions [3]region) { s.needs = regions }

func (s *sysSocket) prefetch() {
	const stackBytes = 1536 // that relaying and measuring a token take
	var top byte
	for _, r := range s.needs {
		prefetch(r.start, r.bytes)
	}
	prefetch(regionOf(&top).start-stackBytes, stackBytes)
}

func readPiece(fd uintptr, b *buffer) (p piece, drained bool, errno syscall.Errno) {
	var ctl control
	iov := unix.Iovec{Base: &b.in[0]}
	iov.SetLen(len(b.in))
	msg := unix.Msghdr{Iov: &iov, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&ctl))}
	msg.SetControllen(int(unsafe.Sizeof(ctl)))
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&msg)), 0, 0, 0, 0)
	if errno != 0 {
		return p, false, errno
	}
	now := time.Now()
	p = piece{data: b.in[:n], buf: b, arrived: now, now: now, more: int(n) == len(b.in)}
	if h := ctl.stampHeader; h.Level == unix.SOL_SOCKET && h.Type == unix.SCM_TIMESTAMPNS {
		// The stamp is wall time. Only its distance from now is used, unless the clock was set meanwhile.
		if wait := time.Duration(now.UnixNano() - ctl.stamp.Nano()); wait >= 0 && wait < time.Minute {
			p.arrived, p.stamped = now.Add(-wait), true
		}
	}
	h := ctl.queueHeader
	return p, h.Level == unix.IPPROTO_TCP && h.Type == unix.TCP_CM_INQ && ctl.queued == 0, 0
}

// trySend writes as much of p as there is room for. Whatever stops it, an ordinary write of the rest finds.
func (s *sysSocket) trySend(p []byte) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, s.fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// poll reports whether any of the events, an error or a hang-up is pending. It consumes nothing.
func (s *sysSocket) poll(events int16) (pending bool) {
	if s.conn == nil {
		return false
	}
	return s.conn.Control(func(fd uintptr) {
		var now unix.Timespec
		p := unix.PollFd{Fd: int32(fd), Events: events}
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
		pending = p.Revents != 0
	}) != nil || pending
}

func (s *sysSocket) hungUp() bool { return s.poll(unix.POLLRDHUP) }

func (s *sysSocket) readable() bool { return s.poll(unix.POLLIN) }

// quiet reports whether an idle connection is open and has nothing to read.
func (s *sysSocket) quiet() bool { return !s.poll(unix.POLLIN | unix.POLLRDHUP) }

// rtt is the kernel's smoothed round-trip time, or 0.
func (s *sysSocket) rtt() (rtt time.Duration) {
	if s.conn != nil {
		_ = s.conn.Control(func(fd uintptr) {
			var info unix.TCPInfo
			size := uint32(unsafe.Sizeof(info))
			_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.IPPROTO_TCP, unix.TCP_INFO,
				uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
			rtt = time.Duration(info.Rtt) * time.Microsecond
		})
	}
	return rtt
}
