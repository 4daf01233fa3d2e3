package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"ttftproxy/internal/budget"
)

// keepAliveWithin lowers a limit to stay clear of the timeout that a Keep-Alive header names.
func keepAliveWithin(limit time.Duration, header []byte) time.Duration {
	for parameter := range bytes.SplitSeq(header, []byte(",")) {
		name, value, _ := bytes.Cut(parameter, []byte("="))
		if !bytes.EqualFold(bytes.TrimSpace(name), []byte("timeout")) {
			continue
		}
		if seconds, err := strconv.ParseFloat(string(bytes.Trim(value, "\" \t")), 64); err == nil && seconds < 1e6 {
			timeout := time.Duration(max(0, seconds) * float64(time.Second))
			limit = min(limit, max(timeout/2, timeout-time.Second))
		}
	}
	return limit
}

// closesUnannounced reports whether the upstream may close the connection just after this reply, though its head
// does not say so. uvicorn does after an exception, which it answers with 500, and llama.cpp after every stream.
// The close can come later than the next request, so looking at the connection before its use is not enough.
func closesUnannounced(status int, inChunks bool, server []byte) bool {
	return status >= http.StatusInternalServerError || (inChunks && bytes.HasPrefix(server, []byte("llama.cpp")))
}

// upstreamPool keeps idle upstream connections, and gives out the newest first.
type upstreamPool struct {
	mu   sync.Mutex
	idle []idleSocket
}

type idleSocket struct {
	*socket
	until time.Time
}

func (p *upstreamPool) put(s *socket, keepFor time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, idleSocket{s, time.Now().Add(keepFor)})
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
		if time.Now().Before(s.until) && s.sys.quiet() {
			return s.socket
		}
		s.close()
	}
	return nil
}

func (p *upstreamPool) closeAll() {
	for s := p.pop(); s.socket != nil; s = p.pop() {
		s.close()
	}
}

// closeExpired closes the oldest connections, as far as they may no longer be used.
func (p *upstreamPool) closeExpired(now time.Time) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle) && !p.idle[n].until.After(now) {
		n++
	}
	stale := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.mu.Unlock()
	for _, s := range stale {
		budget.Pause()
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
