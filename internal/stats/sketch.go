package stats

import (
	"cmp"
	"slices"

	"ttftproxy/timing"
)

// Sketch describes any number of times in a few hundred bytes. Its percentiles are within 2.2%, and
// do not depend on the order in which times were added or sketches merged.
type Sketch struct {
	buckets          timing.Buckets // in order
	count            int
	sum, least, most float64
}

// Add takes one time.
func (s *Sketch) Add(ms float64) {
	s.Merge(Sketch{timing.Buckets{{Index: timing.BucketOf(ms), Count: 1}}, 1, ms, ms, ms})
}

// AddITL takes some gaps, which may be nil.
func (s *Sketch) AddITL(itl *timing.ITL) {
	if itl != nil {
		s.Merge(Sketch{itl.Buckets, itl.Count, itl.Mean * float64(itl.Count), 0, itl.Max})
	}
}

// Merge takes all of another.
func (s *Sketch) Merge(o Sketch) {
	if o.count <= 0 {
		return
	}
	if s.count == 0 {
		s.least = o.least
	}
	s.count, s.sum, s.least, s.most = s.count+o.count, s.sum+o.sum, min(s.least, o.least), max(s.most, o.most)
	for _, b := range o.buckets {
		index := min(max(b.Index, lowestBucket), highestBucket)
		i, found := slices.BinarySearchFunc(s.buckets, index, func(b timing.Bucket, index int32) int { return cmp.Compare(b.Index, index) })
		if !found {
			s.buckets = slices.Insert(s.buckets, i, timing.Bucket{Index: index})
		}
		s.buckets[i].Count += b.Count
	}
}

// Count is the number of times.
func (s *Sketch) Count() int { return s.count }

// Over is about the number that are over a limit.
func (s *Sketch) Over(limit float64) (n int) {
	for _, b := range s.buckets {
		if b.Index > timing.BucketOf(limit) {
			n += int(b.Count)
		}
	}
	return n
}

// Sum is their total.
func (s *Sketch) Sum() float64 { return s.sum }

// Bytes is the memory that the sketch holds beside its own fields.
func (s *Sketch) Bytes() int { return 8 * cap(s.buckets) }

// Summary is nil for an empty sketch.
func (s *Sketch) Summary() *Summary {
	if s.count == 0 {
		return nil
	}
	quantile := func(q float64) float64 { return Round(min(max(s.buckets.Quantile(q), s.least), s.most)) }
	return &Summary{
		Count: s.count, Mean: Round(s.sum / float64(s.count)), Max: Round(s.most),
		P50: quantile(0.5), P90: quantile(0.9), P99: quantile(0.99),
	}
}
