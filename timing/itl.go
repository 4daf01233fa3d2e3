package timing

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"
)

// Bucket n holds the gaps whose 16·log2(ms) rounds to n, so buckets are 4.4% wide.
const (
	bucketsPerDoubling = 16
	lowestBucket       = -160 // a microsecond; it also holds gaps of zero
)

// ITL summarises the gaps between deltas. P50 and P99 are read from the buckets, so are within 2.2%.
type ITL struct {
	Count   int     `json:"count"`
	Mean    float64 `json:"mean"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	Max     float64 `json:"max"`
	Buckets Buckets `json:"buckets"`
}

// Bucket counts the gaps of about one length.
type Bucket struct{ Index, Count int32 }

// BucketOf returns the index of the bucket that holds a length in milliseconds.
func BucketOf(ms float64) int32 {
	return int32(max(lowestBucket, math.Round(bucketsPerDoubling*math.Log2(ms))))
}

// Middle is the length that the bucket stands for, in milliseconds.
func (b Bucket) Middle() float64 {
	return math.Round(1e3*math.Exp2(float64(b.Index)/bucketsPerDoubling)) / 1e3
}

// Buckets are those that are not empty. In JSON they are an object, from index to count.
type Buckets []Bucket

// Quantile returns the middle of the bucket that holds a quantile, or 0 if there are none. The
// buckets must be in order.
func (bs Buckets) Quantile(q float64) float64 {
	var count float64
	for _, b := range bs {
		count += float64(b.Count)
	}
	rank := math.Ceil(q * count)
	for _, b := range bs {
		rank -= float64(b.Count)
		if rank <= 0 {
			return b.Middle()
		}
	}
	return 0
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
		count, badCount := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 31)
		if !ok || badIndex != nil || badCount != nil {
			return errors.New("itl_ms.buckets must map whole numbers to counts")
		}
		*bs = append(*bs, Bucket{int32(index), int32(count)})
	}
	return nil
}

// gaps collects one request's gaps in bounded memory.
type gaps struct {
	buckets  Buckets // sorted by index
	count    int
	sum, max time.Duration
}

// add returns the gap's bucket.
func (g *gaps) add(d time.Duration) int32 {
	g.count++
	g.sum += d
	g.max = max(g.max, d)
	index := BucketOf(float64(d) / 1e6)
	g.addBucket(Bucket{index, 1})
	return index
}

func (g *gaps) addBucket(b Bucket) {
	i := 0
	for i < len(g.buckets) && g.buckets[i].Index < b.Index {
		i++
	}
	if i == len(g.buckets) || g.buckets[i].Index != b.Index {
		g.buckets = slices.Insert(g.buckets, i, Bucket{Index: b.Index})
	}
	g.buckets[i].Count += b.Count
}

// usualBefore is the mean of the gaps before the one that was added last, or 0.
func (g *gaps) usualBefore(last time.Duration) time.Duration {
	return (g.sum - last) / time.Duration(max(1, g.count-1))
}

func (g *gaps) summary() *ITL {
	if g.count == 0 {
		return nil
	}
	return &ITL{
		Count: g.count, Mean: millis(g.sum / time.Duration(g.count)), Max: millis(g.max),
		P50: g.quantile(0.5), P99: g.quantile(0.99), Buckets: slices.Clone(g.buckets),
	}
}

func (g *gaps) quantile(q float64) float64 {
	if g.count <= 1 {
		return millis(g.max)
	}
	return min(g.buckets.Quantile(q), millis(g.max))
}
