package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/plan"
)

// Two runs of vllm bench serve in the lab, with eight clients. The second's prefill is a fifth slower.
const example, slower = "../../docs/examples/result.json", "../../docs/examples/slower.json"

// benchmarkFile saves a run without starts. A request with a negative TTFT failed.
func benchmarkFile(t *testing.T, ttfts ...float64) string {
	var prompts, outputs []int
	var errors []string
	var gaps [][]float64
	for _, ttft := range ttfts {
		prompts, outputs, gaps = append(prompts, 100), append(outputs, 3), append(gaps, []float64{0.02, 0.02})
		errors = append(errors, map[bool]string{true: "refused"}[ttft < 0])
	}
	text, err := json.Marshal(map[string]any{
		"duration": 100, "completed": len(ttfts), "ttfts": ttfts, "input_lens": prompts, "output_lens": outputs, "itls": gaps, "errors": errors,
	})
	check(t, err)
	return saved(t, string(text))
}

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "result.json")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// cycle returns 200 values that repeat some.
func cycle(values ...float64) (all []float64) {
	for i := range 200 {
		all = append(all, values[i%len(values)])
	}
	return all
}

func TestBenchmarksFilesGetTheseAnswers(t *testing.T) {
	trace := saved(t, strings.Repeat(`{"timestamp":0,"input_length":600,"output_length":5,"hash_ids":[1,2]}`+"\n", 30))
	untimed, failed := benchmarkFile(t, cycle(0.1)...), benchmarkFile(t, cycle(-1)...)
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"compare", example, slower}, 1, "Most of that is prefill"},
		{[]string{"compare", "testdata/8-clients.json.gz", "testdata/8-clients-slower.json.gz"}, 1, "regression: Prefill of 1,000 tokens"},
		{[]string{"compare", example, slower, "--slo", "ttft.p95=5s"}, 0, "meets_slo"},
		{[]string{"compare", example, slower, "--slo", "ttft.p95=100ms"}, 1, "misses_slo"},
		{[]string{"compare", untimed, failed, "--slo", "ttft=5s"}, 1, "regression"},
		{[]string{"plan", example, "--slo", "ttft.p95=5s"}, 0, "With 8 clients they take 1 replica"},
		{[]string{"plan", example, "--load", "2", "--slo", "ttft=5s", "--set", "max-num-queued-tokens=100"}, 0, "no, and refuses"},
		{[]string{"plan", example, slower}, 2, "are separate runs"},
		{[]string{"plan", example, "--traffic", trace, "--traffic", slower}, 2, "give it alone"},
		{[]string{"report", trace}, 2, "give it to plan --traffic"},
		{[]string{"report", example, "--where", "concurrency=4"}, 2, `values of concurrency include ["8"]`},
		{[]string{"replay", untimed, "--to", "http://127.0.0.1:1"}, 2, "--concurrency"},
	} {
		status, stdout, stderr := command(t, "", c.args...)
		if text := strings.Join(strings.Fields(stdout+stderr), " "); status != c.status || !strings.Contains(text, c.want) {
			t.Errorf("%s: status %d, and %q is to be in: %s", c.args, status, c.want, text)
		}
	}
}

func TestClientsWhoWaitArePredictedToWaitLongerWhenThereAreMore(t *testing.T) {
	few, many := answer[plan.Plan](t, "", "plan", example, "--concurrency", "1"), answer[plan.Plan](t, "", "plan", example, "--concurrency", "16")
	if recorded := few.Recorded.TTFT.Mean; few.Predicted.TTFT.Mean > recorded/2 || many.Predicted.TTFT.Mean < recorded {
		t.Errorf("%v, %v and %v ms", few.Predicted.TTFT.Mean, recorded, many.Predicted.TTFT.Mean)
	}
}

func TestCompareCountsATTFTOfZeroAsTheToolDoes(t *testing.T) {
	before, after := benchmarkFile(t, cycle(0.2, 0.2, 0.2, 0)...), benchmarkFile(t, cycle(0, 0.2, 0.2, 0.2)...)
	_, stdout, _ := command(t, "", "compare", before, after, "--format", "json")
	var c analysis.Comparison
	check(t, json.Unmarshal([]byte(stdout), &c))
	if ttft := c.Metrics[0]; ttft.Name != "ttft" || ttft.Before != 150 || ttft.After != 150 {
		t.Errorf("%+v", ttft)
	}
}

func TestThroughputIsOfOneRunsServedRequests(t *testing.T) {
	r := answer[analysis.Report](t, "", "report", benchmarkFile(t, cycle(0.1, -1)...))
	if tokens := *r.Throughput.TotalTokens / *r.Throughput.Requests; math.Abs(tokens-103) > 0.5 {
		t.Errorf("%v tokens for each request", tokens)
	}
	r = answer[analysis.Report](t, "", "report", benchmarkFile(t, cycle(0.1)...), benchmarkFile(t, cycle(0.2)...))
	if r.Throughput.Requests != nil {
		t.Errorf("two runs without starts have %v requests a second", *r.Throughput.Requests)
	}
}
