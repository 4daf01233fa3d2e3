//go:build lab

package lab

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

const (
	versusTTFT      = `versus="engine_ttft"`
	versusIteration = `versus="engine_iteration"`
)

type benchResult struct {
	Completed    int     `json:"completed"`
	OutputTokens int     `json:"total_output_tokens"`
	TTFT         float64 `json:"mean_ttft_ms"`
	ITL          float64 `json:"mean_itl_ms"`
	LastToken    float64 `json:"mean_e2el_ms"`
}

func bench(t testing.TB, url, flags string) (r benchResult) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "result.json")
	_, err := rig.LabCommand(append(strings.Fields("bench --dataset-name random --ignore-eos --save-result --percentile-metrics ttft,itl,e2el "+flags),
		"--base-url", url, "--result-filename", file)...)
	check(t, err)
	text, err := os.ReadFile(file)
	check(t, err)
	check(t, json.Unmarshal(text, &r))
	return r
}

// benchRun is one run of vllm bench serve, as it and the proxy saw it. Times are means, in milliseconds.
type benchRun struct {
	bench  benchResult
	series rig.Series // with the benchmark's uncounted trial request, which the rest leaves out

	requests, tokens                 int
	ttft, firstChunk, itl, lastToken float64
}

// runBenchServe sends 100 requests of 40 tokens, after the benchmark's trial, and stops the proxy.
func runBenchServe(t testing.TB, p *rig.Proxy, seed int) (run benchRun) {
	t.Helper()
	before := scrape(t, p.URL)
	run.bench = bench(t, p.URL, fmt.Sprint("--random-input-len 64 --random-output-len 40 --num-prompts 100 --request-rate 8 --seed ", seed))
	run.series = scrape(t, p.URL).Since(before)
	records, err := p.Records()
	check(t, err)
	slices.SortFunc(records, func(a, b *record.Request) int { return a.Time.Compare(b.Time) })

	counted := records[1:]
	run.requests = len(counted)
	var decoding, intervals float64
	for _, r := range counted {
		run.tokens += *r.Tokens.Output
		run.ttft += *r.TTFT / float64(run.requests)
		run.firstChunk += *r.FirstChunk / float64(run.requests)
		decoding += r.ITL.Mean * float64(r.ITL.Count)
		intervals += float64(r.ITL.Count)
	}
	run.itl = decoding / intervals
	run.lastToken = run.ttft + decoding/float64(run.requests)
	return run
}

// Every check here holds however busy the machine is. BenchmarkAgainstVLLMBenchServe says how close the figures are.
func TestFiguresLieBetweenVLLMsAndItsBenchmarks(t *testing.T) {
	// Without polling the run is one interval, with no request in flight at either end.
	run := runBenchServe(t, startProxy(t, "TTFTPROXY_ENGINE_POLL_INTERVAL=0s"), 7)
	if run.requests != 100 || run.tokens != 4000 || run.bench.Completed != 100 || run.bench.OutputTokens != 4000 {
		t.Errorf("lost something: %d records with %d tokens, and the benchmark says %+v", run.requests, run.tokens, run.bench)
	}

	mean := func(name string) float64 { return run.series.MeanMs(name, "") }
	engineTTFT, edgeTTFT := mean("vllm:time_to_first_token_seconds"), mean("ttftproxy_time_to_first_chunk_seconds")
	// A request passes the benchmark, the proxy and vLLM, and its tokens pass them in the opposite order.
	for _, span := range []struct {
		name         string
		inner, outer float64
	}{
		{"first chunk, vLLM and proxy", engineTTFT, edgeTTFT},
		{"first chunk, proxy and benchmark", run.firstChunk, run.bench.TTFT},
		{"end, vLLM and proxy", mean("vllm:e2e_request_latency_seconds"), mean("ttftproxy_request_duration_seconds")},
		{"last token, proxy and benchmark", run.lastToken, run.bench.LastToken},
	} {
		const rounding = 0.025 // a record's mean ITL is to the microsecond, and stands for 39 intervals
		t.Logf("%s: %.3f and %.3f ms", span.name, span.inner, span.outer)
		if !(span.inner > 0 && span.inner <= span.outer+rounding) {
			t.Errorf("%s: the first must lie within the second", span.name)
		}
	}

	covered, gap := run.series.Sum("ttftproxy_gap_seconds_count", versusTTFT), run.series.MeanMs("ttftproxy_gap_seconds", versusTTFT)
	if covered != 101 || !(math.Abs(gap-(edgeTTFT-engineTTFT)) <= 0.001) {
		t.Errorf("the gap is %.3f ms over %v requests, want %.3f over 101", gap, covered, edgeTTFT-engineTTFT)
	}
}

// BenchmarkAgainstVLLMBenchServe reports the proxy's means beside the benchmark's, which include its own delay.
func BenchmarkAgainstVLLMBenchServe(b *testing.B) {
	var run benchRun
	for b.Loop() {
		run = runBenchServe(b, startProxy(b), rand.IntN(1e6)) // new prompts, or the cache would serve them
	}
	s := run.series
	b.ReportMetric(run.ttft, "proxy-ttft-ms")
	b.ReportMetric(run.bench.TTFT, "bench-ttft-ms")
	b.ReportMetric(run.itl, "proxy-itl-ms")
	b.ReportMetric(run.bench.ITL, "bench-itl-ms")
	b.ReportMetric(s.MeanMs("ttftproxy_gap_seconds", versusTTFT), "gap-ms")
	b.ReportMetric(s.Sum("ttftproxy_gap_seconds_count", versusTTFT), "gap-requests")
	b.ReportMetric(s.MeanMs("ttftproxy_time_to_first_chunk_seconds", "")-s.MeanMs("vllm:time_to_first_token_seconds", ""), "means-apart-ms")
}

// mix sends chat requests at 10 a second, changed by vary.
func mix(t *testing.T, p *rig.Proxy, count int, vary func(i int, r *replay.Chat)) {
	t.Helper()
	check(t, replay.SendChats(t.Context(), rand.Uint64(), count, 10, func(i int, random *rand.Rand) replay.Chat {
		r := replay.Chat{BaseURL: p.URL, Prompt: replay.Words(random, 12), MaxTokens: 12}
		vary(i, &r)
		return r
	}))
}

func TestTrafficAroundTheProxyNeverDistortsTheGap(t *testing.T) {
	p := startProxy(t, "TTFTPROXY_ENGINE_POLL_INTERVAL=200ms")
	random := rand.New(rand.NewPCG(rand.Uint64(), 0))
	mix(t, p, 80, func(i int, r *replay.Chat) {
		if i%10 == 5 {
			r.BaseURL, r.Prompt = lab.URL, replay.Words(random, 600) // each is worth 250 ms of TTFT
		}
	})
	s := scrape(t, p.URL)
	covered, dropped := s.Sum("ttftproxy_gap_seconds_count", versusTTFT), s.Sum("ttftproxy_gap_dropped_total", "")
	gap, frontend := s.MeanMs("ttftproxy_gap_seconds", versusTTFT), s.MeanMs("ttftproxy_ttft_phase_seconds", `phase="frontend"`)
	t.Logf("gap %.2f ms over %v requests, %v dropped; frontend %.2f ms", gap, covered, dropped, frontend)
	// vLLM's clock starts at about the headers, so the true gap is a little above the frontend phase.
	if covered == 0 || dropped == 0 || covered+dropped != 72 || gap < frontend/2 || gap > frontend+10 {
		t.Error("the gap is distorted, or requests are unaccounted for")
	}
}

func everyFifthWhole(i int, r *replay.Chat) { r.Whole = i%5 == 0 }

func TestIterationGapCoversEveryStreamInMixedTraffic(t *testing.T) {
	p := startProxy(t)
	mix(t, p, 50, everyFifthWhole)
	s := scrape(t, p.URL)
	if covered := s.Sum("ttftproxy_gap_seconds_count", versusIteration); covered != 40 {
		t.Errorf("engine_iteration covers %v of 40 streams", covered)
	}
	if s.Sum("ttftproxy_gap_dropped_total", `reason="non_streaming"`) == 0 {
		t.Error("no interval was dropped as non_streaming")
	}
}

// checkJoins compares each record with the span that started while its request ran.
func checkJoins(t *testing.T, records []*record.Request) {
	t.Helper()
	spans := lab.Spans()
	for _, r := range records {
		first := math.Inf(1)
		for _, s := range spans {
			if since := s.Start.Sub(r.Time).Seconds() * 1e3; strings.Contains(s.RequestID+"-", r.ResponseID+"-") && since >= 0 && since <= *r.Duration {
				first = min(first, s.TTFT.Seconds()*1e3)
			}
		}
		if r.Engine == nil || math.Abs(*r.Engine.TTFT-first) > 0.002 {
			t.Errorf("%s has %+v, and its span says a TTFT of %v", r.ResponseID, r.Engine, first)
		}
	}
}

func TestSpansGiveTheGapInAnyMix(t *testing.T) {
	p := startProxyWithSpans(t)
	mix(t, p, 50, func(i int, r *replay.Chat) {
		if everyFifthWhole(i, r); i%5 == 1 {
			r.Extra = map[string]any{"n": 2}
		}
	})
	check(t, rig.Eventually(10*time.Second, func() error {
		if covered := scrape(t, p.URL).Sum("ttftproxy_gap_seconds_count", versusTTFT); covered != 50 {
			return fmt.Errorf("engine_ttft covers %v of the 50 choices in 40 streams", covered)
		}
		return nil
	}))
	records, err := p.Records()
	check(t, err)
	checkJoins(t, records)
}

// BenchmarkPolling reports what one fetch of /metrics costs vLLM's API server.
func BenchmarkPolling(b *testing.B) {
	before, _ := rig.Scrape(lab.URL)
	after := before
	for b.Loop() {
		after, _ = rig.Scrape(lab.URL)
	}
	b.ReportMetric(1e3*after.Since(before)["process_cpu_seconds_total"]/float64(b.N), "vllm-cpu-ms/op")
}
