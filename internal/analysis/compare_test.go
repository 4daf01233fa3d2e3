package analysis

import (
	"math/rand/v2"
	"strings"
	"testing"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		n                              int
		change                         func(i int, m *made)
		verdict, phase, cause, warning string
	}{
		"the same":                           {2000, nil, NoChange, "step_wait", "", ""},
		"17% slower":                         {200, func(_ int, m *made) { m.phases["prefill"] += 9.5 }, Regression, "prefill", "", ""},
		"3% slower":                          {4000, func(_ int, m *made) { m.phases["frontend"] += 1.7 }, NoChange, "frontend", "", ""},
		"slower decoding":                    {200, func(_ int, m *made) { m.tpot *= 1.17 }, Regression, "decode", "", ""},
		"more cache hits":                    {10, func(_ int, m *made) { m.cached, m.phases["prefill"] = 16, 1 }, Improvement, "prefill", "cache_hits", "too few"},
		"longer prompts":                     {200, func(_ int, m *made) { long(m, 0) }, Regression, "prefill", "prompt_length", "prompt length"},
		"quicker to start, slower to decode": {200, func(_ int, m *made) { m.phases["prefill"], m.tpot = 20, 40 }, Regression, "decode", "", ""},
		"a handful":                          {5, func(_ int, m *made) { m.phases["queue"] = 100 }, Inconclusive, "queue", "", "too few"},
		"failing fast": {200, func(i int, m *made) {
			if m.phases["prefill"] = 1; i%2 == 0 {
				m.outcome = record.StreamError
			}
		}, Regression, "prefill", "", "failures"},
		"spans went off": {200, func(_ int, m *made) {
			m.phases = map[string]float64{"frontend": 20, "step_wait": m.phases["step_wait"], "engine": 36}
		}, Regression, "frontend", "", ""},
	} {
		got := Compare(run(1, c.n, nil), run(2, c.n, c.change), 5)
		warnings := strings.Join(got.Warnings, "\n")
		if got.Verdict != c.verdict || got.Phase != c.phase || got.Cause != c.cause || !strings.Contains(warnings, c.warning) || (c.warning == "") != (warnings == "") {
			t.Errorf("%s: %s in %s because %q; %s\n%s", name, got.Verdict, got.Phase, got.Cause, got.Explanation, warnings)
		}
	}
}

func TestAGateDoesNotPassWhatItCannotSee(t *testing.T) {
	for name, change := range map[string]func(i int, r *record.Request){
		"failures that name no model": func(i int, r *record.Request) {
			if i%2 == 0 {
				*r = record.Request{ID: r.ID, Time: r.Time, Outcome: record.Unreachable}
			}
		},
		"no streams": func(_ int, r *record.Request) { unstream(r) },
	} {
		after := store.NewTable(store.Query{Where: map[string]string{"model": "m"}})
		for i, random := 0, rand.New(rand.NewPCG(2, 0)); i < 2000; i++ {
			r := healthy(random).record(i)
			change(i, r)
			after.AddRequest(r)
		}
		if c := Compare(run(1, 2000, nil), after.Finish().Select(after.Scope), 5); c.Verdict != Inconclusive && c.Verdict != Regression {
			t.Errorf("%s: %s", name, c.Verdict)
		}
	}
}

// queued makes each request wait for those before it, in a queue that is busy that share of the time.
func queued(seed uint64, busy float64) func(int, *made) {
	random, wait := rand.New(rand.NewPCG(seed, 2)), 0.0
	return func(_ int, m *made) {
		wait = max(0, wait+100*busy*random.ExpFloat64()-100*random.ExpFloat64())
		m.phases["queue"], m.tpot = wait, m.tpot+wait/100
	}
}

func TestRunsThatDoNotDifferAreSeldomCalledARegression(t *testing.T) {
	const pairs = 400
	for _, busy := range []float64{0, 0.5, 0.8} {
		called := 0
		for seed := range uint64(pairs) {
			if Compare(run(seed, 200, queued(seed, busy)), run(seed+pairs, 200, queued(seed+pairs, busy)), 5).Verdict == Regression {
				called++
			}
		}
		if t.Logf("busy %v: %d of %d", busy, called, pairs); 20*called > pairs {
			t.Error("that is above 5%")
		}
	}
}
