package foreign

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// Each has three requests, of which one failed. The others had TTFTs of 100 and 300 ms, and 20 ms a token.
var samples = map[string]string{
	"vllm": `{"date": "20260725-052222", "backend": "openai-chat", "model_id": "m", "tokenizer_id": "m", "request_rate": "inf", "max_concurrency": 2, "duration": 1.0,
		"completed": 2, "input_lens": [10, 20, 30], "output_lens": [3, 3, 0], "ttfts": [0.1, 0.3, 0], "itls": [[1e-05, 0.01999, 0.02], [0.02, 0.02], []],
		"start_times": [4585.1, 4585.2, 4585.3], "generated_texts": ["SECRET \" NaN", "SECRET", ""], "errors": ["", "", "SECRET"], "mean_ttft_ms": 200}`,
	"sglang": `{"backend": "sglang", "request_rate": Infinity, "sharegpt_output_len": null, "server_info": {"a": [{"b": NaN}], "api_key": "SECRET"}, "duration": 1.0, "completed": 2,
		"input_lens": [10, 20, 30], "output_lens": [3, 3, 0], "ttfts": [0.1, 0.3, 0], "itls": [[0.02, 0.02], [0.02, 0.02], []], "generated_texts": ["SECRET", "", ""], "errors": ["", "", "x"]}`,
	"guidellm": `{"benchmarks": [{"config": {"strategy": {"type_": "constant", "rate": 2.0}}, "requests": {"successful": [
		{"request_args": "SECRET", "output": "SECRET", "prompt_tokens": 10, "output_tokens": 3, "info": {"timings": {"request_start": 1768932779.0, "first_token_iteration": 1768932779.1, "last_token_iteration": 1768932779.14, "request_end": 1768932779.14}}},
		{"prompt": "SECRET", "prompt_tokens": 20, "output_tokens": 3, "start_time": 1768932780.0, "first_token_time": 1768932780.3, "last_token_time": 1768932780.34, "end_time": 1768932780.34}],
		"errored": [{"output_tokens": null, "info": {"error": "SECRET", "timings": {"request_start": 1768932781.0, "request_end": null, "resolve_end": 1768932781.01}}}], "total": null}}]}`,
	"aiperf": aiperfLine("profiling", 2, 300) + aiperfLine("warmup", 0, 5000) + aiperfLine("profiling", 1, 100) +
		`{"metadata": {"request_start_ns": 1762551803000000000}, "metrics": {}, "error": {"code": 500, "message": "SECRET"}}`,
	"aiperf with odd fields": aiperfLine("profiling", 2, 300) + aiperfLine("profiling", 1, 100) +
		`{"metadata": {"request_start_ns": 1762551803000000000}, "metrics": {"time_to_first_token": {"value": null, "unit": "ms"}}, "error": {"code": "SECRET"}}`,
}

func aiperfLine(phase string, second, ttft int) string {
	return fmt.Sprintf(`{"metadata": {"request_start_ns": 176255180%d000000000, "benchmark_phase": %q}, "metrics": {"time_to_first_token": {"value": %d, "unit": "ms"}, `+
		`"request_latency": {"value": %g, "unit": "sec"}, "inter_chunk_latency": {"value": [20, 20], "unit": "ms"}, `+
		`"input_sequence_length": {"value": 10, "unit": "tokens"}, "output_sequence_length": {"value": 3, "unit": "tokens"}}, "error": null}`+"\n", second, phase, ttft, float64(ttft+40)/1e3)
}

func read(text string) (*store.Selection, error) {
	table := store.NewTable(store.Query{})
	table.Keep = func(*record.Request) bool { return true }
	file, err := Open("result.json", strings.NewReader(text))
	if err == nil {
		err = file.AddTo(table)
	}
	return table.Finish().Select(store.Query{}), err
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestEachToolsFileGivesItsFiguresAndNoText(t *testing.T) {
	for tool, text := range samples {
		for _, saved := range []string{text, zipped(text), "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			s, err := read(saved)
			if err != nil {
				t.Fatalf("%s: %v", tool, err)
			}
			all := s.Total()
			if ttft, tpot := all.TTFT.Average().Mean(), all.TPOT.Average().Mean(); all.Ended != 3 || all.Failed() != 1 || math.Abs(ttft-200) > 0.01 || math.Abs(tpot-20) > 0.01 {
				t.Errorf("%s: %d requests, %d failed, TTFT %v, TPOT %v", tool, all.Ended, all.Failed(), ttft, tpot)
			}
			if tool != "guidellm" && (all.ITL.Count != 4 || math.Abs(all.ITL.Sum-80) > 0.01) {
				t.Errorf("%s: %d gaps of %v ms in all", tool, all.ITL.Count, all.ITL.Sum)
			}
			if records, _ := json.Marshal(s.Kept); bytes.Contains(records, []byte("SECRET")) || s.Kept[0].Untimed != (tool == "sglang") {
				t.Errorf("%s: %s", tool, records)
			}
		}
	}
}

func TestRunsAndStagesBecomeLabels(t *testing.T) {
	for text, want := range map[string]string{
		samples["vllm"]:     "concurrency 2",
		samples["guidellm"]: "rate 2, stage 1 constant",
		samples["sglang"] + "\n" + samples["sglang"]:        "run 2",
		"[" + samples["vllm"] + "," + samples["vllm"] + "]": "concurrency 2, run 2",
	} {
		s, err := read(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := store.LabelText(s.Kept[len(s.Kept)-1].Labels); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	vllm := samples["vllm"]
	for text, want := range map[string]string{
		`{"backend": "vllm", "tokenizer_id": "m", "mean_ttft_ms": 20}`:       "vllm bench serve with summaries only, and no requests; run it with --save-result --save-detailed",
		`{"sharegpt_output_len": null, "request_rate": Infinity}`:            "--output-details",
		`{"benchmarks": [{"requests": {"successful": []}}]}`:                 "--sample-requests",
		`{"request_throughput": {"avg": 1}}`:                                 "profile_export.jsonl",
		vllm[:strings.Index(vllm, "SECRET")+3]:                               "breaks off",
		zipped(vllm)[:len(zipped(vllm))-30]:                                  "breaks off",
		samples["aiperf"][:len(samples["aiperf"])-9]:                         "breaks off",
		strings.Replace(vllm, "[10, 20, 30]", "[10]", 1):                     "an element for each request",
		strings.Replace(vllm, "[10, 20, 30]", `["SECRET"]`, 1):               `"input_lens" does not hold`,
		strings.Replace(vllm, "[0.1, 0.3, 0]", "[-1, 1e30, 0]", 1):           "cannot be",
		strings.Replace(vllm, `"SECRET", ""], "err`, `SECRET, ""], "err`, 1): "not JSON",
		`{"name": "package.json"}`:                                           "no ttftproxy record",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestATimeThatIsNoNumberIsNotTakenForZero(t *testing.T) {
	for _, word := range []string{"NaN", "Infinity", "-Infinity", "null"} {
		if _, err := read(strings.Replace(samples["vllm"], "[0.1,", "["+word+",", 1)); !errors.Is(err, errImpossible) {
			t.Errorf("%s: %v", word, err)
		}
	}
}

func TestRecordsThatMentionAToolAreStillRecords(t *testing.T) {
	s, err := read(`{"v":1,"kind":"request","id":"a","time":"2026-01-01T00:00:00Z","outcome":"ok","labels":{"benchmarks":"nightly"}}`)
	if err != nil || len(s.Rows) != 1 {
		t.Fatal(err)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range samples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := read(text); err == nil && s.Total().TTFT.Average().Sum < 0 {
			t.Error("a TTFT below 0")
		}
	})
}
