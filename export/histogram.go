package export

import (
	"math"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Native buckets: number n holds the values up to 2^(n/16) seconds. Those of a microsecond and less are in the
// zero bucket, and those of over 18 hours in the last.
const (
	nativeSchema, perDoubling = 4, 16
	zeroThreshold             = 1e-6
	lowestNative              = -20 * perDoubling
	highestNative             = 16 * perDoubling
	nativeBuckets             = highestNative - lowestNative + 1
)

// buckets are those of a family of histograms, which are both classic and native.
type buckets struct {
	bounds []float64
	texts  []string // of those, and of the last bucket's
	// firstBound is, for each native bucket, the first classic one that a value of it can be in.
	firstBound [nativeBuckets]uint8
}

func newBuckets(bounds []float64) *buckets {
	b := &buckets{bounds: bounds}
	for i := range b.firstBound[1:] {
		first, _ := slices.BinarySearch(bounds, math.Exp2(float64(i+lowestNative)/perDoubling)*0.999)
		b.firstBound[i+1] = uint8(first)
	}
	for _, bound := range bounds {
		b.texts = append(b.texts, string(appendFloat(nil, bound)))
	}
	b.texts = append(b.texts, "+Inf")
	return b
}

type exemplar struct {
	id    string
	value float64
	at    time.Time
}

func (m *metric) observe(seconds float64) { m.observeFor("", seconds) }

// observeFor makes the value an exemplar, if it is given a timing id.
func (m *metric) observeFor(id string, seconds float64) {
	native := 0
	if seconds > zeroThreshold {
		native = min(int(math.Ceil(perDoubling*math.Log2(seconds))), highestNative) - lowestNative
	}
	bounds, classic := m.buckets.bounds, int(m.buckets.firstBound[native])
	for classic < len(bounds) && bounds[classic] < seconds {
		classic++
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sum += seconds
	m.classic[classic]++
	m.native[native]++
	if id != "" {
		if m.exemplars == nil {
			m.exemplars = make([]exemplar, len(m.classic))
		}
		m.exemplars[classic] = exemplar{id, seconds, time.Now()}
	}
}

// histogram gives a whole reading in the client library's form.
func (b *buckets) histogram(r *reading) *dto.Histogram {
	counts := slices.Clone(r.classic)
	for i := 1; i < len(counts); i++ {
		counts[i] += counts[i-1]
	}
	written := &dto.Histogram{
		SampleCount: &counts[len(counts)-1], SampleSum: new(r.sum), CreatedTimestamp: timestamppb.New(r.created),
		Schema: new(int32(nativeSchema)), ZeroThreshold: new(zeroThreshold), ZeroCount: new(r.native[0]),
	}
	classic := make([]dto.Bucket, len(b.bounds))
	written.Bucket = make([]*dto.Bucket, len(classic))
	for i := range classic {
		classic[i].UpperBound, classic[i].CumulativeCount, written.Bucket[i] = &b.bounds[i], &counts[i], &classic[i]
	}
	writeNative(written, r.native)
	writeExemplars(written, r.exemplars)
	return written
}

// writeNative writes each run of buckets that are not empty as a span, and each count as its difference from the last.
func writeNative(to *dto.Histogram, counts []uint64) {
	var before int64
	end := -lowestNative // the place after the last span, at first that of bucket 0
	for i := 1; i < len(counts); i++ {
		if counts[i] == 0 {
			continue
		}
		if i != end || to.PositiveSpan == nil {
			to.PositiveSpan = append(to.PositiveSpan, &dto.BucketSpan{Offset: new(int32(i - end)), Length: new(uint32(0))})
		}
		*to.PositiveSpan[len(to.PositiveSpan)-1].Length++
		to.PositiveDelta = append(to.PositiveDelta, int64(counts[i])-before)
		before, end = int64(counts[i]), i+1
	}
}

func writeExemplars(to *dto.Histogram, exemplars []exemplar) {
	const mostNative = 10 // of the slowest buckets
	for i, e := range slices.Backward(exemplars) {
		if e.id == "" {
			continue
		}
		written := &dto.Exemplar{Label: []*dto.LabelPair{{Name: new("timing_id"), Value: &e.id}}, Value: &e.value, Timestamp: timestamppb.New(e.at)}
		if i == len(to.Bucket) {
			to.Bucket = append(to.Bucket, &dto.Bucket{UpperBound: new(math.Inf(1)), CumulativeCount: to.SampleCount})
		}
		to.Bucket[i].Exemplar = written
		if len(to.Exemplars) < mostNative {
			to.Exemplars = append(to.Exemplars, written)
		}
	}
}
