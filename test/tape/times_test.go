package tape

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"ttftproxy/internal/model"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// timesOnly keeps of each record what a benchmark has that saves no token's time but the first and the last.
func timesOnly(t *testing.T, tape *Tape) *store.Selection {
	table := store.NewTable(store.Query{})
	for _, r := range play(t, tape, Options{}).Records {
		table.AddRequest(&record.Request{ID: r.ID, Time: r.Time, Stream: r.Stream, Outcome: r.Outcome, TTFT: r.TTFT, TPOT: r.TPOT, Duration: r.Duration, Tokens: r.Tokens})
	}
	return table.Finish().Select(store.Query{})
}

func TestCostsFromFirstAndLastTokensHaveIntervalsThatHold(t *testing.T) {
	for _, name := range []string{"busy", "chat", "incident", "mixed", "neighbour", "night-1", "night-3", "queue", "sparse"} {
		tape := named(t, name)
		c, err := plan.FitCosts(timesOnly(t, tape))
		if err != nil || c.OfSteps() {
			t.Fatalf("%s: %v", name, err)
		}
		decode, prefill := tape.TrueCosts()
		for truth, i := range map[float64]plan.Interval{decode: c.DecodeStep, prefill: c.PrefillPerToken} {
			t.Logf("%s: %.1f (%.1f to %.1f), truly %.1f", name, i.Value, *i.Low, *i.High, truth)
			if truth < *i.Low || truth > *i.High {
				t.Errorf("%s: %v (%v to %v), and truly %.1f", name, i.Value, *i.Low, *i.High, truth)
			}
		}
	}
}

// streams are of a benchmark: all with usage, of about one size, at some rate a second.
func streams(seed uint64, count int, rate float64) (calls []Call) {
	random, at := rand.New(rand.NewPCG(seed, 0)), 300.0
	for range count {
		calls = append(calls, Call{Ms: at, Stream: true, Usage: true, Prompt: 400 + random.IntN(1200), Output: 40 + random.IntN(80)})
		at += 1e3 * random.ExpFloat64() / rate
	}
	return calls
}

func TestAnOverloadedEnginesLimitIsFoundWithoutALedger(t *testing.T) {
	for flag, value := range map[string]int{plan.MaxSequences: 12, plan.KVTokens: 14_000} {
		server := UsualServer()
		if server.TokenBudget = 2048; flag == plan.KVTokens {
			server.KVTokens = value
		} else {
			server.MaxSequences = value
		}
		calls := streams(1, 200, 12)
		p := planOf(t, timesOnly(t, Simulate(flag, 1, server, calls)), plan.Question{Load: 0.4})
		within(t, flag, float64(p.Settings.Get(flag)), float64(value), 5)
		actual := planOf(t, table(t, Simulate(flag, 2, server, faster(calls, 0.4))), plan.Question{Load: 1}).Recorded
		within(t, flag+": the mean TTFT at another load", p.Predicted.TTFT.Mean, actual.TTFT.Mean, 15)
	}
}

func TestPromptsThatAlwaysShareTheirStepsGetTheirOwnTime(t *testing.T) {
	server := UsualServer()
	server.TokenBudget, server.Costs = 2048, model.Rates{Step: 10, PromptToken: 0.25}.Costs()
	var calls []Call
	for i := range 40 {
		calls = append(calls, Call{Ms: float64(300 + i/4*4000 + i%4), Stream: true, Usage: true, Prompt: 2056, Output: 60})
	}
	for _, r := range table(t, Simulate("in-step", 1, server, calls)).Rows[16:] { // the first are where it learns the price
		within(t, "its own prompt", float64(r.Causes.Own), 514, 15)
	}
}

func TestAnAnswerShowsHowFarItDependsOnLimitsThatWereNotReached(t *testing.T) {
	recording := table(t, Simulate("calm", 1, UsualServer(), streams(1, 100, 1)))
	p := planOf(t, recording, plan.Question{Load: 1, Concurrency: 600})
	if low, high := p.Span(plan.Alternative.MeanTPOT); len(p.Alternatives) != 3 || !(high > 1.5*low) || p.Alternatives[0].MaxSequences != 256 {
		t.Errorf("TPOT from %v to %v in %+v", low, high, p.Alternatives)
	}
	given := []plan.Setting{{Flag: plan.MaxSequences, Value: 256}, {Flag: plan.TokenBudget, Value: 2048}}
	if set := planOf(t, recording, plan.Question{Load: 1, Concurrency: 600, Set: given}); set.Alternatives != nil || *set.Predicted.TTFT != *p.Alternatives[0].TTFT {
		t.Errorf("%+v, and %+v", set.Predicted.TTFT, set.Alternatives)
	}
}

func TestOtherTrafficIsPlannedOnThisEnginesCosts(t *testing.T) {
	slower := UsualServer()
	slower.Costs = slower.Costs.Scaled(2, 3)
	calls := streams(2, 150, 3)
	traffic := table(t, Simulate("elsewhere", 2, slower, calls))
	p := planOf(t, table(t, Simulate("here", 1, UsualServer(), MixedLoad(7, 150, 3))), plan.Question{Load: 1, Traffic: traffic})
	actual := planOf(t, table(t, Simulate("there", 3, UsualServer(), calls)), plan.Question{Load: 1}).Recorded
	within(t, "the mean TTFT", p.Predicted.TTFT.Mean, actual.TTFT.Mean, 10)
	within(t, "the mean TPOT", p.Predicted.TPOT.Mean, actual.TPOT.Mean, 10)

	small := planOf(t, table(t, named(t, "chat")), plan.Question{Load: 1, Traffic: traffic, Set: []plan.Setting{{Flag: plan.KVTokens, Value: 1200}}})
	if !strings.Contains(strings.Join(small.Warnings, ""), "larger than the KV cache") || small.Traffic >= len(calls) || math.IsNaN(small.Predicted.TTFT.Mean) {
		t.Errorf("%d requests: %q", small.Traffic, small.Warnings)
	}
}
