package export

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"ttftproxy/internal/budget"
)

// Native buckets: number n holds the values up to 2^(n/16) seconds. Those of a microsecond and less are in the
// zero bucket, and those of over 18 hours in the last.
const (
	nativeSchema, perDoubling = 4, 16
	zeroThreshold             = 1e-6
	lowestNative              = -20 * perDoubling
	highestNative             = 16 * perDoubling
)

// histograms is a family of histograms that are both classic and native. It stands in for the client library's,
// which looks a native bucket up in a map for each token, and whose memory grows with the spread of the values.
type histograms struct {
	desc   *prometheus.Desc
	bounds []float64
	// firstBound is, for each native bucket, the first classic one that a value of it can be in.
	firstBound [highestNative - lowestNative + 1]uint8

	mu  sync.Mutex
	all []*histogram
}

func newHistograms(registry *prometheus.Registry, name, help string, bounds []float64, labels ...string) *histograms {
	family := &histograms{desc: prometheus.NewDesc(Prefix+name, help, labels, nil), bounds: bounds}
	for i := range family.firstBound[1:] {
		first, _ := slices.BinarySearch(bounds, math.Exp2(float64(i+lowestNative)/perDoubling)*0.999)
		family.firstBound[i+1] = uint8(first)
	}
	registry.MustRegister(family)
	return family
}

// with adds the histogram of some label values.
func (f *histograms) with(values ...string) *histogram {
	h := &histogram{family: f, labels: prometheus.MakeLabelPairs(f.desc, values), created: time.Now(), classic: make([]uint64, len(f.bounds)+1)}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = append(f.all, h)
	return h
}

// lazily returns a function that adds a histogram when it is first wanted.
func (f *histograms) lazily(values ...string) func() *histogram {
	return sync.OnceValue(func() *histogram { return f.with(values...) })
}

func (f *histograms) Describe(out chan<- *prometheus.Desc) { out <- f.desc }

func (f *histograms) Collect(out chan<- prometheus.Metric) {
	f.mu.Lock()
	all := f.all // it is only appended to
	f.mu.Unlock()
	for _, h := range all {
		out <- h
	}
}

type histogram struct {
	mu      sync.Mutex // for a few additions, and so that a scrape's counts agree with each other
	family  *histograms
	sum     float64
	classic []uint64
	native  [highestNative - lowestNative + 1]uint64 // the first is the zero bucket

	exemplars []exemplar // the latest of each classic bucket; nil until there is one
	labels    []*dto.LabelPair
	created   time.Time
}

type exemplar struct {
	id    string
	value float64
	at    time.Time
}

func (h *histogram) observe(seconds float64) { h.observeFor("", seconds) }

// observeFor makes the value an exemplar, if it is given a timing id.
func (h *histogram) observeFor(id string, seconds float64) {
	native := 0
	if seconds > zeroThreshold {
		native = min(int(math.Ceil(perDoubling*math.Log2(seconds))), highestNative) - lowestNative
	}
	bounds, classic := h.family.bounds, int(h.family.firstBound[native])
	for classic < len(bounds) && bounds[classic] < seconds {
		classic++
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sum += seconds
	h.classic[classic]++
	h.native[native]++
	if id != "" {
		if h.exemplars == nil {
			h.exemplars = make([]exemplar, len(h.classic))
		}
		h.exemplars[classic] = exemplar{id, seconds, time.Now()}
	}
}

func (h *histogram) Desc() *prometheus.Desc { return h.family.desc }

// Write implements prometheus.Metric. A registry gathers thousands of these in one go, so each pauses.
func (h *histogram) Write(out *dto.Metric) error {
	budget.Rest()
	h.mu.Lock()
	sum, counts, native, exemplars := h.sum, slices.Clone(h.classic), h.native, slices.Clone(h.exemplars)
	h.mu.Unlock()

	for i := 1; i < len(counts); i++ {
		counts[i] += counts[i-1]
	}
	written := &dto.Histogram{
		SampleCount: &counts[len(counts)-1], SampleSum: &sum, CreatedTimestamp: timestamppb.New(h.created),
		Schema: new(int32(nativeSchema)), ZeroThreshold: new(zeroThreshold), ZeroCount: new(native[0]),
	}
	bounds, buckets := h.family.bounds, make([]dto.Bucket, len(h.family.bounds))
	written.Bucket = make([]*dto.Bucket, len(buckets))
	for i := range buckets {
		buckets[i].UpperBound, buckets[i].CumulativeCount, written.Bucket[i] = &bounds[i], &counts[i], &buckets[i]
	}
	writeNative(written, native[:])
	writeExemplars(written, exemplars)
	out.Label, out.Histogram = h.labels, written
	return nil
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
