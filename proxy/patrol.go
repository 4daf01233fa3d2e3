package proxy

import (
	"time"

	"ttftproxy/internal/budget"
)

const (
	patrolPeriod = 250 * time.Millisecond
	// recheckAfter is the silence after which the fast path reads again, in case a reset came with
	// the last data.
	recheckAfter = time.Second
	// drainGrace lets a request that is already on its way reach an idle connection at shutdown.
	drainGrace = 100 * time.Millisecond
	// excessPatience is how long a connection over the limit may take to send its request.
	excessPatience = time.Second
	// spareConns is how many more idle connections are closed than would just end a shortage of memory.
	spareConns = 256
)

// past is a deadline that interrupts a read or write at once.
var past = time.Unix(1, 0)

// patrol enforces every timeout from one goroutine. A timer for each stream would wake the runtime
// nearly as often as the tokens do. It ends when the server has drained.
func (s *Server) patrol() {
	defer s.hangups.stop()
	o := &s.opts
	shortest := min(o.UpstreamIdleTimeout, o.ClientIdleTimeout, o.ClientHeaderTimeout)
	ticker := time.NewTicker(max(time.Millisecond, min(patrolPeriod, shortest/4)))
	defer ticker.Stop()
	var conns []*conn
	var drainFrom time.Time
	for stopping := s.stopping; ; {
		select {
		case <-ticker.C:
		case <-stopping:
			stopping, drainFrom = nil, time.Now()
			ticker.Reset(drainGrace / 5)
		}
		now, draining := time.Now(), stopping == nil
		if conns = s.appendConns(conns[:0]); draining && len(conns) == 0 {
			return
		}
		for _, c := range conns {
			budget.Pause()
			c.check(now, draining && now.Sub(drainFrom) > drainGrace)
		}
		clear(conns)
		s.pool.closeExpired(now)
		if over := o.Budget.OverSpare(); over > 0 { // idle connections go before any measuring does
			s.closeIdle(over/s.connBytes() + spareConns)
		}
	}
}

func (c *conn) check(now time.Time, draining bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exchange != nil {
		c.exchange.check(now)
		return
	}
	limit := c.server.opts.ClientIdleTimeout
	switch {
	case c.state == replying:
		return
	case c.excess:
		limit = excessPatience
	case c.state == readingHead:
		limit = c.server.opts.ClientHeaderTimeout
	case draining:
		limit = drainGrace
	case !c.used:
		limit = min(limit, c.server.opts.ClientHeaderTimeout)
	}
	if now.Sub(c.since) > limit {
		c.expire()
	}
}

// expire interrupts what the connection is waiting for. The caller holds its lock.
func (c *conn) expire() {
	c.expired = true
	_ = c.client.SetDeadline(past)
}

// check is called with the connection's lock held.
func (x *exchange) check(now time.Time) {
	o, active := &x.server.opts, x.active.Load()
	silent := now.Sub(x.server.epoch) - time.Duration(active)
	uploading := !x.uploaded.Load() && x.upstream != nil && !x.upstream.sending.Load() && !x.answered.Load()
	switch {
	case !x.watched && !x.listening.Load() && x.client.hungUp():
		x.abortLocked(errClientGone)
	case uploading || x.client.sending.Load():
		if silent > o.ClientIdleTimeout {
			x.abortLocked(errClientStalled)
		}
	case x.upstream == nil:
	case silent > o.UpstreamIdleTimeout:
		x.abortLocked(errUpstreamSilent)
	case silent > recheckAfter && x.rechecked != active:
		x.rechecked = active
		_ = x.upstream.SetReadDeadline(past)
	}
}
