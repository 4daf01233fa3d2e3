package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/pprof"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/engine/feed"
	"ttftproxy/timing"
)

func (s *service) adminRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", s.pageHandler())
	mux.Handle("GET /metrics", s.metricsHandler(true))
	mux.Handle("GET /metrics/", s.metricsHandler(true))
	mux.Handle("GET /api/summary", s.exporter.SummaryHandler())
	mux.Handle("GET /api/requests", s.exporter.RequestsHandler())
	mux.Handle("GET /api/records", s.exporter.RecordsHandler())
	mux.Handle("GET /_ttft/requests/{id...}", s.exporter.FindHandler())
	mux.Handle("POST /v1/traces", feed.SpanHandler(int64(s.cfg.Limits.SpanBatchSize),
		func(spans []timing.Span) { s.meter.AddSpans(time.Now(), spans) }, s.log))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return admin.Guard(s.cfg.Admin.BearerToken, mux)
}

// surviving keeps a panic in measuring from ending the process.
func (s *service) surviving(measure func()) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("recovered from a panic", zap.Any("panic", p), zap.Stack("stack"))
		}
	}()
	measure()
}

// serveAdmin runs the admin listener, and the expiry of records that wait for its spans, until ctx ends.
func (s *service) serveAdmin(ctx context.Context) {
	server := &http.Server{
		Handler: s.adminRoutes(), ErrorLog: zap.NewStdLog(s.log), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	defer server.Close()
	go func() {
		if err := server.Serve(admin.NoticeGRPC(s.admin, s.log)); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("the admin listener stopped", zap.Error(err))
		}
	}()
	ticker := time.NewTicker(min(time.Second, max(s.cfg.Spans.Wait/4, 50*time.Millisecond)))
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			s.surviving(func() { s.meter.Expire(now) })
		case <-ctx.Done():
			return
		}
	}
}
