// Package admin has every route that the proxy answers itself, and the page. It reads any store.Source: a
// running proxy's memory, or a command's records, whose page it can also save as one file.
package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/config"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// The default windows: of the page, and of the feed for routers.
const pageWindow, feedWindow = 15 * time.Minute, 30 * time.Second

// Meter is what the routes ask of a timing.Meter.
type Meter interface {
	Running(now time.Time) []*record.Request
	Lookup(timingID string) *record.Request
	Stats() timing.Stats
	Predict(now time.Time, promptTokens int) timing.Prediction
	PredictBody(now func() time.Time, body io.Reader) (timing.Prediction, error)
}

// Proxy is what the routes read of a running proxy.
type Proxy struct {
	Now      func() time.Time
	Started  time.Time
	Instance string
	// TTFTTarget is for the alerts, and 0 if there is none.
	TTFTTarget time.Duration
	Labels     []string
	Meter      Meter
	Memory     *store.Memory
	Exporter   *export.Exporter
	File       *export.File    // nil if records are not written
	Earlier    *export.Earlier // what that held at the start, or nil
	Budget     *budget.Budget
	Spans      *otlp.Receiver
	Log        *zap.Logger
	// Fetch returns the engine's metrics, or nil. IncludeSeries repeats them in the proxy's.
	Fetch         func(context.Context) *feed.Metrics
	IncludeSeries bool
	Engine        func() Engine
	// BaseURL is where clients connect, for someone who reached the page by that Host.
	BaseURL func(host string) string
}

// Routes answers them, for a proxy or for a command.
type Routes struct {
	reader Reader
	proxy  *Proxy // nil for a command
	// run tells this process's cursors from those of any other.
	run string

	outbox *outbox
	// These are apart, so that one slow kind holds up no other.
	answers, plans, ownSeries, restOfScrapes *results
	// plainShape is the last shape of the engine's metrics that was found to be whole, and to have none of the proxy's names.
	plainShape atomic.Uint64
}

func newRoutes(r Reader, b *budget.Budget) *Routes {
	room := b.ReplyBytes()
	return &Routes{
		reader: r, outbox: newOutbox(b, r.Now),
		answers: newResults(r.Now, room/4), plans: newResults(r.Now, room/16),
		ownSeries: newResults(r.Now, room/4), restOfScrapes: newResults(r.Now, room/16),
	}
}

// Live returns the routes of a running proxy.
func Live(proxy Proxy) *Routes {
	source := store.Recent{Memory: proxy.Memory, Running: proxy.running, Names: func() []string { return proxy.Labels }}
	p := newRoutes(Reader{Source: source, Now: proxy.Now}, proxy.Budget)
	p.proxy, p.run = &proxy, rand.Text()
	return p
}

func (p Proxy) running() []*record.Request { return p.Meter.Running(p.Now()) }

// lines returns the whole lines that are held.
func (p Proxy) lines() store.Lines { return p.Memory.Lines(p.running()) }

// isFront reports whether a balancer is behind the proxy, and no engine.
func (p Proxy) isFront() bool { return p.Engine().State == EngineBalancer }

// Admin returns the routes that show everyone's requests. It is to be put behind Guard.
func (p *Routes) Admin() http.Handler {
	mux, listing := http.NewServeMux(), []string{"sort", "order", "offset", "limit", "id"}
	mux.HandleFunc("GET /{$}", serveShell)
	mux.HandleFunc("GET /assets/{name}", serveAsset)
	mux.Handle("GET /api/now", p.serve(route{answer: p.status, window: pageWindow}))
	mux.Handle("GET /api/overview", p.serve(route{answer: func(q question) (any, error) { return p.overview(q) }, window: pageWindow}))
	mux.Handle("GET /api/timeline", p.serve(route{answer: p.timeline, window: pageWindow}))
	mux.Handle("GET /api/list", p.serve(route{answer: p.lister("time", 25, true), window: pageWindow, own: listing}))
	mux.Handle("GET /api/explain", p.serve(route{answer: p.explain, own: []string{"id"}}))
	mux.Handle("GET /api/costs", p.serve(route{answer: func(q question) (any, error) { return p.costs(q) }, window: pageWindow, own: []string{"slo"}, simulates: true}))
	if p.proxy == nil {
		return mux
	}
	mux.Handle("GET /api/summary", p.serve(route{answer: p.summary, window: feedWindow, whileOpen: true, own: []string{"by"}}))
	mux.Handle("GET /api/requests", p.serve(route{answer: p.lister("recent", 100, false), whileOpen: true, own: listing}))
	mux.HandleFunc("GET /api/predict", p.servePrediction)
	mux.HandleFunc("POST /api/predict", p.serveBodysPrediction)
	mux.HandleFunc("GET /api/records", p.serveRecords)
	mux.HandleFunc("GET /_ttft/requests/{id...}", p.serveAnyRecord)
	mux.Handle("GET /metrics", p.metrics(export.Operator, true))
	mux.Handle("GET /metrics/", p.metrics(export.Operator, true))
	mux.Handle("POST /v1/traces", p.proxy.Spans)
	mux.HandleFunc("POST "+otlp.ExportPath, p.proxy.Spans.ServeGRPC)
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// Main returns the handler of each path that the main listener does not proxy, or nil. Any client may ask, so without
// a token they tell nothing of another client, and nothing that the proxy needed a credential to read.
func (p *Routes) Main(cfg *config.Config) func(path string) http.Handler {
	metrics := p.metrics(export.Anyone, !cfg.EngineHasCredential())
	if !cfg.Metrics.OnMainListener {
		metrics = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			p.send(w, nil, notFound(errors.New("/metrics is only on the admin listener (metrics.on_main_listener)")))
		})
	} else if cfg.Metrics.BearerToken != "" {
		metrics = require(cfg.Metrics.BearerToken, "metrics.bearer_token", p.metrics(export.Scraper, true))
	}
	return func(path string) http.Handler {
		switch {
		case path == "/metrics" || strings.HasPrefix(path, "/metrics/"): // vLLM answers all of these alike
			return metrics
		case path == "/_ttft/healthz" || path == "/_ttft/healthz/":
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
		case strings.HasPrefix(path, "/_ttft/requests/"):
			return http.HandlerFunc(p.serveOwnRecord)
		default:
			return nil
		}
	}
}

// selection answers a question from the source.
func (p *Routes) selection(q question) (*store.Selection, store.Lines, error) {
	s, held, err := p.reader.Source.Select(q.ctx, q.Query)
	if err != nil {
		return nil, held, unanswered(err)
	}
	return s, held.Joined(s.Table), nil
}
