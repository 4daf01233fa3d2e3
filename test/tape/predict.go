package tape

import (
	"math"
	"time"

	"ttftproxy/timing"
)

// Predictions scores /api/predict, asked just before each stream with its true number of uncached tokens.
type Predictions struct {
	Given   Share     // of the streams
	Errors  []float64 // of the median, as a share of the TTFT
	Covered Share     // by the p90
}

// ScorePredictions plays a tape. It scores nothing on one without steps.
func (t *Tape) ScorePredictions() (s Predictions, err error) {
	tokens, expected := map[int]int{}, map[int]*timing.Expected{}
	for _, truth := range t.Truths() {
		tokens[truth.N] = truth.Computed
	}
	result, err := t.Play(Options{Before: func(e *Event, now time.Time, meter *timing.Meter) {
		if e.Kind == "request" {
			expected[e.N] = meter.Predict(now, tokens[e.N]).TTFT
		}
	}})
	if err != nil {
		return s, err
	}
	for n, r := range result.Records {
		if r.TTFT == nil || tokens[n] == 0 {
			continue
		}
		if s.Given.add(expected[n] != nil); expected[n] != nil {
			s.Errors = append(s.Errors, math.Abs(expected[n].P50 / *r.TTFT - 1))
			s.Covered.add(*r.TTFT <= expected[n].P90)
		}
	}
	return s, nil
}
