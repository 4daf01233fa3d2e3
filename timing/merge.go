package timing

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// After returns one line for an interval and the one just before it, which may be nil. Gauges are the later one's.
func (r *EngineRecord) After(before *EngineRecord) *EngineRecord {
	if before == nil {
		return r
	}
	both := *r
	both.Restarted, both.ClockSteps = r.Restarted || before.Restarted, added(r.ClockSteps, before.ClockSteps)
	both.EdgeITL = pooled(r.EdgeITL, before.EdgeITL)
	earlier := before.counts()
	for i, count := range both.counts() {
		*count = added(*count, *earlier[i])
	}
	earlierMeans := before.means()
	for i, mean := range both.means() {
		*mean = (*mean).with(*earlierMeans[i])
	}
	if both.Interval != nil {
		both.Interval = known(fromMillis(*both.Interval))
	}
	return &both
}

func (r *EngineRecord) counts() []**float64 {
	return []**float64{
		&r.Interval, &r.Steps, &r.PrefixQueries, &r.PrefixHits, &r.ExternalQueries, &r.ExternalHits, &r.Preemptions, &r.PromptTokens, &r.OutputTokens,
	}
}

func (r *EngineRecord) means() []**Mean {
	return []**Mean{&r.TTFT, &r.ITL, &r.Queue, &r.Prefill, &r.TPOT, &r.E2E}
}

func added[T int | float64](a, b *T) *T {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}

func (m *Mean) with(o *Mean) *Mean {
	if m == nil || o == nil {
		return cmp.Or(m, o)
	}
	count := m.Count + o.Count
	return &Mean{count, math.Round((m.Mean*float64(m.Count)+o.Mean*float64(o.Count))/float64(count)*1e3) / 1e3}
}

func pooled(a, b *ITL) *ITL {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	all := gaps{count: a.Count + b.Count, max: fromMillis(max(a.Max, b.Max))}
	all.sum = time.Duration(a.Count)*fromMillis(a.Mean) + time.Duration(b.Count)*fromMillis(b.Mean)
	for _, bucket := range slices.Concat(a.Buckets, b.Buckets) {
		all.addBucket(bucket)
	}
	return all.summary()
}
