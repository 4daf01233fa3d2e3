//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// streams is both ends of many open streams, driven by one thread on raw sockets. An event's delay
// runs from just before its write to the kernel's receive time at the client, so the time that
// this program takes to read it is no part of it.
type streams struct {
	servers []net.Conn
	out, in []int // descriptors at the upstream and at the client
	poller  int
	delays  []float64        // ms
	bytes   int              // that have come
	cut     map[int32][]byte // the end of a read that may be the start of a stamp
	buffer  [64 << 10]byte
	ready   [256]unix.EpollEvent
}

func (l *lab) openStreams(address string, n int) (s *streams, err error) {
	s = &streams{cut: map[int32][]byte{}}
	if s.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	to := netip.MustParseAddrPort(address)
	for range n {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return s, err
		}
		s.in = append(s.in, fd)
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1),
			unix.Connect(fd, &unix.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}),
			unix.Send(fd, []byte(request("paced")), 0),
			unix.EpollCtl(s.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
		if err != nil {
			return s, err
		}
		select {
		case c := <-l.upstream.paced:
			raw, _ := c.(*net.TCPConn).SyscallConn()
			s.servers = append(s.servers, c)
			_ = raw.Control(func(fd uintptr) { s.out = append(s.out, int(fd)) })
		case <-time.After(10 * time.Second):
			return s, fmt.Errorf("stream %d did not reach the upstream", len(s.in))
		}
	}
	return s, nil
}

func (s *streams) close() {
	if s == nil {
		return
	}
	for _, fd := range s.in {
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // leaves no port in TIME_WAIT
		_ = unix.Close(fd)
	}
	for _, c := range s.servers {
		_ = c.(*net.TCPConn).SetLinger(0)
		c.Close()
	}
	_ = unix.Close(s.poller)
}

// pace sends rate events a second on each stream, on a schedule that waits for nothing. In bursts,
// all streams' events are due at once, as after an engine step. It returns each event's delay.
func (s *streams) pace(rate int, bursts bool, length time.Duration) ([]float64, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0) // without it the pace is only coarser
	n, period := len(s.out), time.Second/time.Duration(rate)
	total := n * int(length/period)
	s.delays = make([]float64, 0, total)
	event := []byte(stampToken)
	stamp := event[bytes.IndexByte(event, stampMark)+1:][:0]
	start := time.Now()
	for i := range total {
		due := period * time.Duration(i/n)
		if !bursts {
			due += period * time.Duration(i%n) / time.Duration(n)
		}
		for wait := due - time.Since(start); wait > 0; wait = due - time.Since(start) {
			s.collect(wait)
		}
		if i%n == 0 || (!bursts && i%64 == 0) {
			s.collect(0) // even when behind
		}
		_ = strconv.AppendInt(stamp, time.Now().UnixNano(), 10)
		if sent, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(s.out[i%n]), uintptr(unsafe.Pointer(&event[0])), uintptr(len(event))); int(sent) != len(event) {
			return nil, fmt.Errorf("a stream stopped taking events: %w", errno)
		}
	}
	for end := time.Now().Add(10 * time.Second); len(s.delays) < total && time.Now().Before(end); {
		s.collect(time.Millisecond)
	}
	if len(s.delays) != total {
		return nil, fmt.Errorf("%d of %d events arrived", len(s.delays), total)
	}
	return s.delays, nil
}

// collect reads what has arrived, waiting at most that long for the first of it.
func (s *streams) collect(wait time.Duration) {
	timeout := unix.NsecToTimespec(int64(wait))
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT2, uintptr(s.poller), uintptr(unsafe.Pointer(&s.ready[0])),
		uintptr(len(s.ready)), uintptr(unsafe.Pointer(&timeout)), 0, 0)
	if errno != 0 {
		return
	}
	for _, ready := range s.ready[:n] {
		data, received := s.read(int(ready.Fd))
		s.bytes += len(data)
		if start := s.cut[ready.Fd]; start != nil {
			data = append(start, data...)
			delete(s.cut, ready.Fd)
		}
		for {
			_, rest, found := bytes.Cut(data, []byte{stampMark})
			if data = rest; !found {
				break
			}
			if len(rest) < stampDigits {
				s.cut[ready.Fd] = append([]byte{stampMark}, rest...)
				break
			}
			if sent, err := strconv.ParseInt(string(rest[:stampDigits]), 10, 64); err == nil {
				s.delays = append(s.delays, float64(received-sent)/1e6)
			}
		}
	}
}

// paceCounted is pace, and fails unless exactly as many bytes came as were sent.
func (s *streams) paceCounted(rate int, length time.Duration) ([]float64, error) {
	if _, err := s.pace(rate, false, time.Second); err != nil { // the heads and first tokens have come by then
		return nil, err
	}
	s.bytes = 0
	delays, err := s.pace(rate, false, length)
	if want := len(delays) * len(stampToken); err == nil && s.bytes != want {
		err = fmt.Errorf("%d bytes came of %d", s.bytes, want)
	}
	return delays, err
}

func (s *streams) read(fd int) (data []byte, receivedNs int64) {
	var control struct {
		unix.Cmsghdr
		stamp unix.Timespec
	}
	iov := unix.Iovec{Base: &s.buffer[0]}
	iov.SetLen(len(s.buffer))
	msg := unix.Msghdr{Iov: &iov, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	msg.SetControllen(int(unsafe.Sizeof(control)))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT)
	if errno != 0 {
		return nil, 0
	}
	return s.buffer[:n], control.stamp.Nano()
}
