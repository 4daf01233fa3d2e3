package demo

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Server is the simulated engine's HTTP API.
type Server struct {
	http.Handler
	opts     Options
	engines  []*engine
	requests atomic.Int64
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// New starts the engines. Close stops them.
func New(o Options) *Server {
	s, registry, mux := &Server{opts: o}, prometheus.NewRegistry(), http.NewServeMux()
	s.ctx, s.stop = context.WithCancel(context.Background())
	for rank := range o.Engines {
		e := newEngine(o, rank, newMetrics(registry, o, rank))
		s.engines = append(s.engines, e)
		s.running.Go(func() { e.run(s.ctx) })
	}
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: "process_start_time_seconds", Help: "Simulated."}).Set(unix(time.Now()))

	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"version": "0.25.0+simulated"})
	})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"object": "list", "data": []object{{"id": o.Model, "object": "model", "owned_by": "simulator"}}})
	})
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) { s.generate(w, r, true) })
	mux.HandleFunc("POST /v1/completions", func(w http.ResponseWriter, r *http.Request) { s.generate(w, r, false) })
	s.Handler = mux
	return s
}

// Close stops the engines, and breaks the streams that are open.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

type object = map[string]any

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}

func writeError(w http.ResponseWriter, status int, kind, message string) {
	writeJSON(w, status, object{"error": object{"message": message, "type": kind, "param": nil, "code": status}})
}
