package tape

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/model"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

func table(t testing.TB, tape *Tape) *store.Selection {
	t.Helper()
	table, err := tape.Select(store.Query{})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func planOf(t testing.TB, table *store.Selection, q plan.Question) *plan.Plan {
	t.Helper()
	p, err := plan.Make(table, q)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func within(t *testing.T, what string, got, want, percent float64) {
	t.Helper()
	if !(math.Abs(got/want-1) <= percent/100) {
		t.Errorf("%s is %.4g, want %.4g within %v%%", what, got, want, percent)
	}
}

func TestEveryTapesCostsAndSettingsAreFound(t *testing.T) {
	eachTape(t, func(t *testing.T, tape *Tape) {
		p := planOf(t, table(t, tape), plan.Question{Load: 1})
		// The truth leaves out the time between two steps, which is much of those of these two tapes.
		decode, prefill := tape.TrueCosts()
		within(t, "the decode step", p.Costs.DecodeStep.Value, decode, map[bool]float64{false: 3, true: 6}[tape.Name == "speculative"])
		within(t, "prefill", p.Costs.PrefillPerToken.Value, prefill, map[bool]float64{false: 7, true: 25}[tape.Name == "fast"])

		if declined := p.Declined != ""; declined != (tape.Name == "lora") || declined != (p.Predicted == nil) {
			t.Errorf("errors of %+v, and %q", p.Error, p.Declined)
		}
		want := map[string]int{plan.TokenBudget: 4096, plan.LongPrefill: 0, plan.Async: 1, plan.Engines: 1, plan.KVTokens: 131072, plan.MaxSequences: -1}
		if slices.Contains(cachedTapes, tape.Name) { // vLLM 0.10.2's defaults
			want[plan.TokenBudget], want[plan.Async] = 2048, 0
			want[plan.KVTokens] = cmp.Or(map[string]int{"small-cache": 17_600, "large-cache": 70_400}[tape.Name], 131072)
		}
		for name, flag := range map[string]plan.Setting{
			"speculative": {Flag: plan.Async}, "two-engines": {Flag: plan.Engines, Value: 2}, "queue": {Flag: plan.MaxSequences, Value: 8},
		} {
			if name == tape.Name {
				want[flag.Flag] = flag.Value
				within(t, flag.Flag, float64(1+p.Settings.Get(flag.Flag)), float64(1+flag.Value), 0)
			}
		}
		for _, s := range p.Settings {
			if s.Source != "assumed" && s.Value != want[s.Flag] {
				t.Errorf("%+v, want %d", s, want[s.Flag])
			}
		}
	})
}

func TestCostsTellASlowerBuildFromOtherTraffic(t *testing.T) {
	first := table(t, named(t, "night-1"))
	if c := analysis.CompareCosts(first, table(t, named(t, "night-2")), 5); c.Verdict != analysis.NoChange {
		t.Errorf("%s: %s", c.Verdict, c.Explanation)
	}
	if c := analysis.CompareCosts(first, table(t, named(t, "night-3")), 5); c.Verdict != analysis.Regression || c.Phase != "prefill" {
		t.Errorf("%s in %s: %s", c.Verdict, c.Phase, c.Explanation)
	}
	slower := UsualServer()
	slower.Costs = slower.Costs.Scaled(1.1, 1)
	before, after := Simulate("a", 1, UsualServer(), MixedLoad(1, 100, 2)), Simulate("b", 2, slower, MixedLoad(2, 100, 6))
	if c := analysis.CompareCosts(table(t, before), table(t, after), 5); c.Verdict != analysis.Regression || c.Phase != "decode" {
		t.Errorf("%s in %s: %s", c.Verdict, c.Phase, c.Explanation)
	}
}

// faster returns a load that many times as fast.
func faster(calls []Call, times float64) (scaled []Call) {
	for _, c := range calls {
		c.Ms = calls[0].Ms + (c.Ms-calls[0].Ms)/times
		scaled = append(scaled, c)
	}
	return scaled
}

func TestAPlanForeseesASimulatedEngine(t *testing.T) {
	for name, change := range map[string]func(*model.Server){
		"as the tapes":    func(*model.Server) {},
		"a small budget":  func(s *model.Server) { s.TokenBudget, s.Async = 1024, false },
		"a threshold":     func(s *model.Server) { s.LongPrefill = 512 },
		"a quick prefill": func(s *model.Server) { s.Costs = s.Costs.Scaled(0.5, 0.25) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, calls := UsualServer(), MixedLoad(7, 150, 3)
			change(&server)
			tape := Simulate(name, 1, server, calls)
			if s := scoreOf(t, tape); !s.Prompts.AtLeast(90) || !s.Placed.AtLeast(90) {
				t.Errorf("the ledger: prompt work %v, placed %v", s.Prompts, s.Placed)
			}
			p := planOf(t, table(t, tape), plan.Question{Load: 2, Set: []plan.Setting{{Flag: plan.MaxSequences, Value: 24}}})
			if p.Settings.Get(plan.LongPrefill) != server.LongPrefill || (server.LongPrefill == 0 && p.Settings.Get(plan.TokenBudget) != server.TokenBudget) {
				t.Errorf("%+v", p.Settings)
			}
			server.MaxSequences = 24
			actual := planOf(t, table(t, Simulate(name, 2, server, faster(calls, 2))), plan.Question{Load: 1}).Recorded
			within(t, "the mean TTFT", p.Predicted.TTFT.Mean, actual.TTFT.Mean, 15)
			within(t, "the mean TPOT", p.Predicted.TPOT.Mean, actual.TPOT.Mean, 10)
		})
	}
}

func TestTheHighestLoadMeetsItsTargetsAndTheNextDoesNot(t *testing.T) {
	chat := table(t, named(t, "chat"))
	for text, want := range map[string]string{"ttft.p99=500ms": "some", "team=chat:tpot.mean=1ms": "none", "e2e.p50=1h": "some"} {
		targets, _ := plan.ParseTargets(text)
		c := planOf(t, chat, plan.Question{Load: 1, Targets: targets}).Capacity
		if got := map[float64]string{0: "none"}[c.MaxLoad]; got != strings.TrimPrefix(want, "some") || c.Range.Low > c.MaxLoad || c.Range.High < c.MaxLoad {
			t.Errorf("%s: %+v", text, c)
		}
		for _, row := range c.Loads {
			if row.Meets != (row.Load <= c.MaxLoad) {
				t.Errorf("%s: %+v, though the highest load is %v", text, row, c.MaxLoad)
			}
		}
	}
}

func TestAdviceHasAValueThatHelpsAndIsNotGivenTwice(t *testing.T) {
	server, calls := UsualServer(), MixedLoad(3, 200, 4)
	before := table(t, Simulate("a", 1, server, calls))
	advice := analysis.Analyze(before, analysis.Targets{}).Findings[0].Advice
	if advice == nil || advice.Gain == nil || advice.Gain.Of != "team chat" || advice.Price.Of != "team rag" || advice.Price.After < advice.Price.Before {
		t.Fatalf("%+v", advice)
	}
	server.LongPrefill = advice.Value
	after := table(t, Simulate("b", 2, server, calls))
	r := analysis.Analyze(after, analysis.Targets{})
	within(t, "chat's p99", advice.Gain.After, r.Groups["team"][0].TTFT.P99, 25)
	for _, f := range r.Findings {
		if strings.Contains(f.Try, "threshold") && (f.Advice == nil || f.Advice.Value >= advice.Value) {
			t.Errorf("with the threshold at %d: %s", advice.Value, f.Try)
		}
	}
	// A prompt's size may be estimated too differently in the two runs for a pair.
	if c := analysis.Compare(before, after, 5); c.Pairs < 195 || !strings.Contains(c.Explanation, "team chat, chat, TTFT p99 went from") {
		t.Errorf("%d pairs, %s: %s", c.Pairs, c.Verdict, c.Explanation)
	}
}

func TestPredictionsFollowABurstAndItsEnd(t *testing.T) {
	for _, name := range []string{"incident", "neighbour", "sparse"} {
		s, err := named(t, name).ScorePredictions()
		if err != nil || !s.Given.AtLeast(95) || !(Median(s.Errors) <= 0.2) || !s.Covered.AtLeast(80) || (name != "sparse" && s.Covered.AtLeast(98)) {
			t.Errorf("%s: %v; given %v, a median error of %.2f, covered %v", name, err, s.Given, Median(s.Errors), s.Covered)
		}
	}
	tape := named(t, "incident")
	var end, worst float64
	for _, truth := range tape.Truths() {
		if truth.Computed > 2000 {
			end = max(end, truth.FirstToken)
		}
	}
	var soonAfter *timing.Expected
	play(t, tape, Options{Before: func(e *Event, now time.Time, meter *timing.Meter) {
		if p := meter.Predict(now, 100).TTFT; p != nil && e.Ms < end {
			worst = max(worst, p.P50)
		} else if e.Ms > end+500 && soonAfter == nil {
			soonAfter = p
		}
	}})
	if worst < 2000 || soonAfter.P50 > 120 || soonAfter.P90 > 250 {
		t.Errorf("at worst %v ms, and %+v half a second after the burst", worst, soonAfter)
	}
}

// BenchmarkPlanAnHour reads a file of 20 requests a second, and finds the highest load.
func BenchmarkPlanAnHour(b *testing.B) {
	server := UsualServer()
	server.Costs = server.Costs.Scaled(0.6, 0.25)
	result, err := Simulate("hour", 1, server, MixedLoad(1, 72_000, 20)).Play(Options{})
	if err != nil {
		b.Fatal(err)
	}
	targets, _ := plan.ParseTargets("ttft.p99=1s")
	for b.Loop() {
		table := store.NewTable(store.Query{})
		if err := table.Read("hour", bytes.NewReader(result.File)); err != nil {
			b.Fatal(err)
		}
		p := planOf(b, table.Finish().Select(table.Scope), plan.Question{Load: 2, Targets: targets})
		b.ReportMetric(p.Error.TTFT, "%-error")
		b.ReportMetric(p.MaxLoad, "max-load")
	}
}

// BenchmarkPredict asks at the end of a tape, through the handler.
func BenchmarkPredict(b *testing.B) {
	tape, err := Named("incident")
	if err != nil {
		b.Fatal(err)
	}
	result, err := tape.Play(Options{})
	if err != nil {
		b.Fatal(err)
	}
	handler := result.Admin
	for i := 0; b.Loop(); i++ {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, fmt.Sprint("/api/predict?prompt_tokens=", i%4000), nil))
	}
}

func TestOneImpossibleRecordChangesNoCostAndStallsNoPlan(t *testing.T) {
	odd := table(t, named(t, "neighbour"))
	odd.All[40].Output, odd.All[60].Prompt = 2e9, 1e6
	if p := planOf(t, odd, plan.Question{Load: 1}); !strings.Contains(strings.Join(p.Warnings, ""), "left out") {
		t.Errorf("%q", p.Warnings)
	}
	if c := analysis.CompareCosts(odd, table(t, named(t, "neighbour")), 5); c.Verdict != analysis.NoChange {
		t.Errorf("%s: %s", c.Verdict, c.Explanation)
	}
}
