//go:build lab

// Package llama tests the built proxy against a real llama-server, on a model that make_model.py writes. It needs
// llama-server on the PATH, and the Python beside it to have gguf.
package llama

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

var binary, serverURL string

func TestMain(m *testing.M) {
	status, err := runWithServer(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func runWithServer(m *testing.M) (int, error) {
	program, err := exec.LookPath("llama-server")
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "llama")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	model := filepath.Join(dir, "tiny.gguf")
	if out, err := exec.Command(filepath.Join(filepath.Dir(program), "python"), "make_model.py", model).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("make_model.py: %w\n%s", err, out)
	}
	if binary, err = rig.Build(dir); err != nil {
		return 0, err
	}
	address := rig.FreeAddress()
	host, port, _ := net.SplitHostPort(address)
	server, err := rig.Start(nil, program, "-m", model, "--alias", "tiny", "-t", "1", "-np", "4", "--threads-http", "64",
		"--metrics", "--offline", "--host", host, "--port", port)
	if err != nil {
		return 0, err
	}
	serverURL = "http://" + address
	if err := server.Ready(serverURL+"/health", time.Minute); err != nil {
		return 0, err
	}
	status := m.Run()
	return status, server.Stop()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startProxy(t *testing.T) *rig.Proxy {
	p, err := rig.StartProxy(binary, serverURL, filepath.Join(t.TempDir(), "records.jsonl"))
	check(t, err)
	t.Cleanup(func() { _ = p.Stop() })
	return p
}

func report(t *testing.T, p *rig.Proxy) (r analysis.Report, records []*record.Request) {
	records, err := p.Records()
	check(t, err)
	out, err := exec.Command(binary, "report", "--format", "json", p.RecordFile).Output()
	check(t, err)
	check(t, json.Unmarshal(out, &r))
	return r, records
}

func TestCheckKnowsIt(t *testing.T) {
	out, err := exec.Command(binary, "check", "--probe", "--upstream", serverURL).CombinedOutput()
	for _, want := range []string{"llama.cpp at http", `["tiny"]`, "metrics         on", "step clock      on", "body timings    on"} {
		if err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("%v; no %q in:\n%s", err, want, out)
		}
	}
}

func TestThePrefillIsTheRepliesOwn(t *testing.T) {
	type timings struct {
		Cached   int     `json:"cache_n"`
		Computed int     `json:"prompt_n"`
		Ms       float64 `json:"prompt_ms"`
	}
	p, random, told := startProxy(t), rand.New(rand.NewPCG(1, 0)), map[string]timings{}
	for _, progress := range []bool{false, true} {
		for path, prompt := range map[string]string{
			"/v1/chat/completions": `"messages":[{"role":"user","content":%q}]`, "/v1/completions": `"prompt":%q`, "/completion": `"prompt":%q`,
		} {
			body := fmt.Sprintf(`{"stream":true,"max_tokens":5,"return_progress":%t,`+prompt+"}", progress, replay.Words(random, 150))
			reply, err := http.Post(p.URL+path, "application/json", strings.NewReader(body))
			check(t, err)
			text, err := io.ReadAll(reply.Body)
			reply.Body.Close()
			check(t, err)
			var own timings
			_, last, _ := strings.Cut(string(text), `"timings":`)
			check(t, json.NewDecoder(strings.NewReader(last)).Decode(&own))
			told[reply.Header.Get("X-Timing-Id")] = own
		}
	}
	_, records := report(t, p)
	for _, r := range records {
		own, line := told[r.ID], new(strings.Builder)
		check(t, json.NewEncoder(line).Encode(r))
		if r.Outcome != record.OK || r.Phases == nil || r.Phases.Prefill == nil || r.Phases.Frontend != nil || math.Abs(*r.Phases.Prefill-own.Ms) > 0.001 ||
			*r.Phases.Queue > own.Ms || *r.Tokens.Prompt != own.Cached+own.Computed || *r.Tokens.Output != 5 {
			t.Errorf("it said %+v of %s", own, line)
		}
	}
	if len(records) != 6 {
		t.Errorf("%d records", len(records))
	}
}

func TestAnOverloadIsQueueing(t *testing.T) {
	for name, c := range map[string]struct {
		words int
		whole bool
	}{"short prompts": {20, false}, "longer prompts": {150, false}, "no streams": {20, true}} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t)
			check(t, replay.SendChats(t.Context(), 1, 24, 50, func(_ int, random *rand.Rand) replay.Chat {
				return replay.Chat{BaseURL: p.URL, Prompt: replay.Words(random, c.words), MaxTokens: 20 + random.IntN(20), Whole: c.whole}
			}))
			r, _ := report(t, p)
			blamesFrontend := slices.ContainsFunc(r.Findings, func(f analysis.Finding) bool { return f.Cause == "api_server" })
			if len(r.Findings) == 0 || r.Findings[0].Cause != "queueing" || blamesFrontend {
				t.Fatalf("%+v", r.Findings)
			}
			t.Log(r.Findings[0].Summary, r.Findings[0].Try)
		})
	}
}

// The ledger sees only the wire: llama.cpp's timings play no part in it. They are its check.
func TestTheFittedCostsAreNearItsOwn(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes about a minute")
	}
	p, random := startProxy(t), rand.New(rand.NewPCG(2, 0))
	send := func(words, tokens int) error {
		return replay.SendChat(t.Context(), http.DefaultClient, replay.Chat{BaseURL: p.URL, Prompt: replay.Words(rand.New(rand.NewPCG(uint64(words), 1)), words), MaxTokens: tokens})
	}
	// One stream shows the steps, and the other prompts come one at a time, so that each has its step to itself.
	watching := make(chan error, 1)
	go func() { watching <- send(5, 800) }()
	for len(watching) == 0 {
		check(t, send(20+random.IntN(200), 30))
	}
	check(t, <-watching)
	r, records := report(t, p)
	if r.Costs == nil {
		t.Fatalf("no costs: %+v", r.Missing)
	}
	var steps, ratios, prices []float64
	for _, record := range records {
		if *record.Tokens.Output == 30 && record.Causes != nil && record.Causes.OwnPrompt != nil {
			step := *record.Engine.Decode / 29
			ms := *record.Engine.Prefill - step // it counts the whole step, and the ledger what the prompt added
			steps, ratios = append(steps, step), append(ratios, *record.Causes.OwnPrompt/ms)
			prices = append(prices, 1e3*ms/float64(*record.Tokens.Prompt-*record.Tokens.Cached))
		}
	}
	for name, pair := range map[string][2]float64{
		"a plain step, ms":              {r.Costs.DecodeStep.Value, model.Median(steps)},
		"a prompt token, µs":            {r.Costs.PrefillPerToken.Value, model.Median(prices)},
		"own_prompt over it, in median": {model.Median(ratios), 1},
	} {
		t.Logf("%s: %.3f, and by its own account %.3f", name, pair[0], pair[1])
		if !(math.Abs(pair[0]/pair[1]-1) < 0.25) {
			t.Errorf("%s is out by over a quarter, in %d prompts", name, len(steps))
		}
	}
}
