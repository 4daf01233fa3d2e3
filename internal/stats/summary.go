// Package stats holds the arithmetic that the admin API and the reports share. Times are in
// milliseconds. It imports only timing and small helpers.
package stats

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/polite"
	"ttftproxy/timing"
)

// Summary describes a set of values.
type Summary struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
	// InChunks is, of a TPOT, how many of the values took chunks for tokens, since nothing counted those.
	InChunks int `json:"in_chunks,omitempty"`
}

// Summarize sorts values and describes them, or returns nil if there are none.
func Summarize(values []float64) *Summary {
	if len(values) == 0 {
		return nil
	}
	Sort(values)
	return &Summary{
		Count: len(values), Mean: Round(Mean(values)), Max: Round(values[len(values)-1]),
		P50: Round(Quantile(values, 0.5)), P90: Round(Quantile(values, 0.9)), P99: Round(Quantile(values, 0.99)),
	}
}

// Marked returns the summary, which may be nil, with its InChunks set.
func (s *Summary) Marked(inChunks int) *Summary {
	if s != nil {
		s.InChunks = inChunks
	}
	return s
}

// Sort sorts times, with pauses if they are many. Far more than a proxy holds are of files, and are sorted at full speed.
func Sort(values []float64) {
	if n := len(values); n > 1<<10 && n < 1<<17 {
		slices.SortFunc(values, polite.Compare(cmp.Compare[float64]))
	} else {
		slices.Sort(values)
	}
}

// Mean is NaN for no values.
func Mean(values []float64) float64 { return Sum(values) / float64(len(values)) }

// Sum is 0 for no values.
func Sum(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}

// Quantile interpolates between sorted values as numpy does, and so vllm bench serve.
func Quantile(sorted []float64, q float64) float64 {
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}

// Round keeps three decimals.
func Round(v float64) float64 { return math.Round(v*1e3) / 1e3 }

// The buckets of timing.ITL that a Pool tells apart: a microsecond to nine hours.
const lowestBucket, highestBucket = -160, 400

// Pool adds up the inter-token latencies of many requests, in constant memory.
type Pool struct {
	buckets  [highestBucket - lowestBucket + 1]int
	count    int
	sum, max float64
}

// Add takes one request's gaps, which may be nil.
func (p *Pool) Add(itl *timing.ITL) {
	if itl == nil {
		return
	}
	p.count, p.sum, p.max = p.count+itl.Count, p.sum+itl.Mean*float64(itl.Count), max(p.max, itl.Max)
	for _, b := range itl.Buckets {
		p.buckets[min(max(int(b.Index), lowestBucket), highestBucket)-lowestBucket] += int(b.Count)
	}
}

// Summary is nil for an empty pool. Its percentiles are the middles of buckets, so within 2.2%.
func (p *Pool) Summary() *Summary {
	if p.count <= 0 {
		return nil
	}
	return &Summary{
		Count: p.count, Mean: Round(p.sum / float64(p.count)), Max: p.max,
		P50: p.quantile(0.5), P90: p.quantile(0.9), P99: p.quantile(0.99),
	}
}

// Merge takes all of another pool.
func (p *Pool) Merge(o *Pool) {
	p.count, p.sum, p.max = p.count+o.count, p.sum+o.sum, max(p.max, o.max)
	for i, n := range o.buckets {
		p.buckets[i] += n
	}
}

func (p *Pool) quantile(q float64) float64 {
	scale := p.count/math.MaxInt32 + 1 // a bucket's count has 31 bits
	var buckets timing.Buckets
	for i, n := range p.buckets {
		if n > 0 {
			buckets = append(buckets, timing.Bucket{Index: int32(i + lowestBucket), Count: int32(n / scale)})
		}
	}
	if buckets == nil {
		return p.max
	}
	return min(buckets.Quantile(q), p.max)
}

// Times collects some, to describe them.
type Times struct{ values []float64 }

// Add takes a time, if it is known.
func (t *Times) Add(ms Value) {
	if ms.Known() {
		t.values = append(t.values, float64(ms))
	}
}

// Summary is nil if there are none.
func (t *Times) Summary() *Summary { return Summarize(t.values) }
