package proxy

import (
	"container/list"
	"net"
	"sync"
	"time"

	"ttftproxy/internal/budget"
)

const (
	// maxExcess bounds the connections over a limit. Each may still ask for a local route, take the place of an
	// idle connection, or be told of the limit.
	maxExcess = 256
	// slowHead is how long a connection must have been sending a head before it counts as idle.
	slowHead = time.Second
	// slowStart is the same for a new connection's first byte.
	slowStart = 200 * time.Millisecond

	// What a connection and an exchange take, with their goroutines, and what TLS adds to either.
	connBytes, exchangeBytes, tlsBytes = 9 << 10, 9 << 10, 56 << 10
)

// connQueue holds connections, the one that has been in it longest first.
type connQueue struct {
	mu    sync.Mutex
	conns list.List
}

// move takes a connection out of the queue, and if asked puts it at the end. place is the connection's own.
func (q *connQueue) move(c *conn, place **list.Element, toEnd bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if *place != nil {
		q.conns.Remove(*place)
		*place = nil
	}
	if toEnd {
		*place = q.conns.PushBack(c)
	}
}

func (q *connQueue) oldest(n int) (conns []*conn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for e := q.conns.Front(); e != nil && len(conns) < n; e = e.Next() {
		conns = append(conns, e.Value.(*conn))
	}
	return conns
}

func withTLS(bytes int, secure bool) int {
	if secure {
		return bytes + tlsBytes
	}
	return bytes
}

func (s *Server) admit(raw net.Conn) {
	c := &conn{server: s, since: time.Now()}
	c.client.init(s, raw, false)
	s.mu.Lock()
	if s.draining.Load() {
		s.mu.Unlock()
		c.client.close()
		return
	}
	c.excess = len(s.conns)-s.excess >= s.opts.MaxConns || s.opts.Budget.Full(s.connBytes())
	if c.excess {
		s.excess++
		s.excessConns.move(c, &c.excessPlace, true)
	} else {
		s.opts.Budget.Add(s.connBytes())
	}
	crowded := s.excess > maxExcess
	s.conns[c] = struct{}{}
	s.running.Go(c.serve)
	s.mu.Unlock()
	if crowded { // the oldest goes, so that a probe always gets in
		for _, oldest := range s.excessConns.oldest(1) {
			s.excessConns.move(oldest, &oldest.excessPlace, false)
			oldest.cutIfExcess()
		}
	}
}

func (s *Server) connBytes() int { return withTLS(connBytes, s.opts.TLS != nil) }

func (s *Server) forget(c *conn) {
	s.idleConns.move(c, &c.idlePlace, false)
	c.claim.Set(s.opts.Budget, 0)
	if input := c.client.tlsInput; input != nil {
		input.claim.Set(s.opts.Budget, 0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if c.excess {
		s.excess--
		s.excessConns.move(c, &c.excessPlace, false)
	} else {
		s.opts.Budget.Add(-s.connBytes())
	}
}

// makeRoom lets a request in, if need be in the place of idle connections. It takes the exchange's memory.
func (c *conn) makeRoom() *failure {
	s, bytes := c.server, c.server.exchangeBytes()
	if c.excess && !c.stopBeingExcess() {
		if s.opts.Budget.Full(s.connBytes()) {
			s.opts.Budget.Refuse(budget.Request)
			return errNoMemory
		}
		return errTooManyConns
	}
	if !s.takeForRequest(bytes) {
		return errNoMemory
	}
	return nil
}

// takeForRequest takes memory that a request cannot do without, if need be from idle connections.
func (s *Server) takeForRequest(bytes int) bool {
	if s.opts.Budget.Full(bytes) && s.closeIdle(bytes/s.connBytes()+1) {
		s.opts.Budget.Add(bytes) // they give theirs back in a moment
		return true
	}
	return s.opts.Budget.Take(bytes, budget.Request)
}

// claimForRequest resizes a claim in the same way.
func (s *Server) claimForRequest(claim *budget.Claim, bytes int) bool {
	if more := bytes - claim.Bytes(); more > 0 {
		if !s.takeForRequest(more) {
			return false
		}
		defer s.opts.Budget.Add(-more) // the claim takes them over
	}
	claim.Set(s.opts.Budget, bytes)
	return true
}

func (s *Server) exchangeBytes() int { return withTLS(exchangeBytes, s.opts.UpstreamTLS != nil) }

// stopBeingExcess finds the connection a place: one that has come free, or an idle connection's.
func (c *conn) stopBeingExcess() bool {
	s := c.server
	s.mu.Lock()
	free := len(s.conns)-s.excess < s.opts.MaxConns && !s.opts.Budget.Full(s.connBytes())
	s.mu.Unlock()
	if !free && !s.closeIdle(1) && !s.closeUnstarted() {
		return false
	}
	s.excessConns.move(c, &c.excessPlace, false)
	s.opts.Budget.Add(s.connBytes())
	s.mu.Lock()
	defer s.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.excess, c.excess = s.excess-1, false
	return true
}

// closeUnstarted gives the new connections their time to begin a request, and then closes one that has not.
func (s *Server) closeUnstarted() bool {
	if len(s.idleConns.oldest(1)) == 0 {
		return false
	}
	time.Sleep(slowStart)
	return s.closeIdle(1)
}

// closeIdle closes some of the connections that have gone longest without a request, and reports whether there were enough.
func (s *Server) closeIdle(wanted int) bool {
	const passedOver = 32
	for _, c := range s.idleConns.oldest(wanted + passedOver) {
		if wanted > 0 && c.giveWay() {
			wanted--
		}
	}
	return wanted == 0
}

func (c *conn) giveWay() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited := time.Since(c.since)
	unused := (c.state == idle && (c.used || waited >= slowStart) && !c.client.sys.readable()) || (c.state == readingHead && waited > slowHead)
	if !unused || c.expired {
		return false
	}
	c.server.idleConns.move(c, &c.idlePlace, false)
	c.expire()
	return true
}

func (c *conn) cutIfExcess() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.excess {
		c.cutLocked()
	}
}
