package export

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/proto"
)

// counts lists a histogram's buckets of both kinds that are not empty.
func counts(t *testing.T, m prometheus.Metric) string {
	var out dto.Metric
	if err := m.Write(&out); err != nil {
		t.Fatal(err)
	}
	h := out.GetHistogram()
	text, deltas := fmt.Sprintln(h.GetSampleCount(), h.GetSampleSum(), h.GetSchema(), h.GetZeroThreshold(), h.GetZeroCount()), h.GetPositiveDelta()
	for _, b := range h.GetBucket() {
		text += fmt.Sprintln(b.GetUpperBound(), b.GetCumulativeCount())
	}
	index, count := int32(0), int64(0)
	for _, span := range h.GetPositiveSpan() {
		index += span.GetOffset()
		for range span.GetLength() {
			if count += deltas[0]; count > 0 {
				text += fmt.Sprintln(index, count)
			}
			index, deltas = index+1, deltas[1:]
		}
	}
	return text
}

func TestAHistogramCountsAsTheClientLibrarysDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, setting := range []string{"fine", "coarse", "none"} {
		bounds := bucketsOfEachModel(setting)
		ours := newHistograms(prometheus.NewRegistry(), "h", "help", bounds).with()
		theirs := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "h", Buckets: bounds, NativeHistogramBucketFactor: 1.05, NativeHistogramZeroThreshold: 1e-6})
		values := append(latencyBuckets(), 0, 1e-6, 0.5, 1, 2)
		for range 500 {
			values = append(values, math.Exp2(36*random.Float64()-22))
		}
		for _, v := range values {
			ours.observe(v)
			theirs.Observe(v)
		}
		if got, want := counts(t, ours), counts(t, theirs); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", setting, got, want)
		}
	}
}

func TestAddedHistogramsEqualOneOfAllTheValues(t *testing.T) {
	family := newHistograms(prometheus.NewRegistry(), "x", "x", latencyBuckets(), "team")
	all, parts := family.with("all"), []*histogram{family.with("a"), family.with("b")}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 1000 {
		seconds := float64(random.IntN(4096)) / 1024 * float64(1+i%2*7)
		all.observe(seconds)
		parts[i%2].observe(seconds)
	}
	var want, a, b dto.Metric
	_, _, _ = all.Write(&want), parts[0].Write(&a), parts[1].Write(&b)
	addHistogram(a.Histogram, b.Histogram)
	if a.Histogram.CreatedTimestamp = want.Histogram.CreatedTimestamp; !proto.Equal(a.Histogram, want.Histogram) {
		t.Errorf("%v, want %v", a.Histogram, want.Histogram)
	}
}
