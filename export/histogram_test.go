package export

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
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
