package main

import (
	"cmp"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/report"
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
		analysis := func() *report.Report {
			analysing.Lock()
			defer analysing.Unlock()
			return s.analyze(time.Now().Add(-length))
		}()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_ = analysis.WriteLive(w, live) // fails only if the browser has gone
	})
}

func (s *service) analyze(from time.Time) *report.Report {
	requests, intervals := s.exporter.Kept(from)
	data := report.NewData(report.Filter{})
	for _, r := range requests {
		data.AddRequest(r)
	}
	for _, r := range intervals {
		data.AddEngine(r)
	}
	return report.Analyze(data, report.SLO{})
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
