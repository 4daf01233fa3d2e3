package main

import (
	"cmp"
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
		window := cmp.Or(r.FormValue("window"), "15m")
		length, err := time.ParseDuration(window)
		if err != nil || length <= 0 {
			http.Error(w, "window must be a duration above 0, such as 5m", http.StatusBadRequest)
			return
		}
		live := report.Live{BaseURL: s.baseURL(r.Host), Window: window, InFlight: s.meter.Stats().InFlight}
		if engine := s.exporter.LastFetch(); engine != nil {
			if live.EngineUp = engine.Up; len(engine.Models) > 0 {
				live.Model = engine.Models[0]
			}
		}
		result := func() *analysis.Report {
			analysing.Lock()
			defer analysing.Unlock()
			return s.analyze(time.Now().Add(-length))
		}()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_ = report.Report{Report: result}.WriteLive(w, live) // fails only if the browser has gone
	})
}

func (s *service) analyze(from time.Time) *analysis.Report {
	return analysis.Analyze(s.exporter.Table(store.Query{Since: from, Live: true}), analysis.SLO{})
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
