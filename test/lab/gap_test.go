//go:build lab

package lab

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
	"ttftproxy/timing"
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
}

func bench(t *testing.T, url, flags string) (r benchResult) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "result.json")
	_, err := rig.LabCommand(append(strings.Fields("bench --dataset-name random --ignore-eos --save-result "+flags),
		"--base-url", url, "--result-filename", file)...)
	check(t, err)
	text, err := os.ReadFile(file)
	check(t, err)
	check(t, json.Unmarshal(text, &r))
	return r
}

func TestFiguresMatchVLLMBenchServe(t *testing.T) {
	// The benchmark's own delay is in its figures, and a busy moment on the machine adds to it.
	for try := range 3 {
		if meansAgree(t, try) {
			return
		}
	}
	t.Error("the means are more than 3 ms and 0.5 ms apart")
}

func meansAgree(t *testing.T, seed int) bool {
	p := startProxy(t)
	before := scrape(t, p.URL)
	own := bench(t, p.URL, fmt.Sprint("--random-input-len 64 --random-output-len 40 --num-prompts 100 --request-rate 8 --seed ", 7+seed))
	s := scrape(t, p.URL).Since(before)
	records, err := p.Records()
	check(t, err)

	var ttft, itl, gaps float64
	var tokens int
	for _, r := range records[1:] { // the first is the benchmark's uncounted trial
		ttft, tokens = ttft+*r.TTFT, tokens+*r.Tokens.Output
		itl, gaps = itl+r.ITL.Mean*float64(r.ITL.Count), gaps+float64(r.ITL.Count)
	}
	ttft, itl = ttft/100, itl/gaps
	covered, gap := s.Sum("ttftproxy_gap_seconds_count", versusTTFT), s.MeanMs("ttftproxy_gap_seconds", versusTTFT)
	difference := s.MeanMs("ttftproxy_time_to_first_chunk_seconds", "") - s.MeanMs("vllm:time_to_first_token_seconds", "")
	t.Logf("TTFT %.2f ms against the benchmark's %.2f; ITL %.3f against %.3f; gap %.3f ms over %v of 101, means differ by %.3f",
		ttft, own.TTFT, itl, own.ITL, gap, covered, difference)
	if len(records) != 101 || own.Completed != 100 || own.OutputTokens != 4000 || tokens != 4000 {
		t.Errorf("lost something: %d records with %d tokens, and the benchmark says %+v", len(records), tokens, own)
	}
	if covered < 91 || (covered == 101 && math.Abs(gap-difference) > 0.001) || math.Abs(gap-difference) > 0.5 {
		t.Error("the gap covers under 90%, or is not the difference of the means")
	}
	return math.Abs(ttft-own.TTFT) <= 3 && math.Abs(itl-own.ITL) <= 0.5
}

// mix sends chat requests at 10 a second, changed by vary.
func mix(t *testing.T, p *rig.Proxy, count int, vary func(i int, r *load.Request)) {
	t.Helper()
	check(t, load.Run(t.Context(), rand.Uint64(), count, 10, func(i int, random *rand.Rand) load.Request {
		r := load.Request{BaseURL: p.URL, Prompt: load.Words(random, 12), MaxTokens: 12}
		vary(i, &r)
		return r
	}))
}

func TestTrafficAroundTheProxyNeverDistortsTheGap(t *testing.T) {
	p := startProxy(t, "TTFTPROXY_ENGINE_POLL_INTERVAL=200ms")
	random := rand.New(rand.NewPCG(rand.Uint64(), 0))
	mix(t, p, 80, func(i int, r *load.Request) {
		if i%10 == 5 {
			r.BaseURL, r.Prompt = lab.URL, load.Words(random, 600) // each is worth 250 ms of TTFT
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

func everyFifthWhole(i int, r *load.Request) { r.Whole = i%5 == 0 }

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
func checkJoins(t *testing.T, records []*timing.Record) {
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
	mix(t, p, 50, func(i int, r *load.Request) {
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
