package analysis

import (
	"math"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// figure is a mean that runs are compared by.
type figure struct {
	name       string
	of, weight func(*store.Row) stats.Value
}

func unweighted(*store.Row) stats.Value { return 1 }

var figures = []figure{
	{"ttft", store.TTFT, unweighted},
	{"tpot", store.TPOT, unweighted},
	{"itl", func(r *store.Row) stats.Value { return r.ITLMean }, func(r *store.Row) stats.Value { return r.ITLCount }},
	{"e2e", store.EndToEnd, unweighted},
}

// metrics judges each mean that both sides have, and the tail. Gaps between chunks fail no build:
// speculative decoding and --stream-interval lengthen them, and slow nothing down.
func (r runs) metrics(threshold, alpha float64) []Metric {
	metrics := []Metric{}
	change := r.changeByKind
	if r.paired {
		change = r.changeOfPairs
	}
	for _, f := range figures {
		if before, after, low, high := change(f, alpha); before > 0 && after > 0 {
			m := judge(f.name, before, after, low, high, threshold)
			if r.overloaded && (f.name == "ttft" || f.name == "e2e") {
				m = r.judgeOverloaded(f, before, after, threshold)
			}
			m.ForInformation = f.name == "itl" || (f.name == "tpot" && r.chunksChanged())
			m.InChunks = f.name == "tpot" && r.rows[0].InChunks()+r.rows[1].InChunks() > 0
			metrics = append(metrics, m)
		}
	}
	if tail, ok := r.tail("ttft_p99", store.TTFT, threshold, alpha); ok {
		return append(metrics, tail)
	}
	if tail, ok := r.tail("e2e_p99", store.EndToEnd, threshold, alpha); ok && find(metrics, "ttft") == nil {
		return append(metrics, tail)
	}
	return metrics
}

// chunksChanged reports whether TPOT is mostly the gap between chunks, of which a reply now has more or fewer.
func (r runs) chunksChanged() bool {
	chunks := func(r *store.Row) stats.Value { return r.ITLCount.If(r.TPOT) }
	uncounted := func(rows store.Rows) float64 { return float64(rows.InChunks()) / rows.Average(store.TPOT).Weight }
	before, after := r.rows[0].Average(chunks).Mean(), r.rows[1].Average(chunks).Mean()
	return max(uncounted(r.rows[0]), uncounted(r.rows[1])) > 0.25 && max(before, after) > 1.25*min(before, after)
}

// changeOfPairs is free of all that the two requests of a pair have in common: their size, and who came before them.
func (r runs) changeOfPairs(f figure, alpha float64) (before, after, low, high float64) {
	var ratios, weights []float64
	var mean stats.Average
	var sinceZero float64 // a pair that begins at 0 has no ratio, and so counts with the next one
	for i, a := range r.rows[0] {
		was, is, weight := float64(f.of(a)), float64(f.of(r.rows[1][i])), float64(f.weight(a))
		if !(was >= 0 && is >= 0 && weight > 0) {
			continue
		}
		mean.Merge(stats.Average{Sum: weight * was, Weight: weight})
		if sinceZero += weight * is; was > 0 {
			ratios, weights, sinceZero = append(ratios, sinceZero/(weight*was)), append(weights, weight*was), 0
		}
	}
	if last := len(ratios) - 1; last >= 0 {
		ratios[last] += sinceZero / weights[last]
	}
	ratio := stats.EstimateMean(ratios, weights)
	low, high = math.NaN(), math.NaN()
	if ratio.Count >= leastToJudge {
		low, high = ratio.Interval(alpha)
	}
	return mean.Mean(), mean.Mean() * ratio.Mean, low - 1, high - 1
}

// changeByKind gives each kind of request the same share on both sides, so that another mix is no change.
func (r runs) changeByKind(f figure, alpha float64) (before, after, low, high float64) {
	kinds := map[string]*[2]stats.Average{}
	r.each(f, func(side int, kind string, value, weight float64) {
		if kinds[kind] == nil {
			kinds[kind] = new([2]stats.Average)
		}
		kinds[kind][side].Merge(stats.Average{Sum: weight * value, Weight: weight})
	})
	var offsets, weights [2][]float64
	var means [2]stats.Average
	r.each(f, func(side int, name string, value, weight float64) {
		if kind := kinds[name]; kind[1-side].Weight > 0 {
			weight *= (kind[0].Weight + kind[1].Weight) / kind[side].Weight
			offsets[side], weights[side] = append(offsets[side], value-kind[side].Mean()), append(weights[side], weight)
			means[side].Merge(stats.Average{Sum: weight * value, Weight: weight})
		}
	})
	var estimates [2]stats.Estimate
	for side := range estimates {
		estimates[side] = stats.EstimateMean(offsets[side], weights[side])
		estimates[side].Mean = means[side].Mean()
	}
	low, high = math.NaN(), math.NaN()
	if min(estimates[0].Count, estimates[1].Count) >= leastToJudge {
		low, high = stats.Change(estimates[0], estimates[1], alpha)
	}
	return means[0].Mean(), means[1].Mean(), low, high
}

// each visits the requests that have a figure.
func (r runs) each(f figure, visit func(side int, kind string, value, weight float64)) {
	for side, rows := range r.rows {
		for _, row := range rows {
			if f.of(row).Known() && f.weight(row) > 0 {
				visit(side, r.kindOf[side](row), float64(f.of(row)), float64(f.weight(row)))
			}
		}
	}
}
