package proxy

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"
	"time"
)

// maxIdle is below the 5 s after which uvicorn closes an idle connection. A request that met that
// close would be lost, since the proxy never sends one twice.
const maxIdle = 4 * time.Second

// upstreamPool keeps idle upstream connections, and gives out the newest first.
type upstreamPool struct {
	mu   sync.Mutex
	idle []idleSocket
}

type idleSocket struct {
	*socket
	since time.Time
}

func (p *upstreamPool) put(s *socket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, idleSocket{s, time.Now()})
}

func (p *upstreamPool) pop() (s idleSocket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		s = p.idle[n-1]
		p.idle = slices.Delete(p.idle, n-1, n)
	}
	return s
}

// get returns an idle connection that is still open, or nil.
func (p *upstreamPool) get() *socket {
	for s := p.pop(); s.socket != nil; s = p.pop() {
		if time.Since(s.since) < maxIdle && s.sys.quiet() {
			return s.socket
		}
		s.close()
	}
	return nil
}

// closeIdle closes the connections that have been idle since the given time or longer.
func (p *upstreamPool) closeIdle(since time.Time) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle) && !p.idle[n].since.After(since) {
		n++
	}
	stale := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.mu.Unlock()
	for _, s := range stale {
		s.close()
	}
}

func (s *Server) dial(ctx context.Context) (*socket, error) {
	raw, err := s.opts.Dial(ctx)
	if err != nil {
		return nil, err
	}
	up := new(socket)
	up.init(s, raw, true)
	if s.opts.UpstreamTLS != nil {
		secure := tls.Client(raw, s.opts.UpstreamTLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			up.close()
			return nil, err
		}
		up.useTLS(secure)
	}
	return up, nil
}
