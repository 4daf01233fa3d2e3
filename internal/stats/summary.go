// Package stats holds the arithmetic that the admin API and the reports share. Times are in milliseconds.
package stats

import (
	"math"
	"slices"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// Summary describes a set of values.
type Summary struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
	// InChunks is, of a TPOT, how many of the values took chunks for tokens, since nothing counted those.
	InChunks int `json:"in_chunks,omitempty"`
}

// Marked returns the summary, which may be nil, with its InChunks set.
func (s *Summary) Marked(inChunks int) *Summary {
	if s != nil {
		s.InChunks = inChunks
	}
	return s
}

// Times collects some, to describe them. Its percentiles are exact until it is made rough, or merged with some that are.
type Times struct {
	exact []Value
	Rough record.Histogram
}

// Add takes a time, if it is known.
func (t *Times) Add(ms Value) {
	if ms.Known() {
		t.exact = append(t.exact, ms)
	}
}

// Grow makes room for some more times.
func (t *Times) Grow(count int) { t.exact = slices.Grow(t.exact, count) }

// Merge takes all of another.
func (t *Times) Merge(o *Times) {
	t.exact = append(t.exact, o.exact...)
	t.Rough.Merge(o.Rough)
}

// Roughen gives up exact percentiles for a constant size.
func (t *Times) Roughen() {
	for _, ms := range budget.Paced(t.exact) {
		t.Rough.Add(float64(ms))
	}
	t.exact = nil
}

// Average is the times' sum and their number.
func (t *Times) Average() Average {
	return Average{Sum(t.exact) + t.Rough.Sum, float64(len(t.exact) + t.Rough.Count)}
}

// Quantile is NaN if there are no times.
func (t *Times) Quantile(q float64) float64 {
	switch {
	case t.Rough.Count > 0:
		t.Roughen()
		return t.Rough.Quantile(q)
	case len(t.exact) == 0:
		return math.NaN()
	case !slices.IsSorted(t.exact):
		budget.Sort(t.exact)
	}
	return Quantile(t.exact, q)
}

// Summary is nil if there are no times.
func (t *Times) Summary() *Summary {
	all := t.Average()
	if all.Weight == 0 {
		return nil
	}
	s := &Summary{Count: int(all.Weight), Mean: Round(all.Mean()), P50: Round(t.Quantile(0.5)), P90: Round(t.Quantile(0.9))}
	s.P95, s.P99, s.Max = Round(t.Quantile(0.95)), Round(t.Quantile(0.99)), Round(max(t.Quantile(1), t.Rough.Max))
	return s
}

// Mean is NaN for no values.
func Mean(values []float64) float64 { return Sum(values) / float64(len(values)) }

// Sum is 0 for no values.
func Sum[T float64 | Value](values []T) (sum float64) {
	for _, v := range values {
		sum += float64(v)
	}
	return sum
}

// Quantile interpolates between sorted values as numpy does, and so vllm bench serve.
func Quantile[T float64 | Value](sorted []T, q float64) float64 {
	at := q * float64(len(sorted)-1)
	below, above := float64(sorted[int(at)]), float64(sorted[min(int(at)+1, len(sorted)-1)])
	return below + (at-math.Floor(at))*(above-below)
}

// Round keeps three decimals.
func Round(v float64) float64 { return math.Round(v*1e3) / 1e3 }
