package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
)

func TestEveryOutcomeHasItsWords(t *testing.T) {
	terms, _ := web.ReadFile("web/terms.js")
	outcomes := []string{"ok", "http_error", "stream_error", "truncated", "client_gone", "unreachable", "timeout", "refused", "shutdown", "unread"}
	for _, code := range outcomes {
		if !strings.Contains(string(terms), "\n  "+code+": [") {
			t.Errorf("terms.js lacks %s", code)
		}
	}
}

func TestStraySlowRequestsThatWereKeptAreNoIncident(t *testing.T) {
	f := newFixture(1000)
	for n := range 2000 {
		f.serve(map[bool]float64{true: 900, false: 10}[n < 1000 && n%10 == 0], record.OK)
	}
	o := ask[overview](t, f, "/api/overview", 200)
	if r := o.Report; len(r.Incidents) > 0 || r.Requests != 2000 || r.TTFT.Mean != 54.5 || *o.Cut != (cut{Requests: 1000, Slow: 100}) {
		t.Errorf("%d incidents in %d requests with %+v; cut %+v", len(r.Incidents), r.Requests, r.TTFT, o.Cut)
	}
	if share := o.Report.Findings[0].TTFTShare; share != 0.807 { // 100 × 880 ms of 109 s
		t.Errorf("the API server took %v of all TTFT", share)
	}
}

func TestWhatIsNoLongerHeldStillCounts(t *testing.T) {
	f := newFixture(50)
	for n := range 290 {
		f.serve(map[bool]float64{true: 2000, false: 20}[n >= 20 && n < 170], map[bool]record.Outcome{true: record.HTTPError, false: record.OK}[n >= 200 && n < 230])
	}
	now, r := ask[status](t, f, "/api/now", 200), ask[overview](t, f, "/api/overview?window=1m", 200).Report
	failures := slices.IndexFunc(r.Findings, func(f analysis.Finding) bool {
		return f.Summary == "30 of 290 requests failed: 30 got an error status."
	})
	if now.TTFT.P50 < 1950 || failures < 0 || len(r.Incidents) != 1 {
		t.Errorf("now %+v; findings %+v; incidents %+v", now.TTFT, r.Findings, r.Incidents)
	}
}

func TestWhatIsWrongNow(t *testing.T) {
	waiting := func(f *fixture, ms float64, chunk *float64) {
		f.now = f.now.Add(time.Duration(ms * 1e6))
		for _, id := range []string{"a", "b"} {
			f.running = append(f.running, &record.Request{ID: id, Time: f.now.Add(-time.Duration(ms * 1e6)), Stream: true, Status: 200, Duration: &ms, FirstChunk: chunk})
		}
	}
	for name, c := range map[string]struct {
		happen func(*fixture)
		want   string
	}{
		"nothing":                  {func(*fixture) {}, "[]"},
		"a short wait":             {func(f *fixture) { waiting(f, 2000, nil) }, "[]"},
		"a silence":                {func(f *fixture) { waiting(f, 4000, nil) }, "[silence true]"},
		"a long one":               {func(f *fixture) { waiting(f, 11_000, nil) }, "[stuck true]"},
		"one after the role chunk": {func(f *fixture) { waiting(f, 11_000, new(5.0)) }, "[stuck true]"},
		"hidden reasoning":         {func(f *fixture) { waiting(f, 4000, new(5.0)); f.engine.Tokens = new(9.0) }, "[]"},
		"a hang without streams": {func(f *fixture) {
			waiting(f, 4000, nil)
			f.running[0].Stream, f.running[1].Stream, f.engine.Tokens = false, false, new(0.0)
		}, "[silence true]"},
		"a hang whose clients give up": {func(f *fixture) {
			for id := range 20 {
				f.now = f.now.Add(250 * time.Millisecond)
				f.memory.Ended(&record.Request{ID: fmt.Sprint(id), Time: f.now.Add(-900 * time.Millisecond), Duration: new(900.0), Stream: true, Outcome: record.ClientGone})
			}
		}, "[silence true]"},
		"no metrics, but tokens":   {func(f *fixture) { f.engine.State = EngineDown }, "[no_metrics false]"},
		"no metrics and no tokens": {func(f *fixture) { f.engine.State, f.now = EngineDown, f.now.Add(4*time.Second) }, "[engine_down true]"},
		"two failures in a row":    {func(f *fixture) { f.serve(5, record.Truncated); f.serve(5, record.Timeout) }, "[]"},
		"three, around one that left": {func(f *fixture) {
			for _, outcome := range []record.Outcome{record.Truncated, record.ClientGone, record.Timeout, record.Timeout} {
				f.serve(5, outcome)
			}
		}, "[errors true]"},
	} {
		f := newFixture(1000)
		for range 250 {
			f.serve(10, record.OK)
		}
		c.happen(f)
		var got []any
		for _, p := range ask[status](t, f, "/api/now", 200).Problems {
			got = append(got, p.Cause, p.Severe)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
	}
}

func TestALongTimelineMergesStepsAndLosesNoTime(t *testing.T) {
	f := newFixture(10)
	f.serve(10, record.OK)
	f.memory.Ledger(&record.Ledger{
		Time: f.now.Add(-time.Second), Kinds: "ssss", Steps: []float64{30, 40, 500, 20}, Sequences: []int{1, 2, 3, 3},
		Prompts: []record.StepPart{{Step: 0, ID: "x", Ms: 5}, {Step: 1, ID: "y", Ms: 15}, {Step: 2, ID: fmt.Sprintf("%032x", 1), Ms: 480}},
	})
	for window, want := range map[string]string{"10s": "ssss [30 40 500 20] 3 x", "15m": "mss [70 500 20] 2 y"} {
		got := ask[timeline](t, f, "/api/timeline?window="+window, 200)
		r := got.Runs[0]
		if text := fmt.Sprint(r.Kinds, " ", r.Steps, " ", len(r.Prompts), " ", r.Prompts[0].ID); text != want || got.Senders[r.Prompts[len(r.Prompts)-1].Sender]["model"] != "m" {
			t.Errorf("%s: %s, want %s; %+v", window, text, want, got)
		}
	}
}

func TestAWrongQuestionIsAnsweredWithItsCause(t *testing.T) {
	f := newFixture(10)
	f.serve(10, record.OK)
	type refusal struct{ Error struct{ Message string } }
	for target, want := range map[string]string{
		"/api/list?sort=best": "sort must be", "/api/list?offset=-1": "offset must be", "/api/timeline?window=2h": "an hour at most",
		"/api/explain": "id must be", "/api/overview?since=2100-01-01T00:00:00Z": "must be later than since",
	} {
		if got := ask[refusal](t, f, target, 400).Error.Message; !strings.Contains(got, want) {
			t.Errorf("%s: %s", target, got)
		}
	}
	ask[refusal](t, f, "/api/explain?id=nobody", 404)
	if l := ask[listed](t, f, "/api/list?offset=99999999999", 200); l.Total != 1 || len(l.Requests) != 0 {
		t.Errorf("%+v", l)
	}
}

func TestARequestThatHangsStaysInAWindowThatEndsNow(t *testing.T) {
	f := newFixture(10)
	f.open()
	f.now = f.now.Add(2 * time.Minute)
	stretch := "since=" + f.now.Add(-time.Minute).UTC().Format(time.RFC3339)
	for query, want := range map[string]int{"window=1m": 1, stretch: 0} {
		if r, l := ask[overview](t, f, "/api/overview?"+query, 200).Report, ask[listed](t, f, "/api/list?"+query, 200); r.Running != want || l.Total != want {
			t.Errorf("%s: %d running, and %d listed", query, r.Running, l.Total)
		}
	}
}
