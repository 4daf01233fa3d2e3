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
	c.excess = len(s.conns)-s.excess >= s.opts.MaxConns || s.opts.Budget.Full(c.bytes())
	if c.excess {
		s.excess++
		s.excessConns.move(c, &c.excessPlace, true)
	} else {
		s.opts.Budget.Add(c.bytes())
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

func (c *conn) bytes() int { return withTLS(connBytes, c.server.opts.TLS != nil) }

func (s *Server) forget(c *conn) {
	s.idleConns.move(c, &c.idlePlace, false)
	c.claim.Set(s.opts.Budget, 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if c.excess {
		s.excess--
		s.excessConns.move(c, &c.excessPlace, false)
	} else {
		s.opts.Budget.Add(-c.bytes())
	}
}

// makeRoom lets a request in, if need be in the place of idle connections. It takes the exchange's memory.
func (c *conn) makeRoom() *failure {
	s, bytes := c.server, c.server.exchangeBytes()
	if c.excess && !c.stopBeingExcess() {
		if s.opts.Budget.Full(c.bytes()) {
			s.opts.Budget.Refuse(budget.Request)
			return errNoMemory
		}
		return errTooManyConns
	}
	switch {
	case s.opts.Budget.Full(bytes) && s.closeIdle(bytes/c.bytes()+1):
		s.opts.Budget.Add(bytes) // they give theirs back in a moment
	case !s.opts.Budget.Take(bytes, budget.Request):
		return errNoMemory
	}
	return nil
}

func (s *Server) exchangeBytes() int { return withTLS(exchangeBytes, s.opts.UpstreamTLS != nil) }

// stopBeingExcess finds the connection a place: one that has come free, or an idle connection's.
func (c *conn) stopBeingExcess() bool {
	s := c.server
	s.mu.Lock()
	free := len(s.conns)-s.excess < s.opts.MaxConns && !s.opts.Budget.Full(c.bytes())
	s.mu.Unlock()
	if !free && !s.closeIdle(1) {
		return false
	}
	s.excessConns.move(c, &c.excessPlace, false)
	s.opts.Budget.Add(c.bytes())
	s.mu.Lock()
	defer s.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.excess, c.excess = s.excess-1, false
	return true
}

// closeIdle closes some of the connections that have gone longest without a request, and reports whether there were enough.
func (s *Server) closeIdle(wanted int) bool {
	const lookedAt = 32
	for _, c := range s.idleConns.oldest(lookedAt) {
		if wanted > 0 && c.giveWay() {
			wanted--
		}
	}
	return wanted == 0
}

func (c *conn) giveWay() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	unused := (c.state == idle && !c.client.sys.readable()) || (c.state == readingHead && time.Since(c.since) > slowHead)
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
