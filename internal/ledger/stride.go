package ledger

import (
	"math"
	"time"
)

// stride finds how many steps each tick stands for: more than one under --stream-interval, or when
// the API server is so far behind that it merges outputs. vLLM times the gap before each of a
// sequence's steps, and the edge the gap before each tick, so their means differ by that factor.
// Counts of steps would not do: non-streaming requests add steps that no stream sees, and several
// API servers count each step several times.
type stride struct {
	steps        int
	edge, engine gapMean
}

type gapMean struct{ sum, count float64 }

// mean is 0 if there are no gaps.
func (g gapMean) mean() time.Duration { return time.Duration(g.sum / max(g.count, 1)) }

const (
	leastGaps = 20
	// fading is the weight that is left to earlier fetches at each new one.
	fading = 0.7
)

func (s *stride) add(t Tick) {
	if t.Kind == Steady {
		s.edge.sum += float64(t.At - t.Previous)
		s.edge.count++
	}
}

func (s *stride) compare(gaps time.Duration, count int) {
	if count <= 0 || gaps <= 0 {
		return
	}
	s.engine = gapMean{s.engine.sum + float64(gaps), s.engine.count + float64(count)}
	if s.edge.count < leastGaps {
		return
	}
	ratio := float64(s.edge.mean()) / float64(max(1, s.engine.mean()))
	s.steps = int(math.Floor(ratio + 0.4))
	s.edge = gapMean{fading * s.edge.sum, fading * s.edge.count}
	s.engine = gapMean{fading * s.engine.sum, fading * s.engine.count}
}
