//go:build !linux

package proxy

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// sysSocket has no fast path outside Linux.
type sysSocket struct{ conn net.Conn }

func (s *sysSocket) init(c net.Conn, _ bool) bool {
	s.conn = c
	return false
}

func (*sysSocket) receive(*bufferPool, func(piece) bool) error { return errors.ErrUnsupported }

func (*sysSocket) trySend([]byte) int { return 0 }

func (*sysSocket) hungUp() bool { return false }

func (*sysSocket) readable() bool { return false }

func (*sysSocket) rtt() time.Duration { return 0 }

// quiet reports whether an idle connection is open and has nothing to read.
func (s *sysSocket) quiet() bool {
	_ = s.conn.SetReadDeadline(time.Now().Add(200 * time.Microsecond))
	_, err := s.conn.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded) && s.conn.SetReadDeadline(time.Time{}) == nil
}

// hangups tells of no client's leaving here: each exchange reads on to notice that.
type hangups struct{}

func (*hangups) start(*sync.WaitGroup) {}

func (*hangups) stop() {}

func (*hangups) watch(*conn) bool { return false }

func (*hangups) forget(*conn) {}

func (*sysSocket) willNeed([3]region) {}
