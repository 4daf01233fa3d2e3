//go:build lab

package lab

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
)

func analyze(t *testing.T, result any, args ...string) {
	t.Helper()
	text, _ := exec.Command(binary, args...).Output()
	t.Logf("%s", text)
	out, _ := exec.Command(binary, append(args, "--format", "json")...).Output()
	check(t, json.Unmarshal(out, result))
}

// The two runs of the lab's README. They also reuse their request ids.
func TestTheSlowFirstBenchmarkIsPutDownToTheCache(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes about a minute")
	}
	const flags = "--random-input-len 335 --random-output-len 120 --num-prompts 10 --request-rate 2"
	p := startProxyWithSpans(t)
	bench(t, p.URL, flags)
	between := time.Now()
	bench(t, p.URL, flags)
	records, err := p.Records()
	check(t, err)
	ids := map[string]bool{}
	for _, r := range records {
		ids[r.ResponseID] = true
	}
	if checkJoins(t, records); len(records) != 22 || len(ids) > 12 {
		t.Errorf("%d records with %d ids, want two runs of 11 that share theirs", len(records), len(ids))
	}
	var r analysis.Report
	if analyze(t, &r, "report", p.RecordFile); len(r.Findings) == 0 || r.Findings[0].Cause != "cold_prefix_cache" {
		t.Errorf("findings: %+v", r.Findings)
	}
	before, after := split(t, p.RecordFile, between.Add(2*time.Second)) // past the first run's last poll
	var c analysis.Comparison
	if analyze(t, &c, "compare", before, after); c.Cause != "cache_hits" || c.Verdict != analysis.Improvement {
		t.Errorf("%s because %q", c.Verdict, c.Cause)
	}
}

// split makes two files of one.
func split(t *testing.T, file string, at time.Time) (before, after string) {
	text, err := os.ReadFile(file)
	check(t, err)
	parts := map[bool][]byte{}
	for line := range bytes.Lines(text) {
		var record struct{ Time time.Time }
		check(t, json.Unmarshal(line, &record))
		parts[record.Time.After(at)] = append(parts[record.Time.After(at)], line...)
	}
	check(t, errors.Join(os.WriteFile(file+".1", parts[false], 0o600), os.WriteFile(file+".2", parts[true], 0o600)))
	return file + ".1", file + ".2"
}
