// Package proxy moves bytes between clients and one upstream, and says when things happened.
// It imports no metrics package.
//
// fasthttp parses the heads and writes the proxy's own replies. Its Server and HostClient are not
// used, because a relay must own both sockets: docs/how-it-works.md has the reasons.
package proxy

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/timing"
)

// Options configure a Server. Every size and timeout must be positive; a hold may be 0.
type Options struct {
	// Dial connects to the upstream; UpstreamTLS, if set, is then spoken over the connection.
	Dial        func(context.Context) (net.Conn, error)
	UpstreamTLS *tls.Config
	// Host is the upstream's name, sent when the client gave none or RewriteHost is set.
	Host        string
	RewriteHost bool
	// PathPrefix is put before every path.
	PathPrefix string
	// TLS, if set, is spoken to clients.
	TLS *tls.Config
	// Local returns the handler of a GET or HEAD that the proxy answers itself, or nil.
	Local func(path string) http.Handler
	// Labels, if set, says who sent an inference request, given a way to get the value of a header.
	// Those values are valid only during the call.
	Labels func(header func(name string) []byte) map[string]string

	ConnectTimeout, UpstreamIdleTimeout     time.Duration
	ClientHeaderTimeout, ClientIdleTimeout  time.Duration
	HoldHeaders, HoldPreamble               time.Duration
	MaxHeaderBytes, MaxEventBytes, MaxConns int
	MaxRequestBytes                         int64

	// UpstreamKeepAlive is how long an idle connection to the upstream may be used again, unless its
	// Keep-Alive header says less.
	UpstreamKeepAlive time.Duration
	// Budget, if set, bounds the memory of connections and requests.
	Budget *budget.Budget
	// Origins are those whose pages may read the timing headers, the local routes under /_ttft/ and the proxy's
	// errors. "*" is any.
	Origins []string
}

// Server is a reverse proxy to one upstream.
type Server struct {
	opts     Options
	meter    *timing.Meter
	log      *zap.Logger
	name     string // in Via; unique, so that a chain of proxies is no loop
	epoch    time.Time
	portable bool // never take the fast path
	buffers  bufferPool
	parsers  sync.Pool
	pool     upstreamPool
	hashers  chan struct{} // one for each core, so that a scrape never waits in line behind hundreds
	draining atomic.Bool
	stopping chan struct{} // closed when draining is set

	keepAliveAfter atomic.Int64 // the constant of that name, but in tests

	mu       sync.Mutex
	listener net.Listener
	conns    map[*conn]struct{}
	excess   int // of conns
	running  sync.WaitGroup

	idleConns, excessConns connQueue
	hangups                hangups
}

// New returns a Server that times its requests with meter.
func New(o Options, meter *timing.Meter, log *zap.Logger) *Server {
	s := &Server{
		opts: o, meter: meter, log: log, epoch: time.Now(), conns: map[*conn]struct{}{}, stopping: make(chan struct{}),
		name: "ttftproxy-" + strings.ToLower(rand.Text()[:8]), hashers: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	s.buffers.budget = o.Budget
	s.keepAliveAfter.Store(int64(keepAliveAfter))
	return s
}

// Serve accepts connections until Shutdown is called. It is called once.
func (s *Server) Serve(ln net.Listener) error {
	s.mu.Lock()
	if s.draining.Load() {
		s.mu.Unlock()
		return ln.Close()
	}
	s.listener = ln
	s.hangups.start(&s.running)
	s.running.Go(s.patrol)
	s.mu.Unlock()

	for pause := time.Duration(0); ; {
		raw, err := ln.Accept()
		switch {
		case err == nil:
			pause = 0
			s.admit(raw)
		case s.draining.Load():
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// Most likely out of descriptors. Clients wait in the backlog until some are free.
			s.log.Warn("cannot accept a connection", zap.Error(err))
			s.pool.closeAll()
			s.closeIdle(1)
			pause = min(2*pause+5*time.Millisecond, 250*time.Millisecond)
			time.Sleep(pause)
		}
	}
}

// Shutdown stops accepting and waits for open requests. When ctx ends it cuts those that are left,
// and returns ctx's error once they have been recorded.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	if !s.draining.Swap(true) {
		close(s.stopping)
	}
	if s.listener != nil {
		_ = s.listener.Close() // Serve reports what matters
	}
	s.mu.Unlock()

	done := make(chan struct{})
	go func() {
		s.running.Wait()
		s.pool.closeAll()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	for _, c := range s.appendConns(nil) {
		c.cut()
	}
	<-done
	return ctx.Err()
}

func (s *Server) appendConns(dst []*conn) []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		dst = append(dst, c)
	}
	return dst
}
