package record

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sort"
	"strconv"
)

// Bucket n holds the times whose 16·log2(ms) rounds to n, so buckets are 4.4% wide. The first also holds all
// that are under a microsecond, and the last all over nine hours.
const bucketsPerDoubling, lowestBucket, highestBucket = 16, -160, 400

// Histogram describes any number of times, in milliseconds, in a few hundred bytes. Its percentiles are within 2.2%, and
// do not depend on the order in which times were added or histograms merged.
type Histogram struct {
	Buckets         Buckets // in order
	Count           int
	Sum, Least, Max float64
}

// Bucket counts the times of about one length.
type Bucket struct{ Index, Count int }

// Buckets are those that are not empty. In JSON they are an object, from index to count.
type Buckets []Bucket

// BucketOf returns the index of the bucket that holds a time.
func BucketOf(ms float64) int {
	return int(min(max(lowestBucket, math.Round(bucketsPerDoubling*math.Log2(ms))), highestBucket))
}

// Middle is the time that the bucket stands for.
func (b Bucket) Middle() float64 { return round(math.Exp2(float64(b.Index) / bucketsPerDoubling)) }

func round(ms float64) float64 { return math.Round(ms*1e3) / 1e3 }

// Add takes one time.
func (h *Histogram) Add(ms float64) { h.Merge(Histogram{Buckets{{BucketOf(ms), 1}}, 1, ms, ms, ms}) }

// Merge takes all of another.
func (h *Histogram) Merge(o Histogram) {
	if o.Count <= 0 {
		return
	}
	if h.Count == 0 {
		h.Least = o.Least
	}
	h.Count, h.Sum, h.Least, h.Max = h.Count+o.Count, h.Sum+o.Sum, min(h.Least, o.Least), max(h.Max, o.Max)
	i := 0
	for n, b := range o.Buckets {
		index := min(max(b.Index, lowestBucket), highestBucket)
		if i++; n == 0 || i >= len(h.Buckets) || h.Buckets[i].Index != index { // most often it is the next
			i = sort.Search(len(h.Buckets), func(i int) bool { return h.Buckets[i].Index >= index })
		}
		if i == len(h.Buckets) || h.Buckets[i].Index != index {
			h.Buckets = slices.Insert(h.Buckets, i, Bucket{Index: index})
		}
		h.Buckets[i].Count += b.Count
	}
}

// Orderly is Histogram with the buckets in order and within their bounds, which a file's may not be.
func (itl *ITL) Orderly() (orderly Histogram) {
	h := itl.Histogram()
	if h.Count > 0 && h.Buckets.areOrderly() {
		return h
	}
	orderly.Merge(h)
	return orderly
}

func (bs Buckets) areOrderly() bool {
	last := lowestBucket - 1
	for _, b := range bs {
		if b.Index <= last {
			return false
		}
		last = b.Index
	}
	return last <= highestBucket
}

// Quantile is 0 for an empty histogram.
func (h *Histogram) Quantile(q float64) float64 {
	rank := int(math.Ceil(q * float64(h.Count)))
	for _, b := range h.Buckets {
		if rank -= b.Count; rank <= 0 {
			return round(min(max(b.Middle(), h.Least), h.Max))
		}
	}
	return round(h.Max)
}

// Bytes is the memory that the histogram holds beside its own fields.
func (h *Histogram) Bytes() int { return 16 * cap(h.Buckets) }

// ITL is the histogram of some gaps between deltas, as a line has it.
type ITL struct {
	Count   int     `json:"count"`
	Mean    float64 `json:"mean"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	Max     float64 `json:"max"`
	Buckets Buckets `json:"buckets"`
}

// ITL is nil for an empty histogram.
func (h *Histogram) ITL() *ITL {
	if h.Count == 0 {
		return nil
	}
	return &ITL{h.Count, round(h.Sum / float64(h.Count)), h.Quantile(0.5), h.Quantile(0.99), round(h.Max), slices.Clone(h.Buckets)}
}

// Histogram is empty for nil. It shares its buckets, and is only to be merged into another.
func (itl *ITL) Histogram() Histogram {
	if itl == nil {
		return Histogram{}
	}
	return Histogram{Buckets: itl.Buckets, Count: itl.Count, Sum: itl.Mean * float64(itl.Count), Max: itl.Max}
}

// MarshalJSON implements json.Marshaler.
func (bs Buckets) MarshalJSON() ([]byte, error) {
	text := append(make([]byte, 0, 2+10*len(bs)), '{')
	for i, b := range bs {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(strconv.AppendInt(append(text, '"'), int64(b.Index), 10), `":`...)
		text = strconv.AppendInt(text, int64(b.Count), 10)
	}
	return append(text, '}'), nil
}

// UnmarshalJSON implements json.Unmarshaler. It reads the pairs itself, since a map for each
// record would take most of a report's time.
func (bs *Buckets) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	pairs, ok := bytes.CutPrefix(text, []byte("{"))
	*bs = make(Buckets, 0, bytes.Count(pairs, []byte(":")))
	for pair := range bytes.SplitSeq(bytes.TrimSpace(bytes.TrimSuffix(pairs, []byte("}"))), []byte(",")) {
		if ok && len(pair) == 0 {
			break
		}
		key, value, _ := bytes.Cut(pair, []byte(":"))
		index, badIndex := strconv.ParseInt(string(bytes.Trim(bytes.TrimSpace(key), `"`)), 10, 32)
		count, badCount := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 48)
		if !ok || badIndex != nil || badCount != nil {
			return errors.New("itl_ms.buckets must map whole numbers to counts")
		}
		*bs = append(*bs, Bucket{int(index), int(count)})
	}
	return nil
}
