package stats

import (
	"math"
	"slices"
	"testing"

	"ttftproxy/internal/record"
)

func TestPooledGapsKeepTheirPercentiles(t *testing.T) {
	var p Times
	p.Rough.Merge((&record.ITL{Count: 98, Mean: 27, Max: 27, Buckets: record.Buckets{{Index: 76, Count: 98}}}).Histogram())
	p.Rough.Merge((&record.ITL{Count: 2, Mean: 500, Max: 500, Buckets: record.Buckets{{Index: 143, Count: 2}}}).Histogram())
	if s := p.Summary(); s.Mean != 36.46 || math.Abs(s.P50/27-1) > 0.022 || math.Abs(s.P99/500-1) > 0.022 {
		t.Errorf("%+v", s)
	}
}

func TestTheIntervalIsStudents(t *testing.T) {
	// Five batches that alternate, so a standard error of 1 and no widening. t(0.975, 4) is 2.776.
	ones := slices.Repeat([]float64{1}, 5)
	spread := math.Sqrt(5)
	noisy := EstimateMean([]float64{100 + spread, 100 - spread, 100 + spread, 100 - spread, 100}, ones)
	low, high := Change(noisy, EstimateMean(slices.Repeat([]float64{100}, 5), ones), 0.05)
	if math.Abs(math.Log1p(high)-0.02776) > 1e-5 || math.Abs(math.Log1p(low)+0.02776) > 1e-5 {
		t.Errorf("from %v to %v", low, high)
	}
}
