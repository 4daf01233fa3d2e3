package feed

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

func snapshot(t *testing.T, text string) *timing.Snapshot {
	t.Helper()
	m, err := ParseMetrics([]byte(text), 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	return m.Snapshot(engine.VLLM().Series)
}

func TestSeriesExportedUnderTwoNamesAreNotAdded(t *testing.T) {
	text, _ := os.ReadFile("testdata/0.10.2.prom")
	s := snapshot(t, string(text))
	if s.Engines != 1 || !slices.Equal(s.Models, []string{"lab"}) || s.TTFT.Count != 10 || s.ITL.Count != 70 || s.Steps != 74 || s.PrefixHits != 64 || s.PrefixQueries != 195 {
		t.Errorf("%+v", s)
	}
}

func histogram(name, labels string, count int, sum float64) string {
	return fmt.Sprintf("vllm:%[1]s_bucket{%[2]s,le=\"0.3\"} %[3]d\nvllm:%[1]s_count{%[2]s} %[3]d\nvllm:%[1]s_sum{%[2]s} %[4]v\n", name, labels, count, sum)
}

func family(name string) string { return "# TYPE vllm:" + name + " histogram\n" }

const ttft = "time_to_first_token_seconds"

// These expositions are written, not captured: the lab runs one version and one engine.
func TestOldNamesAndSeveralEngines(t *testing.T) {
	old := snapshot(t, family(ttft)+histogram(ttft, `model_name="m"`, 2, 1)+family("time_per_output_token_seconds")+
		histogram("time_per_output_token_seconds", `model_name="m"`, 5, 1)+"vllm:gpu_cache_usage_perc 0.5\nvllm:gpu_prefix_cache_hits_total 3\n")
	if old.Engines != 1 || old.ITL.Count != 5 || old.KVUsage != 0.5 || old.PrefixHits != 3 || !math.IsNaN(old.Steps) || !math.IsNaN(old.Waiting) {
		t.Errorf("%+v", old)
	}
	two := snapshot(t, family(ttft)+histogram(ttft, `engine="0"`, 2, 1)+histogram(ttft, `engine="1"`, 3, 2)+
		"vllm:kv_cache_usage_perc{engine=\"0\"} 0.2\nvllm:kv_cache_usage_perc{engine=\"1\"} 0.6\n")
	if two.Engines != 2 || two.TTFT != (timing.Total{Sum: 3, Count: 5}) || two.KVUsage != 0.4 {
		t.Errorf("%+v", two)
	}
	if s := snapshot(t, family(ttft)+histogram(ttft, `engine="0"`, 2, math.NaN())); s.Engines != 0 {
		t.Error("a NaN sum would spoil the gap for good")
	}
}

func TestRequestsThatWaitForATransferAndHitsInAConnectorAreRead(t *testing.T) {
	s := snapshot(t, family(ttft)+histogram(ttft, `engine="0"`, 2, 1)+`vllm:num_requests_waiting 5
vllm:num_requests_waiting_by_reason{reason="capacity"} 1
vllm:num_requests_waiting_by_reason{reason="deferred"} 4
vllm:external_prefix_cache_queries_total 90
vllm:external_prefix_cache_hits_total 60
`)
	if s.Waiting != 5 || s.Deferred != 4 || s.ExternalQueries != 90 || s.ExternalHits != 60 {
		t.Errorf("%+v", s)
	}
}

func TestOpenMetricsKeepsItsTypes(t *testing.T) {
	m, err := ParseMetrics([]byte(`# HELP vllm:prompt_tokens The \"prompt\".
# TYPE vllm:prompt_tokens counter
# UNIT vllm:prompt_tokens tokens
vllm:prompt_tokens_total{model_name="a # \" b"} 7 1700000000.5 # {trace_id="1"} 1
vllm:prompt_tokens_created{model_name="a # \" b"} 5
# TYPE vllm:time_to_first_token_seconds histogram
vllm:time_to_first_token_seconds_sum{engine="0"} 0.5
vllm:time_to_first_token_seconds_count{engine="0"} 2
vllm:time_to_first_token_seconds_bucket{le="+Inf",engine="0"} 2
# TYPE vllm:unused counter
# TYPE vllm:cache_config info
vllm:cache_config_info{block_size="16"} 1
# TYPE vllm:odd unknown
vllm:odd 3
# EOF
`), 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	families, _ := m.Families()
	for _, name := range slices.Sorted(maps.Keys(families)) {
		got = append(got, fmt.Sprint(name, " ", families[name].GetType()))
	}
	want := []string{
		"vllm:cache_config_info GAUGE", "vllm:odd UNTYPED", "vllm:prompt_tokens_created GAUGE",
		"vllm:prompt_tokens_total COUNTER", "vllm:time_to_first_token_seconds HISTOGRAM",
	}
	if s := m.Snapshot(engine.VLLM().Series); !slices.Equal(got, want) || s.PromptTokens != 7 || s.TTFT.Count != 2 || bytes.Contains(m.Text, []byte("EOF")) {
		t.Errorf("%q, %+v\n%s", got, s, m.Text)
	}
}

type lineSink struct {
	record.Sink
	engine chan *record.Engine
}

func (l lineSink) Engine(r *record.Engine) { l.engine <- r }

func newScraper(t *testing.T, timeout time.Duration, h http.HandlerFunc) (*Scraper, chan *record.Engine) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	sink := lineSink{engine: make(chan *record.Engine, 10)}
	client := &Client{HTTP: server.Client(), MetricsURL: server.URL, Token: "t", Timeout: timeout, MaxBytes: 1 << 10}
	return NewScraper(client, timing.NewMeter(time.Now(), sink, timing.Options{}), zap.NewNop()), sink.engine
}

func TestShortQueueWaitsGiveAMeanAndNoPercentile(t *testing.T) {
	const queue = "request_queue_time_seconds"
	count := 0
	s, records := newScraper(t, time.Minute, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer t" {
			fmt.Fprint(w, family(ttft), histogram(ttft, `engine="0"`, 0, 0), family(queue), histogram(queue, `engine="0"`, count, 0.002*float64(count)))
		}
		count += 100
	})
	s.Fetch(t.Context())
	s.Fetch(t.Context())
	if <-records; *(<-records).Queue != (record.Mean{Count: 100, Mean: 2}) {
		t.Error("the mean is not 2 ms")
	}
}

func TestABadReplyIsAFailedFetch(t *testing.T) {
	for name, h := range map[string]http.HandlerFunc{
		"error":   func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "a 1", http.StatusInternalServerError) },
		"empty":   func(http.ResponseWriter, *http.Request) {},
		"garbage": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>\x00") },
		"huge":    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("a 1\n", 1000)) },
		"slow":    func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		if s, records := newScraper(t, 100*time.Millisecond, h); s.Fetch(t.Context()) != nil || (<-records).Up {
			t.Errorf("%s: the fetch succeeded", name)
		}
	}
}

func TestConcurrentScrapesShareAFetch(t *testing.T) {
	fetches, answer := make(chan bool, 10), make(chan bool)
	s, records := newScraper(t, time.Minute, func(w http.ResponseWriter, _ *http.Request) {
		fetches <- true
		<-answer
		fmt.Fprintln(w, "a 1")
	})
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	for range 3 {
		s.Fetch(impatient)
	}
	close(answer)
	if !(<-records).Up || len(fetches) != 1 {
		t.Errorf("%d fetches", len(fetches))
	}
}

func TestFastScrapesShareAFetchThatIsUnder50msOld(t *testing.T) {
	var clock atomic.Int64 // ms
	s, _ := newScraper(t, time.Minute, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "at", clock.Load()) })
	s.now = func() time.Time { return time.UnixMilli(clock.Load()) }
	for _, c := range [][2]int64{{0, 0}, {1, 1}, {2, 2}, {3, 3}, {10, 3}, {39, 3}, {44, 44}, {45, 44}, {79, 44}, {91, 91}} {
		if clock.Store(c[0]); string(s.Recent(t.Context()).Text) != fmt.Sprintln("at", c[1]) {
			t.Errorf("at %d ms: want the fetch of %d", c[0], c[1])
		}
	}
	if clock.Store(92); string(s.Fetch(t.Context()).Text) != "at 92\n" {
		t.Error("the join's own fetch is not fresh")
	}
}

func TestAScrapeDoesNotTakeAFetchThatBeganLongBeforeIt(t *testing.T) {
	var clock, fetches atomic.Int64
	begun, answer := make(chan bool, 2), make(chan bool)
	s, _ := newScraper(t, time.Minute, func(w http.ResponseWriter, _ *http.Request) {
		begun <- true
		<-answer
		fmt.Fprintln(w, "fetch", fetches.Add(1))
	})
	s.now = func() time.Time { return time.UnixMilli(clock.Load()) }
	go s.Fetch(t.Context())
	<-begun
	clock.Store(100)
	scraped := make(chan *Metrics)
	go func() { scraped <- s.Recent(t.Context()) }()
	close(answer)
	if got := string((<-scraped).Text); got != "fetch 2\n" {
		t.Error(got)
	}
}

func TestMetricsThatWouldOutgrowTheirRoomAreRefusedUnparsed(t *testing.T) {
	usual, _ := os.ReadFile("testdata/0.10.2.prom")
	if _, err := ParseMetrics(usual, 16*len(usual)); err != nil {
		t.Error(err)
	}
	if _, err := ParseMetrics(bytes.Repeat([]byte("a 1\n"), len(usual)/4), 16*len(usual)); err == nil || !strings.Contains(err.Error(), "limits.memory") {
		t.Errorf("as many bytes of tiny series gave %v", err)
	}
}
