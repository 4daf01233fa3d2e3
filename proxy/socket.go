package proxy

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/sse"
)

// slowWrite is how long a write on the portable path must take to count as blocked. Go does not
// say whether it waited for the peer.
const slowWrite = 10 * time.Millisecond

// The sizes of a read. A peer that does not take one keeps its buffer from all others, so while memory is
// tight all reads are small.
const smallRead, largeRead = 2 << 10, 32 << 10

// buffer is the memory needed to pass one read on.
type buffer struct {
	out      []byte
	payloads [][]byte
	outputs  []sse.Output
	in       []byte
}

func (b *buffer) bytes() int { return cap(b.in) + cap(b.out) + 24*cap(b.payloads) + 16*cap(b.outputs) }

type bufferPool struct {
	small, large sync.Pool
	budget       *budget.Budget
	lent         atomic.Int64
}

func (p *bufferPool) get() *buffer { return p.getSized(!p.budget.Tight()) }

func (p *bufferPool) getSized(large bool) *buffer {
	p.lent.Add(1)
	pool, size := &p.small, smallRead
	if large {
		pool, size = &p.large, largeRead
	}
	if b, ok := pool.Get().(*buffer); ok {
		return b
	}
	return &buffer{in: make([]byte, size)}
}

func (p *bufferPool) put(b *buffer) {
	p.lent.Add(-1)
	switch {
	case b.bytes() > 8*len(b.in): // a hold or tiny chunks have made it large
	case len(b.in) == largeRead:
		p.large.Put(b)
	default:
		p.small.Put(b)
	}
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
	tlsInput *tlsInput // nil but for a client that speaks TLS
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
	// Here the buffer is held while waiting, so it is large only while the reads fill it.
	var waiting budget.Claim
	b := s.buffers.getSized(false)
	defer func() {
		s.buffers.put(b)
		waiting.Set(s.buffers.budget, 0)
	}()
	for {
		waiting.Set(s.buffers.budget, b.bytes())
		n, err := s.Read(b.in)
		budget.Relaying()
		if s.tlsInput != nil && n > 0 {
			s.tlsInput.pending = 0
		}
		more := n >= min(len(b.in), largeRead/2)
		if now := time.Now(); n > 0 && !take(piece{data: b.in[:n], buf: b, arrived: now, now: now, more: more}) {
			return nil
		}
		if err != nil {
			return err
		}
		if large := n >= smallRead && !s.buffers.budget.Tight(); large != (len(b.in) == largeRead) {
			s.buffers.put(b)
			b = s.buffers.getSized(large)
		}
	}
}

// send writes all of p, starting at now, and returns how long the peer made it wait. The bytes were
// handed over at now plus that: a clock read after the write would count the time for which the
// woken peer took the processor. from, if set, is the buffer that is held meanwhile.
func (s *socket) send(p []byte, now time.Time, from *buffer) (blocked time.Duration, err error) {
	if s.fast {
		if p = p[s.sys.trySend(p):]; len(p) == 0 {
			return 0, nil
		}
	}
	if from != nil {
		held := from.bytes()
		s.buffers.budget.Add(held)
		defer s.buffers.budget.Add(-held)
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
