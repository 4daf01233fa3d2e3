package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"ttftproxy/internal/record"
)

const (
	releasesConfig = "testdata/config.yaml"
	releasesFile   = "testdata/format-1.jsonl"
)

// run runs a command to its end, checks its exit code, and returns its standard output.
func (s *survey) run(wantExit int, args ...string) []byte {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, s.program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if exit := cmd.ProcessState.ExitCode(); exit != wantExit {
		s.t.Fatalf("%q exited with %d, want %d: %v\n%s%s", args, exit, wantExit, err, out, &stderr)
	}
	return out
}

func flags(s *survey) {
	listed := regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
	for _, command := range []string{"", "check", "compare", "demo", "explain", "plan", "replay", "report"} {
		help := s.run(0, strings.Fields(command+" --help")...)
		for _, match := range listed.FindAllStringSubmatch(string(help), -1) {
			for _, name := range strings.Fields(match[1] + " " + match[2]) {
				s.note("flag %s %s", strings.TrimSpace("ttftproxy "+command), name)
			}
		}
	}
}

// exitCodes has those that no other scenario meets.
func exitCodes(s *survey) {
	s.run(0, "--version")
	s.run(2, "--no-such-flag")
	s.run(2, "report", filepath.Join(s.t.TempDir(), "absent.jsonl"))
	s.run(2, "compare", releasesFile)

	vllm := startUpstream(s.t)
	checkWith := func(config string) []string {
		return []string{"check", "--config", config, "--upstream", vllm.URL, "--admin-listen="}
	}
	s.run(0, checkWith(releasesConfig)...)
	s.run(0, checkWith("testdata/config-2.yaml")...)
	// Accepting the release's file shows that its keys are known only as long as other keys are refused.
	s.run(2, checkWith(s.writeFile([]byte("no_such_key: 1\n")))...)
}

// releasesRecords checks figures to which every line of the release's file adds.
func releasesRecords(s *survey) {
	report := s.run(0, "report", releasesFile, "--format", "json", "--slo", "ttft=1s,tpot=50ms,e2e=5s")
	s.noteJSON("report", report)
	checkHolds(s.t, "report", decode(s.t, string(report)), decode(s.t, `{
		"requests": 14, "outcomes": {"ok": 12, "client_gone": 1, "http_error": 1}, "models": ["lab", "simulated"],
		"ttft_ms": {"count": 12, "mean": 118.985, "engine_mean": 42.753}, "itl_ms": {"count": 2042, "engine_mean": 37.041}}`))

	comparison := s.run(0, "compare", releasesFile, releasesFile, "--format", "json")
	s.noteJSON("compare", comparison)
	const side = `{"requests": 14, "failed_share": 0.143, "output_tokens": 158.615, "cache_hit_rate": 0.236}`
	checkHolds(s.t, "compare", decode(s.t, string(comparison)), decode(s.t, `{"before": `+side+`, "after": `+side+`}`))

	if both := string(report) + string(comparison); strings.Contains(both, "skipped") {
		s.t.Errorf("some lines were skipped: %s", both)
	}
}

// analyses provokes the fields and verdicts that the release's file does not.
func analyses(s *survey) {
	fast, slow := s.writeRun(100), s.writeRun(2000)
	s.noteJSON("report", s.run(0, "report", everyField, "--format", "json"))
	s.noteJSON("report", s.run(0, "report", slow, slow, "--format", "json")) // warns that the records are there twice
	for _, format := range []string{"text", "html"} {
		s.run(0, "report", fast, "--format", format, "--model", "m", "--since", "2026-01-01T00:00:00Z")
		s.run(0, "compare", fast, fast, "--format", format, "--model", "m", "--since", "2026-01-01T00:00:00Z", "--threshold", "10%")
	}
	fewRequests := s.run(3, "compare", fast, slow, "--format", "json", "--since", "2026-06-01T00:03:15Z")
	s.noteJSON("compare", fewRequests)
	checkHolds(s.t, "compare", decode(s.t, string(fewRequests)), map[string]any{"verdict": "inconclusive"})
	for _, c := range []struct {
		before, after, verdict string
		exit                   int
	}{{fast, slow, "regression", 1}, {slow, fast, "improvement", 0}, {fast, fast, "no_change", 0}} {
		comparison := s.run(c.exit, "compare", c.before, c.after, "--format", "json")
		s.noteJSON("compare", comparison)
		checkHolds(s.t, "compare", decode(s.t, string(comparison)), map[string]any{"verdict": c.verdict})
	}
}

// writeRun writes a file of 200 requests whose prefill takes a millisecond for every five tokens of prompt.
func (s *survey) writeRun(promptTokens int) string {
	var text bytes.Buffer
	for i := range 200 {
		prefill := float64(promptTokens)/5 + float64(i%7)/10
		check(s.t, json.NewEncoder(&text).Encode(record.Request{
			V: 1, Kind: "request", ID: fmt.Sprintf("%032x", i), Time: time.Date(2026, 6, 1, 0, 0, i, 0, time.UTC),
			Endpoint: "chat", Model: "m", Stream: true, Status: 200, Outcome: record.OK, InFlight: 1,
			TTFT: new(5 + prefill), Duration: new(5 + prefill), Phases: &record.Phases{Frontend: new(5.0), Engine: &prefill},
			Tokens: &record.Tokens{Prompt: &promptTokens, Output: new(1), Source: "usage"},
		}))
	}
	return s.writeFile(text.Bytes())
}

func (s *survey) writeFile(text []byte) string {
	file := filepath.Join(s.t.TempDir(), "input")
	check(s.t, os.WriteFile(file, text, 0o600))
	return file
}
