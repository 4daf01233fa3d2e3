package analysis

import (
	"math"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	leastForTail = 50
	// tailFactor times the threshold is the change in a p99 that matters. It is far noisier than a mean.
	tailFactor = 5
	// leastFailures is the rise in the share of requests that failed that matters.
	leastFailures = 0.01
)

// tail judges a p99. Its interval would take thousands of requests, so this asks instead whether the
// requests beyond a level between the two p99s are on one side more often than chance allows.
func (r runs) tail(name string, of func(*store.Row) stats.Value, threshold, alpha float64) (m Metric, ok bool) {
	counts := [2]float64{r.rows[0].Average(of).Weight, r.rows[1].Average(of).Weight}
	before, after := r.rows[0].Quantile(0.99, of), r.rows[1].Quantile(0.99, of)
	if min(counts[0], counts[1]) < leastForTail || !(before > 0 && after > 0) {
		return m, false
	}
	m = judge(name, before, after, math.NaN(), math.NaN(), threshold)
	level := stats.Value(math.Sqrt(before * after))
	slow, chance := r.slowEvents(of, level), r.chanceOfAfter(of, level, counts)
	all, limit := slow[0]+slow[1], 1+tailFactor*threshold/100
	switch {
	case after > limit*before && stats.AtLeast(slow[1], all, chance) < alpha/2:
		m.Verdict = Regression
	case before > limit*after && stats.AtLeast(slow[0], all, 1-chance) < alpha/2:
		m.Verdict = Improvement
	case after > limit*limit*before:
		m.shortfall = max(2, 8/float64(max(1, slow[1]-slow[0])))
	case after > limit*before:
		m.ForInformation = true // two runs of one build often differ by that much
	case before > limit*after: // it fell, though too few requests show that to rule out chance
		m.ForInformation = true
	default:
		m.Verdict = NoChange
	}
	return m, true
}

// queueGrew reports whether each third of a run waited far longer than the one before.
func queueGrew(rows store.Rows) bool {
	const factor = 1.5
	third := func(i int) float64 { return rows[i*len(rows)/3 : (i+1)*len(rows)/3].Average(store.TTFT).Mean() }
	return len(rows) >= leastForTail && third(1) > factor*third(0) && third(2) > factor*third(1)
}

// judgeOverloaded gives no interval, since the parts of such a run are no samples of one mean. A change must be as large as a
// tail's, and the pairs must agree on it, each by how much it changed.
func (r runs) judgeOverloaded(f figure, before, after, threshold float64) Metric {
	const agreeing = 0.75
	m, limit := judge(f.name, before, after, math.NaN(), math.NaN(), threshold), 1+tailFactor*threshold/100
	var worse, better float64
	for i, a := range r.rows[0] {
		change := (f.of(r.rows[1][i]) - f.of(a)).Or(0)
		worse, better = worse+max(0, change), better+max(0, -change)
	}
	switch share := worse / (worse + better); {
	case after > limit*before && share > agreeing:
		m.Verdict = Regression
	case before > limit*after && 1-share > agreeing:
		m.Verdict = Improvement
	case after <= limit*before:
		m.Verdict = NoChange
	}
	return m
}

// chanceOfAfter is how likely a slow request is to be on the second side if nothing has changed, given
// each side's mix of the kinds that are slow.
func (r runs) chanceOfAfter(of func(*store.Row) stats.Value, level stats.Value, counts [2]float64) float64 {
	type tally struct{ slow, all, after float64 }
	kinds := map[string]tally{}
	r.each(figure{of: of, weight: unweighted}, func(side int, kind string, value, _ float64) {
		t := kinds[kind]
		t.all, t.after = t.all+1, t.after+float64(side)
		if stats.Value(value) > level {
			t.slow++
		}
		kinds[kind] = t
	})
	var chance stats.Average
	for _, t := range kinds {
		chance.Merge(stats.Average{Sum: t.slow * t.after / t.all, Weight: t.slow})
	}
	return stats.Value(chance.Mean()).Or(counts[1] / (counts[0] + counts[1]))
}

// slowEvents counts each side's requests beyond a level. Those with no quick request between them count once,
// since one hiccup or one queue delays them all. In pairs, a wait for others' prompts is no hiccup, and a pair that
// is slow on both sides says nothing.
func (r runs) slowEvents(of func(*store.Row) stats.Value, level stats.Value) (events [2]int) {
	for side, rows := range r.rows {
		until, usual, calmed := math.Inf(-1), stats.Value(rows.Quantile(0.25, of)), true
		for i, row := range rows {
			calmed = calmed || (row.Start > until && of(row) <= usual)
			if !(of(row) > level) || (r.paired && !(of(r.rows[1-side][i]) <= level)) {
				continue
			}
			if calmed || (r.paired && row.Causes.Others > row.TTFT/2) {
				events[side]++
			}
			until, calmed = max(until, row.Start+float64(of(row))), false
		}
	}
	return events
}

// Failures is the change in the share of requests that failed. A cancelled one has failed only if it was a
// stream that had waited long for nothing.
type Failures struct {
	Before  float64 `json:"before_share"`
	After   float64 `json:"after_share"`
	Verdict string  `json:"verdict"`
}

func endedEarly(r *store.Row) bool { return r.Failed || r.Aborted }

func failed(r *store.Row) bool {
	return r.Failed || (r.Aborted && r.Stream && !r.HadChunk && !r.Opaque() && r.Duration >= patientClient)
}

func compareFailures(before, after *data) Failures {
	a, b := float64(len(before.Rows)), float64(len(after.Rows))
	f := Failures{Before: stats.Round(before.count(failed) / a), After: stats.Round(after.count(failed) / b), Verdict: NoChange}
	// byChance is how likely so many of a sort of request are to be on the second side if nothing has changed.
	byChance := func(is func(*store.Row) bool) float64 {
		return stats.AtLeast(int(after.count(is)), int(before.count(is)+after.count(is)), b/(a+b))
	}
	switch {
	case f.After-f.Before >= leastFailures && byChance(failed) < alpha:
		f.Verdict = Regression
	case f.After-f.Before > 0.05, f.After-f.Before >= leastFailures && byChance(failed) < 6*alpha,
		after.count(endedEarly)/b-before.count(endedEarly)/a > 0.05 && byChance(endedEarly) < alpha:
		f.Verdict = Inconclusive
	}
	return f
}
