package export

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"ttftproxy/internal/budget"
	"ttftproxy/timing"
)

func TestEngineLinesDoNotDependOnWhoScrapes(t *testing.T) {
	lines := func(every time.Duration) (all []string) {
		f := newFixture(10, nil, func(o *Options) { o.EnginePeriod = 2 * time.Second })
		for at := time.Duration(0); at <= 9*time.Second; at += 50 * time.Millisecond {
			if n := int(at / (50 * time.Millisecond)); at%every == 0 || at == 9*time.Second {
				f.fetch(&timing.Snapshot{Engines: 1, Running: float64(n), OutputTokens: float64(3 * n), TTFT: timing.Total{Sum: float64(n*n) / 1e3, Count: n}})
			}
			f.now = f.now.Add(50 * time.Millisecond)
		}
		f.Flush()
		_, intervals := f.Kept(time.Time{})
		for _, r := range intervals[1:] {
			all = append(all, fmt.Sprintf("%v %v %v %v %.1f", *r.Interval, *r.Running, *r.OutputTokens, r.TTFT.Count, r.TTFT.Mean))
		}
		return all
	}
	polled, scraped := lines(2*time.Second), lines(50*time.Millisecond)
	if fmt.Sprint(polled) != fmt.Sprint(scraped) || len(polled) != 5 || polled[1] != "2000 80 120 40 120.0" {
		t.Errorf("polled %q\nscraped %q", polled, scraped)
	}
}

func TestGzipIsUsedOnlyIfItIsWanted(t *testing.T) {
	f := newFixture(10, nil)
	handler := f.MetricsHandler(Scrape{Fetch: func(context.Context) ([]byte, map[string]*dto.MetricFamily) { return nil, nil }})
	for header, want := range map[string]string{"": "", "gzip": "gzip", "br, GZIP ; q=0.5": "gzip", "gzip;q=0": "", "identity, gzip; q=0.000": "", "notgzip": ""} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil)
		r.Header.Set("Accept-Encoding", header)
		if handler.ServeHTTP(w, r); w.Header().Get("Content-Encoding") != want || strings.HasPrefix(w.Body.String(), "# HELP") != (want == "") {
			t.Errorf("%q gave %v", header, w.Header())
		}
	}
}

func TestFewerBucketsCanBeAskedFor(t *testing.T) {
	for setting, want := range map[string]int{"": 86, "coarse": 13, "none": 1} {
		f := newFixture(10, nil, func(o *Options) { o.Buckets = setting })
		f.serve("m", 50)
		if got := strings.Count(f.scrape(Scrape{}, "", ""), "\nttftproxy_time_to_first_token_seconds_bucket"); got != want {
			t.Errorf("%q gave %d buckets", setting, got)
		}
	}
}

type broken struct{}

func (broken) Describe(chan<- *prometheus.Desc) {}

func (broken) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.NewInvalidMetric(prometheus.NewDesc("broken", "", nil, nil), errors.New("on purpose"))
}

func TestAFailedGatherIsLoggedAndTheRestServed(t *testing.T) {
	core, logs := observer.New(zap.ErrorLevel)
	f := newFixture(10, nil, func(o *Options) { o.Log = zap.New(core) })
	f.registry.MustRegister(broken{})
	expectIn(t, f.scrape(Scrape{}, "", ""), true, "ttftproxy_requests_in_flight 0")
	expectIn(t, fmt.Sprint(logs.All()), true, "on purpose")
}

func TestHistoryAndSeriesGiveWayAndAreCounted(t *testing.T) {
	b := budget.New(budget.Least)
	f := newFixture(10_000, nil, func(o *Options) { o.Budget, o.MaxModels = b, 1000 })
	for i := range 1000 {
		f.serve(fmt.Sprint("m", i), 1)
	}
	if f.FitHistory(); b.Refusals()["history"] != 0 || len(f.series.sets.sets)*setBytes > 2*b.SeriesBytes() {
		t.Errorf("%v with %d sets of series", b.Refusals(), len(f.series.sets.sets))
	}
	b.Add(budget.Least)
	f.FitHistory()
	requests, _ := f.Kept(time.Time{})
	text := f.scrape(Scrape{}, "", "")
	expectIn(t, text, true, fmt.Sprintf(`ttftproxy_memory_shed_total{what="history"} %d`, 1000-len(requests)), `ttftproxy_requests_total{endpoint="other",model="other",outcome="ok"} 9`)
	if expectIn(t, text, false, `shed_total{what="series"} 0`); len(requests) > 200 {
		t.Errorf("%d requests are still held", len(requests))
	}
}

// A scraper that does not name gzip, or refuses it first, never gets it.
func FuzzAcceptEncoding(f *testing.F) {
	f.Add("br, GZIP ; q=0.5")
	f.Fuzz(func(t *testing.T, header string) {
		if acceptsGzip([]string{header}) && !strings.Contains(strings.ToLower(header), "gzip") {
			t.Errorf("%q gets gzip", header)
		}
		if acceptsGzip([]string{"gzip;q=0", header}) {
			t.Errorf("%q undoes a refusal", header)
		}
	})
}
