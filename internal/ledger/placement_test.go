package ledger

import (
	"math/rand/v2"
	"testing"

	"ttftproxy/internal/record"
)

// passage has its headers that long before a boundary is seen, and its first chunk depth steps of 30 ms later.
func passage(margin float64, depth int) Passage {
	p := NewPassage(milliseconds(30 - margin))
	for i := range depth + 1 {
		p.Through(milliseconds(30*float64(i)), milliseconds(30*float64(i+1)), true, false)
	}
	p.Step = milliseconds(30)
	return p
}

func TestTheWaitEndsAtTheBoundaryThatTheRequestCaught(t *testing.T) {
	const unknown = -1
	sync, async := Habits{Lag: milliseconds(3), Depth: 1, Steady: true}, Habits{Lag: milliseconds(3), Depth: 2, Steady: true}
	for name, c := range map[string]struct {
		habits Habits
		margin float64
		depth  int
		wait   float64
	}{
		"far from a boundary":                 {sync, 13, 1, 10},
		"far from one, and then in a queue":   {sync, 20, 9, 17},
		"just caught it":                      {sync, 3.5, 1, 0.5},
		"just missed it":                      {sync, 3.5, 2, 30.5},
		"just caught it, async":               {async, 3.5, 2, 0.5},
		"just missed it, async":               {async, 3.5, 3, 30.5},
		"it had passed, and was not yet seen": {async, 1, 7, 28},
		"too close to call":                   {Habits{Lag: milliseconds(3)}, 3.2, 4, unknown},
	} {
		p := passage(c.margin, c.depth).Place(c.habits)
		if c.wait == unknown && (p.Wait != Never || p.Reason != record.NearBoundary) || c.wait != unknown && p.Wait != milliseconds(c.wait) || p.FirstStep != milliseconds(30) {
			t.Errorf("%s: %+v, want a wait of %v ms", name, p, c.wait)
		}
	}
}

func TestTheLagAndTheDepthAreLearntFromWhoCatchesAStep(t *testing.T) {
	for _, lag := range []float64{1.5, 3, 6} {
		for depth := 1; depth <= 2; depth++ {
			var l Learner
			random := rand.New(rand.NewPCG(uint64(lag), 1))
			for range 300 {
				margin, taken := 30*random.Float64(), depth
				if margin < lag+0.3*random.NormFloat64() {
					taken++
				}
				if random.IntN(10) == 0 {
					taken += random.IntN(4) // a queue, or a long prompt
				}
				l.Learn(passage(margin, taken))
			}
			if h := l.Habits(); (h.Lag-milliseconds(lag)).Abs() > milliseconds(0.7) || h.Depth != depth || !h.Steady {
				t.Errorf("a lag of %v ms and a depth of %d gave %+v", lag, depth, h)
			}
		}
	}
}
