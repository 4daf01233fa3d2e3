package tape

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name string, got []byte) {
	t.Helper()
	path := filepath.Join("testdata", "golden", name)
	if *update {
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s differs (%v). If this is right, run with -update:\n%s", path, err, got)
	}
}

func tableOf(t *testing.T, table *store.Table, results ...*Result) *store.Selection {
	t.Helper()
	for _, result := range results {
		if err := table.Read("tape", bytes.NewReader(result.File)); err != nil {
			t.Fatal(err)
		}
	}
	return table.Finish().Select(table.Scope)
}

func analyze(t *testing.T, name string, q store.Query) *analysis.Report {
	t.Helper()
	return analysis.Analyze(tableOf(t, store.NewTable(q), play(t, named(t, name), Options{})), analysis.Targets{})
}

func causesOf(r *analysis.Report) (causes []string) {
	for _, f := range r.Findings {
		causes = append(causes, f.Cause)
	}
	return causes
}

func TestEachTapeGetsItsDiagnosis(t *testing.T) {
	for name, want := range map[string][]string{
		"incident": {"prefill_stalls"}, "lora": {"adapter_load"}, "queue": {"queueing"}, "chat": nil, "sparse": nil, "stream-interval": nil,
		"changed-prefix": {"prefix_changed"}, "large-cache": nil, "warm-cache": {"prefill_stalls", "long_prompts"}, "small-cache": {"cache_evicted", "kv_pressure"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := analyze(t, name, store.Query{})
			if !slices.Equal(causesOf(r), want) || (want == nil && len(r.Incidents) > 0) {
				t.Errorf("findings %v, incidents %+v", causesOf(r), r.Incidents)
			}
			var text bytes.Buffer
			r.Groups = nil // they have their own test
			if err := (report.Report{Report: r}).WriteText(&text); err != nil {
				t.Fatal(err)
			}
			golden(t, name+".txt", text.Bytes())
		})
	}
}

// inOrder returns a tape's records by their start.
func inOrder(result *Result) []*record.Request {
	return slices.SortedFunc(maps.Values(result.Records), func(a, b *record.Request) int { return a.Time.Compare(b.Time) })
}

func TestABurstIsAnIncidentWithItsSenderEvenWhenFilteredOut(t *testing.T) {
	records := inOrder(play(t, named(t, "incident"), Options{}))
	began := records[slices.IndexFunc(records, func(r *record.Request) bool { return r.Labels["team"] == "rag" })].Time
	for name, q := range map[string]store.Query{
		"all":             {},
		"chat alone":      {Where: map[string]string{"team": "chat"}},
		"the burst alone": {Since: began, Until: began.Add(9 * time.Second)},
	} {
		r := analyze(t, "incident", q)
		if len(r.Findings) == 0 || r.Findings[0].Cause != "prefill_stalls" || r.Findings[0].CausedBy[0].Labels["team"] != "rag" {
			t.Errorf("%s: %+v", name, r.Findings)
		}
		if len(r.Incidents) != 1 || r.Incidents[0].From.Sub(began).Abs() > 2*time.Second || r.Incidents[0].CausedBy[0].Labels["team"] != "rag" {
			t.Errorf("%s: the burst began at %v; %+v", name, began, r.Incidents)
		}
	}
}

func TestAVictimIsExplainedInWords(t *testing.T) {
	result := play(t, named(t, "incident"), Options{})
	records := inOrder(result)
	id := records[slices.IndexFunc(records, func(r *record.Request) bool { return r.Labels["team"] == "chat" && r.TTFT != nil && *r.TTFT > 1000 })].ID
	table := store.NewTable(store.Query{})
	table.Keep = store.HasID(id[:8])
	selected := tableOf(t, table, result)
	e, err := analysis.Explain(selected, selected.Kept, id[:8])
	var text bytes.Buffer
	if err == nil {
		err = report.Explanation{Explanation: e}.WriteText(&text)
	}
	if err != nil {
		t.Fatal(err)
	}
	golden(t, "explain.txt", text.Bytes())
}

func TestATraceHasARowForEachEngineAndRequestAndItsSlicesNest(t *testing.T) {
	result, table := play(t, named(t, "two-engines"), Options{}), store.NewTable(store.Query{})
	table.KeepLedger = true
	var text bytes.Buffer
	if err := report.WriteTrace(&text, tableOf(t, table, result)); err != nil {
		t.Fatal(err)
	}
	var trace struct {
		TraceEvents []struct {
			Name, Ph, Cat     string
			Ts, Dur, Pid, Tid int
			Args              struct{ Name string }
		}
	}
	if err := json.Unmarshal(text.Bytes(), &trace); err != nil {
		t.Fatal(err)
	}
	engines, counts, open := 0, map[string]int{}, map[[2]int][]int{}
	for _, e := range trace.TraceEvents {
		if e.Name == "thread_name" && strings.HasPrefix(e.Args.Name, "engine ") {
			engines++
		}
		if e.Ph != "X" {
			continue
		}
		row := [2]int{e.Pid, e.Tid}
		ends := slices.DeleteFunc(open[row], func(end int) bool { return end <= e.Ts })
		if len(ends) > 0 && e.Ts+e.Dur > ends[len(ends)-1] {
			t.Fatalf("%+v overlaps a slice that ends at %d", e, ends[len(ends)-1])
		}
		open[row] = append(ends, e.Ts+e.Dur)
		counts[e.Cat]++
	}
	if engines != 2 || counts["request"] != len(result.Records) || counts["prompt"] < len(result.Records)*9/10 || counts["step"] < 1000 {
		t.Errorf("%d engines and %v for %d requests", engines, counts, len(result.Records))
	}
}

func TestAWindowThatEndsEarlyIsItsOwnPeriod(t *testing.T) {
	since := named(t, "incident").At(22_000)
	r := analyze(t, "incident", store.Query{Since: since, Until: since.Add(2 * time.Second)})
	if r.To.Sub(r.From) > 2*time.Second || r.TTFT.EngineMean != nil || !strings.Contains(strings.Join(r.Warnings, ""), "--until") {
		t.Errorf("%v, beside vLLM's mean of %v; %q", r.To.Sub(r.From), r.TTFT.EngineMean, r.Warnings)
	}
}

func TestOnlyTheLoadsThatHeldTheSelectedRequestsUpAreBlamed(t *testing.T) {
	r := analyze(t, "lora", store.Query{Until: named(t, "lora").At(7000)})
	if f := r.Findings[0]; f.Evidence["loads"] >= 4 || len(f.CausedBy) != int(f.Evidence["loads"]) || r.Explained.Share != 1 {
		t.Errorf("%+v, explained %+v", f, r.Explained)
	}
}
