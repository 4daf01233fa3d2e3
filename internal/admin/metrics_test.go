package admin

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"ttftproxy/export"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

const (
	openMetrics = "application/openmetrics-text;version=1.0.0"
	protobuf    = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
	engineText  = "# TYPE vllm:t histogram\nvllm:t_bucket{le=\"1.0\"} 2.0\nvllm:t_bucket{le=\"+Inf\"} 2.0\nvllm:t_count 2.0\nvllm:t_sum 1.0\n" +
		"# TYPE vllm:t_created gauge\nvllm:t_created 5.0\n"
)

func (f *fixture) scrape(audience export.Audience, withEngine bool, engine, accept string) string {
	if f.fetched = nil; engine != "" {
		f.fetched, _ = feed.ParseMetrics([]byte(engine), math.MaxInt)
	}
	return get(f.metrics(audience, withEngine), "/metrics", accept).Body.String()
}

func get(h http.Handler, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func expectIn(t *testing.T, text string, want bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) != want {
			t.Errorf("contains %q: %v", part, !want)
		}
	}
}

func TestAScrapeHasBothSidesInEveryFormat(t *testing.T) {
	f := newFixture(10)
	f.stream("m", 770)
	const labels = `{endpoint="chat",model="m"`
	expectIn(t, f.scrape(export.Scraper, true, engineText, ""), true, engineText, "ttftproxy_engine_up 1\n",
		"ttftproxy_time_to_first_token_seconds_sum"+labels+"} 0.77\n", "ttftproxy_inter_token_latency_seconds_count"+labels+"} 2\n",
		"ttftproxy_time_per_output_token_seconds_sum"+labels+"} 0.02\n", "ttftproxy_request_duration_seconds_sum"+labels+"} 0.81\n",
		"ttftproxy_requests_total"+labels+`,outcome="ok"} 1`, `ttftproxy_finish_reasons_total{endpoint="chat",finish_reason="length",model="m"} 1`,
		`ttftproxy_ttft_phase_seconds_sum{phase="engine"} 0.77`)

	open := f.scrape(export.Scraper, true, engineText, openMetrics)
	expectIn(t, open, true, "vllm:t_bucket{le=\"1.0\"} 2\n", "vllm:t_created 5.0\n", "# EOF\n")
	expectIn(t, open, false, "# TYPE vllm:t_created")

	decoder := expfmt.NewDecoder(strings.NewReader(f.scrape(export.Scraper, true, engineText, protobuf)), expfmt.NewFormat(expfmt.TypeProtoDelim))
	histograms := map[string]*dto.Histogram{}
	for family := new(dto.MetricFamily); decoder.Decode(family) == nil; family = new(dto.MetricFamily) {
		histograms[family.GetName()] = family.GetMetric()[0].GetHistogram()
	}
	if own := histograms["ttftproxy_time_to_first_token_seconds"]; len(own.GetPositiveSpan()) != 1 || len(own.GetBucket()) == 0 || histograms["vllm:t"].GetSampleSum() != 1 {
		t.Errorf("%v", own)
	}
}

func TestVLLMsSeriesMayBeMissingOrLeftOut(t *testing.T) {
	f := newFixture(10)
	expectIn(t, f.scrape(export.Scraper, true, "", ""), true, "ttftproxy_engine_up 0\n", "ttftproxy_requests_in_flight 0\n")
	expectIn(t, f.scrape(export.Scraper, false, engineText, ""), false, "vllm:t", "ttftproxy_engine_up 0")
	expectIn(t, f.scrape(export.Scraper, true, engineText+"ttftproxy_engine_up 7\n", ""), false, "ttftproxy_engine_up 7")
}

func TestTimingIDsAppearOnlyAsExemplarsWhereAsked(t *testing.T) {
	f := newFixture(10)
	id := f.stream("m", 50)
	for _, accept := range []string{openMetrics, protobuf} {
		expectIn(t, f.scrape(export.Scraper, false, "", accept), false, id)
		expectIn(t, f.scrape(export.Operator, false, "", accept), true, id)
	}
}

func TestInventedModelsAreCappedAndTheRealOneKept(t *testing.T) {
	f := newFixture(10)
	for i := range 5000 {
		f.stream(fmt.Sprint("invented-", i), 1)
	}
	f.fetch(&timing.Snapshot{Engines: 1, Models: []string{"real"}})
	f.stream("real", 1)
	text := f.scrape(export.Scraper, false, "", "")
	expectIn(t, text, true, `model="real",outcome="ok"} 1`, `model="other",outcome="ok"} 4997`)
	if n := strings.Count(text, "\nttftproxy_requests_total{"); n != 5 {
		t.Errorf("%d series", n)
	}
}

func TestAFailingDiskIsCounted(t *testing.T) {
	disk, out := io.Pipe()
	disk.Close()
	f := newFixture(1, func(_ *export.Options, p *Proxy) { p.File = export.NewFile(out, nil, p.Log) })
	f.stream("m", 1)
	f.meter.Flush()
	_ = f.proxy.File.Close(t.Context())
	expectIn(t, f.scrape(export.Scraper, false, "", ""), true, `ttftproxy_records_dropped_total{reason="write_error"} 1`)
}

func TestTheCostCountersTakeOnlyPlainStepsSeenWholeAndUncachedTokens(t *testing.T) {
	f := newFixture(10)
	f.proxy.Exporter.Ledger(&record.Ledger{
		Kinds: "sssse-", Steps: []float64{20, 30, 200, 90, 25, 1000}, Sequences: []int{2, 4, 5, 5, 5, 0},
		Prompts: []record.StepPart{{Step: 2, ID: "a", Ms: 175}}, Unexplained: []record.StepPart{{Step: 3, Ms: 65}},
	})
	f.proxy.Exporter.Settled(&record.Request{Causes: &record.Causes{OwnPrompt: new(175.0)}, Tokens: &record.Tokens{Prompt: new(1000), Cached: new(300)}})
	f.proxy.Exporter.Settled(&record.Request{Causes: &record.Causes{Unexplained: 50}, Tokens: &record.Tokens{Prompt: new(1000)}})
	expectIn(t, f.scrape(export.Scraper, false, "", ""), true, "plain_steps_total 2\n", "plain_step_seconds_total 0.05\n", "plain_step_sequences_total 6\n",
		"timed_prompts_total 1\n", "timed_prompt_seconds_total 0.175\n", "timed_prompt_tokens_total 700\n")
}

func TestGzipIsUsedOnlyIfItIsWanted(t *testing.T) {
	f := newFixture(10)
	handler := f.Admin()
	for header, want := range map[string]string{"": "", "gzip": "gzip", "br, GZIP ; q=0.5": "gzip", "gzip;q=0": "", "identity, gzip; q=0.000": "", "notgzip": ""} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil)
		r.Header.Set("Accept-Encoding", header)
		if handler.ServeHTTP(w, r); w.Header().Get("Content-Encoding") != want || strings.HasPrefix(w.Body.String(), "# HELP") != (want == "") {
			t.Errorf("%q gave %v", header, w.Header())
		}
	}
}

func TestALargeScrapeSharesOnlyTheProxysOwnSeries(t *testing.T) {
	f := newFixture(10, func(o *export.Options, _ *Proxy) { o.MaxModels = 100 })
	for i := range 40 {
		f.stream(fmt.Sprint("m", i), 1)
	}
	handler := f.metrics(export.Scraper, true)
	for _, accept := range []string{"", openMetrics} {
		for _, waiting := range []string{"vllm:waiting 1.5\n", "vllm:waiting 2.5\n"} {
			f.fetched, _ = feed.ParseMetrics([]byte(waiting), math.MaxInt)
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil)
			r.Header = http.Header{"Accept": {accept}, "Accept-Encoding": {"gzip"}}
			handler.ServeHTTP(w, r)
			unzipped, err := gzip.NewReader(w.Body)
			if err != nil {
				t.Fatal(err)
			}
			unzipped.Multistream(false)
			text, err := io.ReadAll(unzipped)
			if err != nil || len(text) < largeScrape || w.Body.Len() > 0 {
				t.Fatalf("%v after %d bytes, with %d left", err, len(text), w.Body.Len())
			}
			expectIn(t, string(text), true, waiting, `model="m39"`)
			expectIn(t, string(text), false, `model="after `+accept)
			f.stream("after "+accept, 1)
		}
	}
}

func TestScrapesThatWaitTogetherEachGetTheirOwnFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(10)
		f.restOfScrapes.turn <- struct{}{}
		f.ownSeries.turn <- struct{}{}
		var scraping sync.WaitGroup
		for _, text := range []string{"vllm:waiting 1\n", "vllm:waiting 2\n"} {
			scraping.Go(func() { expectIn(t, f.scrape(export.Scraper, true, text, ""), true, text) })
			synctest.Wait()
		}
		<-f.ownSeries.turn
		synctest.Wait()
		<-f.restOfScrapes.turn
		scraping.Wait()
	})
}

func TestABrokenBucketOfTheEnginesIsFoundWheneverItComes(t *testing.T) {
	f := newFixture(10)
	for _, count := range []string{"2.0", "3.0", "x", "4.0"} {
		text := strings.Replace(engineText, "} 2.0", "} "+count, 1)
		expectIn(t, f.scrape(export.Scraper, true, text, ""), count != "x", text, "ttftproxy_engine_up 1")
	}
}

func TestFewerBucketsCanBeAskedFor(t *testing.T) {
	for setting, want := range map[string]int{"": 86, "coarse": 13, "none": 1} {
		f := newFixture(10, func(o *export.Options, _ *Proxy) { o.Buckets = setting })
		f.stream("m", 50)
		if got := strings.Count(f.scrape(export.Scraper, false, "", ""), "\nttftproxy_time_to_first_token_seconds_bucket"); got != want {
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
	f := newFixture(10, func(_ *export.Options, p *Proxy) { p.Log = zap.New(core) })
	f.registry.MustRegister(broken{})
	expectIn(t, f.scrape(export.Scraper, false, "", ""), true, "ttftproxy_requests_in_flight 0")
	expectIn(t, fmt.Sprint(logs.All()), true, "on purpose")
}

func TestHistoryAndSeriesGiveWayAndAreCounted(t *testing.T) {
	b := budget.New(budget.Least)
	f := newFixture(10_000, func(o *export.Options, p *Proxy) { p.Budget, o.MaxModels = b, 1000 })
	for i := range 1000 {
		f.stream(fmt.Sprint("m", i), 1)
	}
	if f.memory.Fit(b); b.Refusals()["history"] != 0 || b.Used() > 2*b.SeriesBytes() {
		t.Errorf("%v with %d bytes in use", b.Refusals(), b.Used())
	}
	b.Add(budget.Least)
	f.memory.Fit(b)
	requests := f.memory.Lines(nil).Requests
	text := f.scrape(export.Scraper, false, "", "")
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
