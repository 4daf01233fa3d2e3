package export

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.uber.org/zap"

	"ttftproxy/sse"
	"ttftproxy/timing"
)

type fixture struct {
	*Exporter
	meter *timing.Meter
	now   time.Time
}

func newFixture(keep int, file *File, changes ...func(*Options)) *fixture {
	f := &fixture{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	o := Options{MaxModels: 3, KeepRequests: keep, File: file, Now: func() time.Time { return f.now }}
	for _, change := range changes {
		change(&o)
	}
	f.Exporter = New(o, prometheus.NewRegistry())
	f.meter = timing.NewMeter(f.now, f.Exporter, timing.Options{})
	f.Watch(f.meter)
	return f
}

func (f *fixture) open() *timing.Stopwatch {
	w := f.meter.Start(f.now, "chat", true)
	w.Responded(f.now, http.StatusOK, true)
	return w
}

// serve runs a stream of three tokens, 20 ms apart.
func (f *fixture) serve(name string, ttftMs int) string {
	w, reply := f.open(), sse.NoReply()
	reply.Model, reply.FinishReason = name, "length"
	for _, ms := range []int{ttftMs, 20, 20} {
		f.now = f.now.Add(time.Duration(ms) * time.Millisecond)
		w.Deliver([]sse.Output{{Kind: sse.Answer}}, &reply, timing.Delivery{Read: f.now, Sent: f.now})
	}
	return w.Finish(timing.Ending{At: f.now, Outcome: timing.OK}).ID
}

func (f *fixture) fetch(s *timing.Snapshot) {
	f.meter.BeginFetch(f.now)
	f.meter.EndFetch(f.now, s)
}

func get(h http.Handler, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

const (
	openMetrics = "application/openmetrics-text;version=1.0.0"
	protobuf    = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
	engineText  = "# TYPE vllm:t histogram\nvllm:t_bucket{le=\"1.0\"} 2.0\nvllm:t_bucket{le=\"+Inf\"} 2.0\nvllm:t_count 2.0\nvllm:t_sum 1.0\n" +
		"# TYPE vllm:t_created gauge\nvllm:t_created 5.0\n"
)

func (f *fixture) scrape(s Scrape, engine, accept string) string {
	s.Fetch = func(context.Context) ([]byte, map[string]*dto.MetricFamily) {
		if engine == "" {
			return nil, nil
		}
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, _ := parser.TextToMetricFamilies(strings.NewReader(engine))
		return []byte(engine), families
	}
	return get(f.MetricsHandler(s), "/metrics", accept).Body.String()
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
	f, both := newFixture(10, nil), Scrape{EngineSeries: true}
	f.serve("m", 770)
	const labels = `{endpoint="chat",model="m"`
	expectIn(t, f.scrape(both, engineText, ""), true, engineText, "ttftproxy_engine_up 1\n",
		"ttftproxy_time_to_first_token_seconds_sum"+labels+"} 0.77\n", "ttftproxy_inter_token_latency_seconds_count"+labels+"} 2\n",
		"ttftproxy_time_per_output_token_seconds_sum"+labels+"} 0.02\n", "ttftproxy_request_duration_seconds_sum"+labels+"} 0.81\n",
		"ttftproxy_requests_total"+labels+`,outcome="ok"} 1`, `ttftproxy_finish_reasons_total{endpoint="chat",finish_reason="length",model="m"} 1`,
		`ttftproxy_ttft_phase_seconds_sum{phase="engine"} 0.77`)

	open := f.scrape(both, engineText, openMetrics)
	expectIn(t, open, true, "vllm:t_bucket{le=\"1.0\"} 2\n", "vllm:t_created 5.0\n", "# EOF\n")
	expectIn(t, open, false, "# TYPE vllm:t_created")

	decoder := expfmt.NewDecoder(strings.NewReader(f.scrape(both, engineText, protobuf)), expfmt.NewFormat(expfmt.TypeProtoDelim))
	histograms := map[string]*dto.Histogram{}
	for family := new(dto.MetricFamily); decoder.Decode(family) == nil; family = new(dto.MetricFamily) {
		histograms[family.GetName()] = family.GetMetric()[0].GetHistogram()
	}
	if own := histograms["ttftproxy_time_to_first_token_seconds"]; len(own.GetPositiveSpan()) != 1 || len(own.GetBucket()) == 0 || histograms["vllm:t"].GetSampleSum() != 1 {
		t.Errorf("%v", own)
	}
}

func TestVLLMsSeriesMayBeMissingOrLeftOut(t *testing.T) {
	f := newFixture(10, nil)
	expectIn(t, f.scrape(Scrape{EngineSeries: true}, "", ""), true, "ttftproxy_engine_up 0\n", "ttftproxy_requests_in_flight 0\n")
	expectIn(t, f.scrape(Scrape{}, engineText, ""), false, "vllm:t", "ttftproxy_engine_up 0")
	expectIn(t, f.scrape(Scrape{EngineSeries: true}, engineText+"ttftproxy_engine_up 7\n", ""), false, "ttftproxy_engine_up 7")
}

func TestTimingIDsAppearOnlyAsExemplarsWhereAsked(t *testing.T) {
	f := newFixture(10, nil)
	id := f.serve("m", 50)
	for _, accept := range []string{openMetrics, protobuf} {
		expectIn(t, f.scrape(Scrape{}, "", accept), false, id)
		expectIn(t, f.scrape(Scrape{Exemplars: true}, "", accept), true, id)
	}
}

func TestBucketsTellCloseLatenciesApart(t *testing.T) {
	for _, pair := range [][2]float64{{0.770, 0.899}, {0.033, 0.045}} {
		if bounds := latencyBuckets(); sort.SearchFloat64s(bounds, pair[0]) == sort.SearchFloat64s(bounds, pair[1]) {
			t.Errorf("%v share a bucket", pair)
		}
	}
}

func TestInventedModelsAreCappedAndTheRealOneKept(t *testing.T) {
	f := newFixture(10, nil)
	for i := range 5000 {
		f.serve(fmt.Sprint("invented-", i), 1)
	}
	f.fetch(&timing.Snapshot{Engines: 1, Models: []string{"real"}})
	f.serve("real", 1)
	text := f.scrape(Scrape{}, "", "")
	expectIn(t, text, true, `model="real",outcome="ok"} 1`, `model="other",outcome="ok"} 4997`)
	if n := strings.Count(text, "\nttftproxy_requests_total{"); n != 5 {
		t.Errorf("%d series", n)
	}
}

func TestLookupFindsRunningAndRecentRequests(t *testing.T) {
	f := newFixture(2, nil)
	gone, kept, _, running := f.serve("m", 1), f.serve("m", 2), f.serve("m", 3), f.open().ID()
	for id, want := range map[string]string{gone: "admin.keep_requests", kept: `"ttft_ms":2,`, running: `"status":200,"in_flight":1}`} {
		expectIn(t, get(f.LookupHandler(), "/_ttft/requests/"+id, "").Body.String(), true, want)
	}
}

func TestRequestsAreListedByRecencyOrSlowness(t *testing.T) {
	f := newFixture(3, nil)
	for _, ms := range []int{900, 10, 300, 20} {
		f.serve(fmt.Sprint("m", ms), ms)
	}
	for query, want := range map[string]string{
		"": "200 [20 300 10]", "sort=slowest&limit=2": "200 [300 20]", "model=m10": "200 [10]", "window=30ms": "200 [20]",
		"window=30": "400 []", "limit=0": "400 []", "sort=best": "400 []",
	} {
		w := get(f.RequestsHandler(), "/?"+query, "")
		var reply struct{ Requests []timing.Record }
		_ = json.Unmarshal(w.Body.Bytes(), &reply)
		var ttfts []float64
		for _, r := range reply.Requests {
			ttfts = append(ttfts, *r.TTFT)
		}
		if got := fmt.Sprint(w.Code, ttfts); got != want {
			t.Errorf("%q gave %s, want %s", query, got, want)
		}
	}
}

func TestTheSummaryCoversItsWindowAndWhatIsStillWaiting(t *testing.T) {
	f := newFixture(10, nil)
	f.serve("m", 9000)
	f.now = f.now.Add(time.Minute)
	f.fetch(&timing.Snapshot{Engines: 1, Models: []string{"m", "quiet"}, Waiting: 4, KVUsage: 0.5})
	f.open()
	f.serve("m", 100)
	f.serve("m", 300)
	var s summary
	_ = json.Unmarshal(get(f.SummaryHandler(), "/?window=30s", "").Body.Bytes(), &s)
	m := s.Models["m"]
	if m.Requests != 2 || m.TTFT.P50 != 200 || m.ITL.Count != 4 || m.TPOT.Mean != 20 || m.Phases["engine"] != 200 ||
		m.Waiting.Streams != 1 || *m.Waiting.Longest != 480 || *m.Engine.Waiting != 4 || !s.Complete || s.All.Running != 1 {
		t.Errorf("%+v", m)
	}
	if quiet := s.Models["quiet"]; quiet.TTFT != nil || *quiet.Engine.KVUsage != 0.5 {
		t.Errorf("%+v", quiet)
	}
}

func TestAStuckDiskDropsRecordsCountsThemAndDelaysNothing(t *testing.T) {
	disk, out := io.Pipe()
	file := NewFile(out, zap.NewNop())
	f, sent := newFixture(1, file), int64(fileQueue+1000)
	for range sent {
		f.serve("m", 1)
	}
	lines := make(chan int)
	go func() {
		text, _ := io.ReadAll(disk)
		lines <- strings.Count(string(text), "}\n")
	}()
	if err := file.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	if n := int64(<-lines); n != file.written.Load() || n == sent || n+file.overflowed.Load() != sent {
		t.Errorf("%d lines, %d written and %d dropped of %d", n, file.written.Load(), file.overflowed.Load(), sent)
	}
}

func TestAFailingDiskIsCounted(t *testing.T) {
	disk, out := io.Pipe()
	disk.Close()
	f := newFixture(1, NewFile(out, zap.NewNop()))
	f.serve("m", 1)
	_ = f.opts.File.Close(t.Context())
	expectIn(t, f.scrape(Scrape{}, "", ""), true, `ttftproxy_records_dropped_total{reason="write_error"} 1`)
}

func BenchmarkSummaryOfAFullRing(b *testing.B) {
	f := newFixture(10000, nil)
	for i := range 10000 {
		f.serve("m", i%97)
	}
	for range 256 {
		f.open()
	}
	for b.Loop() {
		get(f.SummaryHandler(), "/?window=1h", "")
	}
}

func TestTheCostCountersTakeOnlyPlainStepsSeenWholeAndUncachedTokens(t *testing.T) {
	f := newFixture(10, nil)
	f.Ledger(&timing.LedgerRecord{
		Kinds: "sssse-", Steps: []float64{20, 30, 200, 90, 25, 1000}, Sequences: []int{2, 4, 5, 5, 5, 0},
		Prompts: []timing.StepPart{{Step: 2, ID: "a", Ms: 175}}, Unexplained: []timing.StepPart{{Step: 3, Ms: 65}},
	})
	f.Settled(&timing.Record{Causes: &timing.Causes{OwnPrompt: new(175.0)}, Tokens: &timing.Tokens{Prompt: new(1000), Cached: new(300)}})
	f.Settled(&timing.Record{Causes: &timing.Causes{Unexplained: 50}, Tokens: &timing.Tokens{Prompt: new(1000)}})
	expectIn(t, f.scrape(Scrape{}, "", ""), true, "plain_steps_total 2\n", "plain_step_seconds_total 0.05\n", "plain_step_sequences_total 6\n",
		"timed_prompts_total 1\n", "timed_prompt_seconds_total 0.175\n", "timed_prompt_tokens_total 700\n")
}
