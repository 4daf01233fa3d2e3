package proxy

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/sse"
)

// slowWrite is how long a write on the portable path must take to count as blocked. Go does not
// say whether it waited for the peer.
const slowWrite = 10 * time.Millisecond

// buffer is the memory needed to pass one read on.
type buffer struct {
	out      []byte
	payloads [][]byte
	outputs  []sse.Output
	in       [32<<10 - 128]byte
}

type bufferPool struct {
	pool sync.Pool
	lent atomic.Int64
}

func (p *bufferPool) get() *buffer {
	p.lent.Add(1)
	if b, ok := p.pool.Get().(*buffer); ok {
		return b
	}
	return new(buffer)
}

func (p *bufferPool) put(b *buffer) {
	p.lent.Add(-1)
	p.pool.Put(b)
}

// piece is the result of one read. Its data and buffer are lent until the receiver returns.
type piece struct {
	data    []byte
	buf     *buffer
	arrived time.Time // when the kernel received it if stamped, else now
	now     time.Time
	stamped bool
	more    bool // more was already waiting
}

// socket is a connection to a client or the upstream.
type socket struct {
	net.Conn // raw, or TLS over it
	raw      net.Conn
	buffers  *bufferPool
	fast     bool
	sending  atomic.Bool
	sys      sysSocket
}

func (s *socket) init(owner *Server, raw net.Conn, upstream bool) {
	s.Conn, s.raw, s.buffers = raw, raw, &owner.buffers
	s.fast = s.sys.init(raw, upstream) && !owner.portable
}

func (s *socket) useTLS(c *tls.Conn) { s.Conn, s.fast = c, false }

// receive hands each read to take, until take returns false or reading fails.
func (s *socket) receive(take func(piece) bool) error {
	if s.fast {
		return s.sys.receive(s.buffers, take)
	}
	b := s.buffers.get()
	defer s.buffers.put(b)
	for {
		n, err := s.Read(b.in[:])
		if now := time.Now(); n > 0 && !take(piece{data: b.in[:n], buf: b, arrived: now, now: now, more: n >= len(b.in)/2}) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// send writes all of p, starting at now, and returns how long the peer made it wait. The bytes were
// handed over at now plus that: a clock read after the write would count the time for which the
// woken peer took the processor.
func (s *socket) send(p []byte, now time.Time) (blocked time.Duration, err error) {
	if s.fast {
		if p = p[s.sys.trySend(p):]; len(p) == 0 {
			return 0, nil
		}
	}
	s.sending.Store(true)
	defer s.sending.Store(false)
	_, err = s.Write(p)
	if took := time.Since(now); took >= slowWrite || (s.fast && (err == nil || isTimeout(err))) {
		blocked = took
	}
	return blocked, err
}

func (s *socket) hungUp() bool { return s.sys.hungUp() }

// closeWrite ends the sending direction in an orderly way.
func (s *socket) closeWrite() {
	if t, ok := s.Conn.(*tls.Conn); ok {
		_ = t.CloseWrite() // the peer may be gone
	}
	if c, ok := s.raw.(interface{ CloseWrite() error }); ok {
		_ = c.CloseWrite()
	}
}

// close closes at once. It sends no TLS alert, which could block.
func (s *socket) close() { _ = s.raw.Close() }

// reset makes close send a reset, the only sign of a broken reply that has no framing.
func (s *socket) reset() {
	if c, ok := s.raw.(*net.TCPConn); ok {
		_ = c.SetLinger(0)
	}
}
