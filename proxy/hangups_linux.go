package proxy

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// hangups tells of clients that leave. One goroutine waits for all of them, so that a stream needs no
// second one of its own, whose stack would be a third of its memory. It sees no data, and so wakes for no token.
type hangups struct {
	poller *os.File // nil if there is none
	fd     int

	mu    sync.Mutex
	conns map[int32]*conn // by descriptor
}

// start begins waiting, until stop is called.
func (h *hangups) start(running *sync.WaitGroup) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // so that Go's poller takes it
	h.poller, h.fd, h.conns = os.NewFile(uintptr(fd), "hangups"), fd, map[int32]*conn{}
	raw, _ := h.poller.SyscallConn() // fails only for nil
	running.Go(func() { _ = raw.Read(h.collect) })
}

func (h *hangups) stop() {
	if h.poller != nil {
		_ = h.poller.Close()
	}
}

func (h *hangups) collect(fd uintptr) (done bool) {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(fd), events[:], 0)
		if n <= 0 && err != unix.EINTR {
			return false
		}
		for _, e := range events[:max(0, n)] {
			h.mu.Lock()
			c := h.conns[e.Fd]
			h.mu.Unlock()
			if c != nil {
				c.noticeHangup()
			}
		}
	}
}

// watch reports whether the connection's hang-up will be told. Closing its socket ends that.
func (h *hangups) watch(c *conn) bool {
	if h.poller == nil || !c.client.fast {
		return false
	}
	fd := int32(c.client.sys.fd)
	h.mu.Lock()
	h.conns[fd] = c
	h.mu.Unlock()
	return unix.EpollCtl(h.fd, unix.EPOLL_CTL_ADD, int(fd), &unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLONESHOT, Fd: fd}) == nil
}

// forget is called before the connection's socket is closed.
func (h *hangups) forget(c *conn) {
	fd := int32(c.client.sys.fd)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conns[fd] == c {
		delete(h.conns, fd)
	}
}

// noticeHangup asks the socket too, since the event may be of an earlier connection with its descriptor.
func (c *conn) noticeHangup() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gone = c.client.hungUp()
	if x := c.exchange; c.gone && x != nil && x.watched {
		x.abortLocked(errClientGone)
	}
}
