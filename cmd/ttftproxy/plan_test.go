package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"ttftproxy/test/tape"
)

func recordsOf(t *testing.T, name string) string {
	recording, err := tape.Named(name)
	check(t, err)
	result, err := recording.Play(tape.Options{})
	check(t, err)
	return string(result.File)
}

func TestPlanAnswersInItsContractsFields(t *testing.T) {
	status, out, errs := command(t, recordsOf(t, "neighbour"), "plan", "-", "--load", "2", "--set", "--max-num-seqs=64", "--slo", "ttft.p99=2s", "--format", "json")
	type figures struct{ Mean, P50, P99 float64 }
	var p struct {
		Recorded, Predicted struct {
			TTFT   figures  `json:"ttft_ms"`
			TPOT   figures  `json:"tpot_ms"`
			Cached *float64 `json:"cached_share"`
		}
		MaxLoad float64 `json:"max_load"`
	}
	check(t, json.Unmarshal([]byte(out), &p))
	for name, pair := range map[string][2]figures{"ttft_ms": {p.Recorded.TTFT, p.Predicted.TTFT}, "tpot_ms": {p.Recorded.TPOT, p.Predicted.TPOT}} {
		if a, b := pair[0], pair[1]; status != 0 || p.Predicted.Cached == nil || !(0 < a.P50 && a.P50 < a.P99 && a.Mean < b.Mean && p.MaxLoad > 1) {
			t.Errorf("status %d, %s: %+v; %s", status, name, p, errs)
		}
	}
}

func TestPlanSaysHowManyReplicasATargetTakes(t *testing.T) {
	status, out, errs := command(t, recordsOf(t, "neighbour"), "plan", "-", "--load", "6", "--set", "routing=least-requests", "--slo", "ttft.p99=2s", "--format", "json")
	type size struct {
		Replicas int
		Meets    bool
	}
	var p struct {
		Fleet  map[string]any
		Fewest int    `json:"min_replicas"`
		Sizes  []size `json:"fleet_sizes"`
	}
	check(t, json.Unmarshal([]byte(out), &p))
	if status != 0 || p.Fleet["routing"] != "least-requests" || p.Fleet["recorded_routing"] != "unknown" ||
		!slices.Contains(p.Sizes, size{p.Fewest, true}) || !slices.Contains(p.Sizes, size{p.Fewest - 1, false}) {
		t.Errorf("status %d: %+v; %s", status, p, errs)
	}
}

func TestPlanDeclinesWhatItCannotReproduce(t *testing.T) {
	status, out, _ := command(t, recordsOf(t, "lora"), "plan", "-", "--load", "2")
	if expectIn(t, out, "mean TTFT is off by -2", "prediction would be worse"); status != 3 {
		t.Errorf("status %d", status)
	}
}

func TestPlanAndReplayNameWhatIsWrong(t *testing.T) {
	for args, want := range map[string]string{
		"plan -":                                     "needs 20 streams",
		"plan - --concurrency 0":                     "from 1 to 8192",
		"plan - --concurrency 2 --load 2":            "not both",
		"plan - --traffic -":                         "only once",
		"plan - --traffic none.csv":                  "--traffic: open none.csv",
		"replay - --to 127.0.0.1:1 --concurrency -1": "from 1 to 8192",
		"plan - --load 0":                            "--load",
		"plan - --set max-num-seqs=0":                "from 1 to",
		"plan - --set quantization=fp8":              "max-num-batched-tokens",
		"plan - --set replicas=1.5":                  "whole number from 1 to 1000",
		"plan - --set routing=random":                "round-robin, least-requests or prefix",
		"plan - --slo ttft.p42=1s":                   "p95 or p99",
		"plan - --slo team=a:ttft=1s":                "team",
		"replay -":                                   "--to",
		"replay - --to ftp://host":                   "--to",
		"replay - --to http://u:secret@host":         "without a password",
		"replay - --to 127.0.0.1:1":                  "can be sent again",
	} {
		if status, _, errs := command(t, records(30, 50), strings.Fields(args)...); status != 2 || !strings.Contains(errs, want) || strings.Contains(errs, "secret") {
			t.Errorf("%s: status %d: %s", args, status, errs)
		}
	}
}

func TestReplayReachesAProxyWithItsLabels(t *testing.T) {
	engine := simulatedEngine(t)
	engine.Start()
	p := start(t, map[string]any{"upstream.url": engine.URL, "labels": "team=X-Group"})
	const record = `{"v":1,"kind":"request","id":"a","time":"2026-01-01T00:00:00Z","endpoint":"chat","model":"old","stream":true,"outcome":"ok",` +
		`"labels":{"team":"rag"},"ttft_ms":9,"duration_ms":20,"tokens":{"prompt":33,"output":4}}`
	status, out, errs := command(t, record+"\n", "replay", "-", "--to", p.url+"/v1", "--label", "team=X-Group", "--as-model", "simulated")
	if expectIn(t, out, "Sent 1 of 1", "1 ok"); status != 0 {
		t.Errorf("status %d: %s", status, errs)
	}
	p.terminate()
	p.wait()
	if r := p.memory.Lines(nil).Requests; len(r) != 1 || r[0].Labels["team"] != "rag" || *r[0].Tokens.Prompt != 33 || *r[0].Tokens.Output != 4 {
		t.Errorf("%+v", r)
	}
}

func TestPredictSaysWhatItDoesNotKnowAndWhenRequestsFail(t *testing.T) {
	var status atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer upstream.Close()
	status.Store(http.StatusBadRequest)
	p := start(t, map[string]any{"upstream.url": upstream.URL})
	expectIn(t, get(t, p.adminURL+"/api/predict"), "prompt_tokens must be")
	for _, c := range []struct {
		status int32
		want   string
	}{{http.StatusBadRequest, `"failing":false`}, {http.StatusInternalServerError, `"failing":true`}} {
		status.Store(c.status)
		// A connection's second request is read only once its first has been counted.
		client := &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}}
		for range 2 {
			resp, err := client.Post(p.url+"/v1/completions", "application/json", strings.NewReader("{}"))
			check(t, err)
			resp.Body.Close()
		}
		client.CloseIdleConnections()
		reply := get(t, p.adminURL+"/api/predict?prompt_tokens=100&tokens=5")
		if expectIn(t, reply, c.want, `"ignored_parameters":["tokens"]`); strings.Contains(reply, "ttft_ms") {
			t.Errorf("a figure was invented: %s", reply)
		}
	}
}

func TestAFilterChoosesWhatIsDescribedAndNotWhatIsSimulated(t *testing.T) {
	file := recordsOf(t, "neighbour")
	_, all, _ := command(t, file, "plan", "-")
	status, rag, errs := command(t, file, "plan", "-", "--where", "team=rag")
	if first, _, _ := strings.Cut(all, "\n"); status != 0 || !strings.HasPrefix(rag, first) || strings.Contains(rag, "\nchat") {
		t.Errorf("status %d: %s%s", status, rag, errs)
	}
}
