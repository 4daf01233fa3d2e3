package analysis

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// arriving makes a run whose arrivals, and whatever change draws, come from load. Its noise comes from seed.
func arriving(load, seed uint64, n int, change func(i int, draw float64, r *record.Request)) *store.Selection {
	table, draws, noise, at := store.NewTable(store.Query{}), rand.New(rand.NewPCG(load, 1)), rand.New(rand.NewPCG(seed, 0)), epoch
	for i := range n {
		r := healthy(noise).record(i)
		at = at.Add(time.Duration(draws.ExpFloat64() * float64(300*time.Millisecond)))
		r.Time, r.Endpoint = at, "chat"
		change(i, draws.Float64(), r)
		table.AddRequest(r)
	}
	return table.Finish().Select(table.Scope)
}

func unchanged(int, float64, *record.Request) {}

func TestOneLoadIsComparedInPairs(t *testing.T) {
	varied := func(slower float64) func(int, float64, *record.Request) {
		return func(_ int, draw float64, r *record.Request) {
			*r.Tokens.Prompt = int(20 + 8000*draw*draw*draw*draw)
			*r.TTFT += slower * 0.1 * float64(*r.Tokens.Prompt)
		}
	}
	before := arriving(1, 1, 100, varied(1))
	if c := Compare(before, arriving(1, 2, 100, varied(1.15)), 5); c.Pairs != 100 || c.Verdict != Regression {
		t.Errorf("%d pairs, %s: %s", c.Pairs, c.Verdict, c.Explanation)
	}
	if c := Compare(before, arriving(1, 2, 98, varied(1)), 5); c.Pairs != 98 || c.Verdict != NoChange {
		t.Errorf("%d pairs, %s: %s", c.Pairs, c.Verdict, c.Explanation)
	}
	c := Compare(before, arriving(2, 2, 100, varied(1)), 5)
	if c.Pairs != 0 || c.Verdict != Inconclusive || c.MoreRequests < 1000 || !strings.Contains(c.Explanation, "more requests") {
		t.Errorf("%d pairs, %s: %s", c.Pairs, c.Verdict, c.Explanation)
	}
}

func TestAnotherMixIsNoChangeAndOneKindsRegressionIsOne(t *testing.T) {
	mix := func(share, ms float64) func(int, float64, *record.Request) {
		return func(_ int, draw float64, r *record.Request) {
			if draw < share {
				unstream(r)
				r.Endpoint, *r.Duration = "embeddings", ms+draw
			}
		}
	}
	before := arriving(1, 1, 1500, mix(0.4, 20))
	if c := Compare(before, arriving(2, 2, 1500, mix(0.15, 20)), 5); c.Verdict != NoChange || len(c.Groups) != 2 {
		t.Errorf("%s: %s", c.Verdict, c.Explanation)
	}
	if c := Compare(before, arriving(2, 2, 1500, mix(0.4, 40)), 5); c.Verdict != Regression || !strings.Contains(c.Explanation, "For embeddings") {
		t.Errorf("%s: %s", c.Verdict, c.Explanation)
	}
}

func TestTheTailAndFailuresAreGated(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(i int, draw float64, r *record.Request)
		verdict, says string
	}{
		"one in 60 is slow": {func(i int, _ float64, r *record.Request) { *r.TTFT += float64(i % 60 / 59 * 110) }, Regression, "TTFT p99 went"},
		"one hiccup": {func(i int, _ float64, r *record.Request) {
			if i/15 == 30 {
				*r.TTFT += 110
			}
		}, Inconclusive, "more requests"},
		"one in 50 fails": {func(i int, _ float64, r *record.Request) {
			if i%50 == 0 {
				r.Outcome = record.StreamError
			}
		}, Regression, "Failures went"},
		"clients give up": {func(i int, _ float64, r *record.Request) {
			if i >= 985 {
				withoutOutput(r, record.ClientGone, 30_000)
				r.TTFT = nil
			}
		}, Regression, "Failures went"},
		"one fails": {func(i int, _ float64, r *record.Request) {
			if i == 7 {
				r.Outcome = record.StreamError
			}
		}, NoChange, ""},
	} {
		if got := Compare(arriving(1, 1, 1000, unchanged), arriving(2, 2, 1000, c.change), 5); got.Verdict != c.verdict || !strings.Contains(got.Explanation, c.says) {
			t.Errorf("%s: %s: %s", name, got.Verdict, got.Explanation)
		}
	}
}

func TestATailThatFellInFewRequestsIsNotCalledUnchanged(t *testing.T) {
	slowOnce := func(i int, _ float64, r *record.Request) {
		if i/3 == 10 {
			*r.TTFT = 2884
		}
	}
	c := Compare(arriving(1, 1, 100, slowOnce), arriving(1, 2, 100, unchanged), 5)
	if tail := find(c.Metrics, "ttft_p99"); tail.Before != 2884 || tail.Verdict == NoChange {
		t.Errorf("%+v", tail)
	}
}

func TestLongerGapsBetweenFewerChunksFailNoBuild(t *testing.T) {
	for _, source := range []string{"usage", "chunks"} {
		counted := func(_ int, _ float64, r *record.Request) { r.Tokens.Source = source }
		speculative := func(_ int, _ float64, r *record.Request) {
			r.ITL.Count, r.ITL.Mean, *r.Duration, r.Tokens.Source = 16, 1.25*r.ITL.Mean, *r.TTFT+20*r.ITL.Mean, source
			if *r.TPOT /= 2; source == "chunks" {
				*r.TPOT = r.ITL.Mean
			}
		}
		if c := Compare(arriving(1, 1, 1000, counted), arriving(2, 2, 1000, speculative), 5); c.Verdict != Improvement {
			t.Errorf("counted by %s: %s: %s", source, c.Verdict, c.Explanation)
		}
	}
}

func TestAFewNewFailuresInAShortRunDoNotPass(t *testing.T) {
	after := arriving(1, 2, 100, func(i int, _ float64, r *record.Request) {
		if i%25 == 0 {
			r.Outcome = record.HTTPError
		}
	})
	if c := Compare(arriving(1, 1, 100, unchanged), after, 5); c.Verdict != Inconclusive || c.MoreRequests == 0 {
		t.Errorf("%s: %s", c.Verdict, c.Explanation)
	}
}
