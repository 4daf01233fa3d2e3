package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

// seed draws an engine with metrics.
const seed = 3

func TestEachFaultIsNamedWithItsSender(t *testing.T) {
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			if r, err := play(seed, f); err != nil || !r.metrics || r.verdict() != right || r.blamesSufferer() {
				t.Error(err, r)
			}
		})
	}
}

func TestASlowEnginesShortPromptsAreNobodysFault(t *testing.T) {
	const throttledAndStopped = 11412
	if r, err := play(throttledAndStopped, draw(throttledAndStopped)...); err != nil || len(r.findings) < 2 || r.blamesSufferer() {
		t.Error(err, r)
	}
}

func TestHealthyScenesHaveNoFinding(t *testing.T) {
	for _, r := range playAll(1, 10, func(uint64) []fault { return nil }) {
		if len(r.findings) > 0 {
			t.Error(r)
		}
	}
}

func selectAll(t *testing.T, recording *tape.Tape) *store.Selection {
	t.Helper()
	selection, err := recording.Select(store.Query{})
	if err != nil {
		t.Fatal(err)
	}
	return selection
}

func TestExplainAgreesWithTheFindings(t *testing.T) {
	for _, f := range faults {
		if !slices.Contains([]string{"kv-transfer", "holding-hop", "buffering-hop", "flood"}, f.name) {
			continue
		}
		s := newScene(seed)
		f.apply(s, f.name)
		recording := s.tape(f.name)
		played, err := recording.Play(tape.Options{})
		if err != nil {
			t.Fatal(err)
		}
		slowest := &record.Request{TTFT: new(0.0)}
		for _, r := range played.Records {
			if r.TTFT != nil && *r.TTFT > *slowest.TTFT {
				slowest = r
			}
		}
		lost := analysis.ExplainAll(selectAll(t, recording), []*record.Request{slowest})[0].Lost
		if lost[f.causes[0]] < *slowest.TTFT/2 {
			t.Errorf("%s: of %v ms, %v", f.name, *slowest.TTFT, lost)
		}
	}
}

func TestPromptsThatComeTogetherAreNotEachTakenForAll(t *testing.T) {
	server := tape.UsualServer()
	server.TokenBudget, server.Costs = 2048, model.Rates{Step: 12, PromptToken: 0.25}.Costs()
	var calls []tape.Call
	for i := range 32 {
		calls = append(calls, tape.Call{Ms: 300 + float64(i/8*7000+i%8), Prompt: 2056, Output: 128, Stream: true, Usage: true})
	}
	for _, trouble := range []tape.Trouble{{NoMetrics: true}, {Fresh: true}} {
		for _, f := range analysis.Diagnose(selectAll(t, trouble.Simulate("eight", 1, server, calls)), analysis.Targets{}).Findings {
			if own, claimed := f.Evidence["prefill_ms"]; (claimed && (own < 450 || own > 600)) || !strings.Contains("long_prompts prefill_stalls unexplained", f.Cause) {
				t.Errorf("%+v: %s: %s", trouble, f.Cause, f.Summary)
			}
		}
	}
}

func TestAnIncidentLastsAsLongAsTheSlownessAndShowsTheCallBeforeIt(t *testing.T) {
	const from, to = 15_000, 200_000
	for _, noMetrics := range []bool{false, true} {
		s := newScene(seed)
		s.calls, s.NoMetrics = nil, noMetrics
		s.send("chat", tape.Span{To: to}, 3, func(c *tape.Call) {
			if c.Ms > from {
				c.DeferMs = 4000
			}
		})
		recording := s.tape("lasting")
		at := slices.IndexFunc(recording.Events, func(e tape.Event) bool { return e.Ms > from })
		ms := recording.Events[at].Ms
		recording.Events = slices.Insert(recording.Events, at, tape.Event{Kind: "request", Ms: ms, N: 1e6, Path: "/sleep"},
			tape.Event{Kind: "head", Ms: ms, N: 1e6, Status: 200}, tape.Event{Kind: "end", Ms: ms, N: 1e6})
		r := analysis.Diagnose(selectAll(t, recording), analysis.Targets{})
		if len(r.Incidents) != 1 || r.Incidents[0].To.Sub(r.Incidents[0].From).Milliseconds() < to-from-2000 || r.Incidents[0].Cause != "unexplained" {
			t.Fatalf("%+v", r.Incidents)
		}
		if events := r.Incidents[0].Events; !noMetrics && (len(events) != 1 || events[0].Call != "sleep" || len(r.Findings[0].Events) != 1) {
			t.Errorf("%+v, and %+v", events, r.Findings[0].Events)
		}
	}
}

func TestTheLedgerGivesStepsToUrgentPromptsFirst(t *testing.T) {
	s := newScene(seed)
	s.server.TokenBudget = 2048
	for at := 5000.0; at < 50_000; at += 8000 {
		for i, priority := range []int{0, 0, 0, -1, -1} {
			s.sendAt(fmt.Sprint("priority", priority), at+40*float64(i), func(c *tape.Call) {
				c.Prompt, c.Stream, c.Priority, c.Options = 6000, priority == 0, priority, fmt.Sprintf(`,"priority":%d`, priority)
			})
		}
	}
	recording := s.tape("urgent")
	played, err := recording.Play(tape.Options{})
	if err != nil {
		t.Fatal(err)
	}
	// The prompts are of one size, so the longest of a stream's waits is often a tie.
	if score := recording.ScoreSchedule(recording.Truths(), played.Records, nil); !score.Prompts.AtLeast(90) || !score.Culprit.AtLeast(70) {
		t.Errorf("prompts %v, culprits %v", score.Prompts, score.Culprit)
	}
}

func TestWhatLooksLikeAnotherCauseIsNotTakenForIt(t *testing.T) {
	bursts := func(s *scene, team string, count int, offset float64, change func(*tape.Call)) {
		for i := range 4 * count {
			s.sendAt(team, 5000+offset+float64(i/count*14_000+i%count), change)
		}
	}
	withSchema := func(c *tape.Call) { c.Options = `,"response_format":{"type":"json_schema"}` }
	for name, c := range map[string]struct {
		change      func(*scene)
		first, team string
	}{
		"short replies behind long prompts": {func(s *scene) {
			for i := range s.calls {
				s.calls[i].Output = s.count(15, 30)
			}
			s.send("rag", always, 0.4, func(c *tape.Call) { c.Prompt = 15_000 })
		}, "prefill_stalls", "rag"},
		"a burst of schemas": {func(s *scene) {
			s.server.MaxSequences = 16
			bursts(s, "tools", 64, 0, withSchema)
		}, "queueing", "tools"},
		"schemas behind a burst": {func(s *scene) {
			s.server.MaxSequences = 16
			bursts(s, "batch", 100, 0, func(c *tape.Call) { c.Stream = false })
			bursts(s, "tools", 2, 200, withSchema)
		}, "queueing", "batch"},
		"a flood that does not stream": {func(s *scene) {
			s.server.MaxSequences, s.calls = 16, s.calls[:20]
			s.send("batch", tape.Span{From: 12_000, To: 40_000}, 30, func(c *tape.Call) { c.Stream = false })
		}, "queueing", "batch"},
		"long contexts": {func(s *scene) {
			s.server.Costs = model.Rates{Step: 10, ContextToken: 2.5e-4, PromptToken: 0.02}.Costs()
			for i := range 4 {
				s.sendAt("reader", 20_000+float64(i)*100, func(c *tape.Call) {
					c.Shared, c.Prompt, c.Output = []model.Block{{Key: 7, Length: 20_000}}, 20_050, 1000
				})
			}
		}, "unexplained", ""},
	} {
		s := newScene(seed)
		s.calls, s.server.Costs = nil, model.Rates{Step: 12, Sequence: 0.04, PromptToken: 0.1}.Costs()
		s.send("chat", always, 3, func(*tape.Call) {})
		c.change(s)
		r := result{findings: analysis.Diagnose(selectAll(t, s.tape(name)), analysis.Targets{}).Findings, faults: []fault{{c.team, []string{c.first}, c.team != "", nil}}}
		if r.verdict() != right || r.blamesSufferer() {
			t.Errorf("%s: %v", name, r)
		}
	}
}
