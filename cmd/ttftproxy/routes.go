package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/otlp"
	"ttftproxy/timing"
)

func (s *service) adminRoutes() http.Handler {
	mux := http.NewServeMux()
	s.livePage().Register(mux)
	everything := export.Scrape{Exemplars: true, Senders: true, EngineSeries: true}
	mux.Handle("GET /metrics", s.metricsHandler(everything))
	mux.Handle("GET /metrics/", s.metricsHandler(everything))
	mux.Handle("GET /api/summary", s.exporter.SummaryHandler())
	mux.Handle("GET /api/requests", s.exporter.RequestsHandler())
	mux.Handle("GET /api/predict", s.exporter.PredictHandler())
	mux.Handle("GET /api/records", s.exporter.RecordsHandler())
	mux.Handle("GET /_ttft/requests/{id...}", s.exporter.FindHandler())
	spans := otlp.NewReceiver(int(s.cfg.Limits.SpanBatchSize), s.budget, func(spans []timing.Span) { s.meter.AddSpans(time.Now(), spans) }, s.traces, s.log)
	mux.Handle("POST /v1/traces", spans)
	mux.HandleFunc("POST "+otlp.ExportPath, spans.ServeGRPC)
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return admin.Guard(s.cfg.Admin.BearerToken, mux)
}

// serveAdmin runs the admin listener until ctx ends.
func (s *service) serveAdmin(ctx context.Context) {
	server := admin.NewServer(s.adminRoutes(), s.log)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(s.admin); !errors.Is(err, http.ErrServerClosed) {
		s.log.Error("the admin listener stopped", zap.Error(err))
	}
}

// metricsHandler serves as much as a scraper may see, and the settings allow.
func (s *service) metricsHandler(allowed export.Scrape) http.Handler {
	allowed.EngineSeries = allowed.EngineSeries && s.cfg.Engine.IncludeSeries
	allowed.Fetch = func(ctx context.Context) ([]byte, map[string]*dto.MetricFamily) {
		m := s.scraper.Fetch(ctx)
		if m == nil {
			return nil, nil
		}
		families, err := m.Families()
		if err != nil {
			s.log.Warn("cannot repeat the engine's metrics", zap.Error(err))
			return nil, nil
		}
		return m.Text, families
	}
	return s.exporter.MetricsHandler(allowed)
}

func (s *service) mainMetricsHandler() http.Handler {
	switch m := s.cfg.Metrics; {
	case !m.OnMainListener:
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			admin.WriteError(w, http.StatusNotFound, "not_found", "/metrics is only on the admin listener (metrics.on_main_listener)")
		})
	case m.BearerToken != "":
		return admin.Require(m.BearerToken, "metrics.bearer_token", s.metricsHandler(export.Scrape{Senders: true, EngineSeries: true}))
	default: // any client may ask, so it shows no sender, and nothing that the proxy needed a credential to read
		return s.metricsHandler(export.Scrape{EngineSeries: !s.cfg.EngineHasCredential()})
	}
}

// localRoutes are the only paths on the main listener that are not proxied.
func (s *service) localRoutes() func(path string) http.Handler {
	metrics, lookup := s.mainMetricsHandler(), s.exporter.LookupHandler()
	health := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return func(path string) http.Handler {
		switch {
		case path == "/metrics" || strings.HasPrefix(path, "/metrics/"): // vLLM answers all of these alike
			return metrics
		case path == "/_ttft/healthz" || path == "/_ttft/healthz/":
			return health
		case strings.HasPrefix(path, "/_ttft/requests/"):
			return lookup
		default:
			return nil
		}
	}
}
