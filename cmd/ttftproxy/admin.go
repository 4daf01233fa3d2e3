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
	s.livePage().Register(mux)
	mux.Handle("GET /metrics", s.metricsHandler(true))
	mux.Handle("GET /metrics/", s.metricsHandler(true))
	mux.Handle("GET /api/summary", s.exporter.SummaryHandler())
	mux.Handle("GET /api/requests", s.exporter.RequestsHandler())
	mux.Handle("GET /api/predict", s.exporter.PredictHandler())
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

// expirePeriod is how often the ledger is written. Each time is a little work, so that none delays a token.
const expirePeriod = 100 * time.Millisecond

// keepTime writes the ledger, and settles the records that have waited long enough, until ctx ends.
func (s *service) keepTime(ctx context.Context) {
	ticker := time.NewTicker(expirePeriod)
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

// serveAdmin runs the admin listener until ctx ends.
func (s *service) serveAdmin(ctx context.Context) {
	server := &http.Server{
		Handler: s.adminRoutes(), ErrorLog: zap.NewStdLog(s.log), MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(admin.NoticeGRPC(s.admin, s.log)); !errors.Is(err, http.ErrServerClosed) {
		s.log.Error("the admin listener stopped", zap.Error(err))
	}
}
