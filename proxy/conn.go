package proxy

import (
	"bytes"
	"container/list"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/timing"
)

// A client that is still sending would be reset, and lose its reply, if the connection were just
// closed. What it sends is discarded instead, within these limits.
const (
	lingerSilence = 2 * time.Second
	lingerTotal   = 30 * time.Second
)

type connState uint8

const (
	idle connState = iota
	readingHead
	replying // the proxy's own reply, or lingering; both set their own deadlines
)

// next is what to do with a connection after a request.
type next uint8

const (
	keepOpen next = iota
	closeNow
	closeGently
)

// conn is a client's connection.
type conn struct {
	server  *Server
	client  socket
	address string
	pending []byte       // read, and not yet part of a request
	claim   budget.Claim // for that, and for a head
	// told says that the server's hangups will tell of the client's leaving.
	told bool
	// The client's round trip, and when the kernel was last asked for it.
	rtt   time.Duration
	rttAt time.Time
	// Its places in the server's queues, which guard them.
	idlePlace, excessPlace *list.Element

	mu       sync.Mutex // also guards the exchange's upstream
	state    connState
	since    time.Time
	expired  bool // the patrol has set a past deadline
	isCut    bool
	excess   bool // over a limit
	queued   bool // it may be among the idle connections
	gone     bool // the client has hung up
	used     bool // it has carried a request
	exchange *exchange
}

func (c *conn) serve() {
	defer c.server.forget(c)
	defer c.client.close()
	defer c.server.hangups.forget(c)
	defer c.server.survive(nil)
	if c.address, _, _ = net.SplitHostPort(c.client.RemoteAddr().String()); c.address == "" {
		c.address = "unknown"
	}
	then := keepOpen
	if c.server.opts.TLS != nil {
		then = c.handshake()
	}
	c.told = c.server.hangups.watch(c)
	for then == keepOpen {
		then = c.serveRequest()
	}
	if then == closeGently {
		c.linger()
	}
}

// roundTrip asks the kernel at most once a second, since its figure is smoothed anyway.
func (c *conn) roundTrip(now time.Time) time.Duration {
	if now.Sub(c.rttAt) >= time.Second {
		c.rtt, c.rttAt = c.client.sys.rtt(), now
	}
	return c.rtt
}

// survive, deferred, keeps a panic from ending the process.
func (s *Server) survive(after func()) {
	if p := recover(); p != nil {
		s.log.Error("recovered from a panic", zap.Any("panic", p), zap.StackSkip("stack", 1))
		if after != nil {
			after()
		}
	}
}

func (c *conn) handshake() next {
	c.enter(readingHead, time.Now(), nil)
	input := &tlsInput{Conn: c.client.raw, server: c.server}
	c.client.tlsInput = input
	secure := tls.Server(input, c.server.opts.TLS)
	err := secure.Handshake()
	input.established, input.pending = true, 0
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		return c.refuse(time.Now(), request{endpoint: timing.OtherEndpoint}, badRequest("this port speaks TLS: use https://"))
	}
	if err != nil {
		c.server.log.Debug("TLS handshake failed", zap.Error(err))
		return closeNow
	}
	c.client.useTLS(secure)
	return keepOpen
}

// enter changes what the patrol watches for, and reports whether the connection may go on.
func (c *conn) enter(state connState, now time.Time, x *exchange) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state, c.since, c.exchange, c.used = state, now, x, c.used || state == replying
	if waiting := state != replying && !c.excess; waiting || c.queued {
		c.server.idleConns.move(c, &c.idlePlace, waiting)
		c.queued = waiting
	}
	if c.expired && !c.isCut {
		c.expired = false
		_ = c.client.SetDeadline(time.Time{})
	}
	return !c.isCut
}

// cut ends the connection because the time for draining is up.
func (c *conn) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cutLocked()
}

func (c *conn) cutLocked() {
	c.isCut = true
	if c.exchange != nil {
		c.exchange.abortLocked(errShutdown)
	} else {
		go c.client.close() // it waits for a read in progress, which may want this lock
	}
}

func (c *conn) serveRequest() next {
	if !c.enter(idle, time.Now(), nil) {
		return closeNow
	}
	if len(c.pending) == 0 {
		c.pending = nil // or it would keep the last head in memory
	}
	c.claim.Set(c.server.opts.Budget, cap(c.pending))
	head, start, read, f := c.readHead()
	switch {
	case f != nil:
		return c.refuse(start, request{endpoint: timing.OtherEndpoint}, f)
	case head == nil:
		return closeNow
	}
	c.enter(replying, read, nil) // so that it no longer gives way
	x, then := c.route(head, start, read)
	if x == nil {
		return then
	}
	defer c.server.opts.Budget.Add(-c.server.exchangeBytes())
	return x.run()
}

// route returns the exchange of a request that is to be forwarded. It answers any other, and says what is next.
func (c *conn) route(head []byte, start, read time.Time) (*exchange, next) {
	s, p := c.server, c.server.parser(head)
	r, f := s.parseRequest(p)
	if f == nil {
		if local, target := s.localHandler(p, r), p.target; local != nil {
			s.release(p)
			return nil, c.serveLocal(local, head, target, r)
		}
		f = c.makeRoom()
	}
	if f != nil {
		s.release(p)
		return nil, c.refuse(start, r, f)
	}
	defer s.release(p)
	x := c.newExchange(r, start, read)
	x.head = c.appendRequest(make([]byte, 0, len(head)+128), p, &r)
	c.claim.Set(s.opts.Budget, cap(x.head)+len(head)+len(c.pending))
	return x, keepOpen
}

// readHead returns the next request's head and when its first and last bytes were read. It leaves
// what follows in pending. With neither a head nor a failure, the client has gone or idled too long.
func (c *conn) readHead() (head []byte, start, read time.Time, f *failure) {
	var collector headCollector
	take := func(p piece) bool {
		data := p.data
		if start.IsZero() {
			if data = bytes.TrimLeft(data, crlf); len(data) == 0 {
				return true
			}
			if start = p.arrived; data[0] < ' ' {
				f = badRequest("this port speaks plain HTTP: use http://, or set tls.cert_file")
				return false
			}
		}
		first := len(collector.partial) == 0
		whole, rest, err := collector.take(data, c.server.opts.MaxHeaderBytes)
		switch {
		case err != nil:
			f = headTooLarge(c.server.opts.MaxHeaderBytes)
		case whole == nil && cap(collector.partial) > usualHead && !c.server.claimForRequest(&c.claim, cap(collector.partial)):
			f = errNoMemory
		case whole == nil:
			return !first || c.enter(readingHead, p.now, nil)
		default:
			kept := slices.Concat(whole, rest)
			head, c.pending, read = kept[:len(whole)], kept[len(whole):], p.arrived
		}
		return false
	}
	if early := c.pending; len(early) > 0 {
		c.pending = nil
		if now := time.Now(); !take(piece{data: early, arrived: now, now: now}) {
			return head, start, read, f
		}
	}
	if err := c.client.receive(take); isTimeout(err) && !start.IsZero() {
		f = errHeadTimeout
	}
	return head, start, read, f
}

// refuse answers a request that is not forwarded.
func (c *conn) refuse(start time.Time, r request, f *failure) next {
	c.pending = nil
	c.claim.Set(c.server.opts.Budget, 0)
	var m guarded
	m.begin(c.server, start, r)
	c.server.log.Info("request refused", zap.Int("status", f.status), zap.String("cause", f.message))
	m.finish(timing.Ending{At: time.Now(), Outcome: f.outcome, Status: f.status})
	r.keepAlive = false
	return c.reply(f.response(m.Watch.ID(), r.origin), r)
}

func (c *conn) linger() {
	if !c.enter(replying, time.Now(), nil) {
		return
	}
	c.client.closeWrite()
	end := time.Now().Add(lingerTotal)
	extend := func(p piece) bool {
		return p.now.Before(end) && c.client.SetReadDeadline(p.now.Add(lingerSilence)) == nil
	}
	if extend(piece{now: time.Now()}) {
		_ = c.client.receive(extend) // however it ends, the connection is closed next
	}
}
