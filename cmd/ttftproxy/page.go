package main

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

// pageHandler serves the live page: the report of the requests in memory.
func (s *service) pageHandler() http.Handler {
	var analysing sync.Mutex // however many are watching, they get one core at most
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		q, err := s.exporter.Ask(r.URL.Query(), 15*time.Minute)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		q.ByLabels = true
		window := cmp.Or(r.FormValue("window"), "15m")
		live := report.Live{BaseURL: s.baseURL(r.Host), Window: window, InFlight: s.meter.Stats().InFlight}
		if engine := s.exporter.LastFetch(); engine != nil {
			if live.EngineUp = engine.Up; len(engine.Models) > 0 {
				live.Model = engine.Models[0]
			}
		}
		result := func() *analysis.Report {
			analysing.Lock()
			defer analysing.Unlock()
			return s.analyze(q.Query)
		}()
		if len(q.Ignored) > 0 {
			result.Warnings = append(result.Warnings, fmt.Sprintf("ignored the parameters %q, which this page does not know", q.Ignored))
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_ = report.Report{Report: result}.WriteLive(w, live) // fails only if the browser has gone
	})
}

func (s *service) analyze(q store.Query) *analysis.Report {
	return analysis.Analyze(s.exporter.Table(q), analysis.Targets{})
}

// baseURL is the main listener's address for someone who reached the admin listener by that Host.
func (s *service) baseURL(adminHost string) string {
	base := localURL(s.main)
	if address := s.main.Addr().(*net.TCPAddr); address.IP.IsUnspecified() {
		if host, _, err := net.SplitHostPort(adminHost); err == nil {
			_, port, _ := net.SplitHostPort(address.String())
			base = "http://" + net.JoinHostPort(host, port)
		}
	}
	if s.cfg.TLS.CertFile != "" {
		base = strings.Replace(base, "http", "https", 1)
	}
	return base
}
