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
func counts(h *dto.Histogram) string {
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
		f := &family{buckets: newBuckets(bounds)}
		ours := f.with()
		theirs := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "h", Buckets: bounds, NativeHistogramBucketFactor: 1.05, NativeHistogramZeroThreshold: 1e-6})
		values := append(latencyBuckets(), 0, 1e-6, 0.5, 1, 2)
		for range 500 {
			values = append(values, math.Exp2(36*random.Float64()-22))
		}
		for _, v := range values {
			ours.observe(v)
			theirs.Observe(v)
		}
		var written dto.Metric
		if err := theirs.Write(&written); err != nil {
			t.Fatal(err)
		}
		if got, want := counts(f.gather(Anyone).Metric[0].Histogram), counts(written.Histogram); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", setting, got, want)
		}
	}
}

func TestAddedHistogramsEqualOneOfAllTheValues(t *testing.T) {
	whole := &family{buckets: newBuckets(latencyBuckets())}
	split := &family{buckets: whole.buckets, labels: []string{"team"}, private: []string{"team"}}
	all, parts := whole.with(), []*metric{split.with("a"), split.with("b")}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 1000 {
		seconds := float64(random.IntN(4096)) / 1024 * float64(1+i%2*7)
		all.observe(seconds)
		parts[i%2].observeFor("id", seconds)
	}
	got, want := split.gather(Anyone), whole.gather(Anyone)
	if got.Metric[0].Histogram.CreatedTimestamp = want.Metric[0].Histogram.CreatedTimestamp; !proto.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
}
