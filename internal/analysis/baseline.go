package analysis

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// baseline is what the records show of this engine when nothing is wrong, and of when it was cold.
type baseline struct {
	*data
	step        float64 // a decode step
	perToken    float64 // prefill for each uncached token, or NaN
	meanPrompt  float64 // by vLLM's counters, or NaN
	queueShare  float64 // of the time before a request's own step, where no span says
	longSteps   timeline
	coldStarts  timeline
	typicalTTFT float64
	cache       warming
}

func newBaseline(d *data) *baseline {
	b := &baseline{data: d, typicalTTFT: d.Rows.Quantile(0.5, store.TTFT)}
	b.step = d.Rows.Quantile(0.5, func(r *store.Row) stats.Value { return r.ITLMedian })
	if math.IsNaN(b.step) {
		b.step = stats.Value(d.intervals.Average(func(in *store.Interval) stats.Average { return in.ITL }).Mean()).Or(assumedStep)
	}
	b.meanPrompt = d.promptTokens().Mean()
	before := d.Rows.Average(func(r *store.Row) stats.Value {
		if !r.TTFT.Known() {
			return stats.Unknown
		}
		return stats.Value(b.beforeOwnStep(r))
	}).Mean()
	b.queueShare = min(1, stats.Value(d.intervals.Average(func(in *store.Interval) stats.Average { return in.Queue }).Mean()/before).Or(0))
	// The cheapest quarter shared their step with no other prompt.
	b.perToken = d.Rows.Quantile(0.25, func(r *store.Row) stats.Value {
		if tokens := b.uncached(r); tokens >= 100 && r.TTFT.Known() {
			return stats.Value(b.computing(r) / tokens)
		}
		return stats.Unknown
	})
	for _, r := range d.Rows {
		if own := b.ownPrefill(r); own > max(longStep, 4*b.step) {
			b.longSteps = append(b.longSteps, period{from: r.Chunk() - own - b.step, to: r.Chunk()})
		}
	}
	for _, server := range d.Servers {
		b.coldStarts = append(b.coldStarts, d.coldStarts(server)...)
	}
	b.longSteps, b.coldStarts, b.cache = b.longSteps.merged(), b.coldStarts.merged(), d.warming()
	return b
}

// beforeOwnStep is the part of a whole engine phase that was not the step that made the token.
func (b *baseline) beforeOwnStep(r *store.Row) float64 {
	return max(0, r.Phase(phase.Engine)-r.FirstStep.Or(b.step))
}

// queued is the request's queue time: its own, or its share of vLLM's total.
func (b *baseline) queued(r *store.Row) float64 {
	return r.Phases[phase.Queue].Or(b.queueShare * b.beforeOwnStep(r))
}

// computing is how much longer the request's own steps took than a decode step.
func (b *baseline) computing(r *store.Row) float64 {
	return max(0, r.Phases[phase.Prefill].Or(r.Phase(phase.Engine)-b.queued(r))-b.step)
}

// uncached is the number of prompt tokens that had to be computed, or NaN.
func (b *baseline) uncached(r *store.Row) float64 {
	return float64(r.Prompt) * (1 - b.hitRate(r).Or(0))
}

// ownPrefill is the part of computing that the request's own prompt accounts for.
func (b *baseline) ownPrefill(r *store.Row) float64 {
	if !r.Prompt.Known() {
		return b.computing(r)
	}
	return min(b.computing(r), stats.Value(1.25*b.perToken*b.uncached(r)).Or(0))
}

// period is a stretch of time. In a merged timeline, before is the length of all earlier ones.
type period struct{ from, to, before float64 }

type timeline []period

func (t timeline) merged() (out timeline) {
	slices.SortFunc(t, func(a, b period) int { return cmp.Compare(a.from, b.from) })
	for _, p := range t {
		if n := len(out); n > 0 {
			last := &out[n-1]
			if p.from <= last.to {
				last.to = max(last.to, p.to)
				continue
			}
			p.before = last.before + last.to - last.from
		}
		out = append(out, p)
	}
	return out
}

// overlap is how much of a merged timeline lies between two times.
func (t timeline) overlap(from, to float64) float64 {
	upTo := func(at float64) float64 {
		i := sort.Search(len(t), func(i int) bool { return t[i].from > at }) - 1
		if i < 0 {
			return 0
		}
		return t[i].before + min(at, t[i].to) - t[i].from
	}
	return max(0, upTo(to)-upTo(from))
}

// coldStarts returns, for each start of a server's vLLM whose very first request is in the records,
// the time from that request's start to its first chunk.
func (d *data) coldStarts(server *store.Server) (starts timeline) {
	seen := map[float64]bool{}
	for i, in := range server.Intervals {
		if seen[in.Started] && (in.Started > 0 || !in.Restarted) {
			continue
		}
		seen[in.Started] = true
		since := in.Started
		if since == 0 && i > 0 {
			since = server.Intervals[i-1].End
		}
		first, served := d.firstServed(server, since, in.End)
		if first != nil && first.TTFT.Known() && in.Served <= stats.Value(served) {
			starts = append(starts, period{from: first.Start, to: first.Chunk()})
		}
	}
	return starts
}

// firstServed returns the first request that a server served since a time, and how many it had by a later one.
func (d *data) firstServed(server *store.Server, since, until float64) (first *store.Row, served int) {
	for _, r := range d.All[sort.Search(len(d.All), func(i int) bool { return d.All[i].Start >= since }):] {
		if first != nil && r.Start > until {
			break
		}
		if d.Server(r) != server || (!r.OK && !r.TTFT.Known()) {
			continue
		}
		first = cmp.Or(first, r)
		if r.Start <= until {
			served++
		}
	}
	return first, served
}

// warming is a rise of the prefix cache's hit rate.
type warming struct {
	until               float64 // the start of the first request after the rise; 0 if there is none
	requests            int
	early, late         float64 // hit rates
	earlyTTFT, lateTTFT float64
}

// warming finds where the hit rate rose most, and reports it if that is beyond chance.
func (d *data) warming() (w warming) {
	rates := d.Rows.Column(d.hitRate)
	var total, squares, sum, deepest, early float64
	for _, rate := range rates {
		total, squares = total+rate, squares+rate*rate
	}
	n, split := float64(len(rates)), 0
	for i, rate := range rates {
		if sum += rate; sum-total*float64(i+1)/n < deepest {
			deepest, split, early = sum-total*float64(i+1)/n, i+1, sum
		}
	}
	if split < 3 || len(rates)-split < 3 {
		return warming{}
	}
	k := float64(split)
	w.requests, w.early, w.late = split, early/k, (total-early)/(n-k)
	variance := max(0, squares-k*w.early*w.early-(n-k)*w.late*w.late) / (n - 2)
	if rise := w.late - w.early; rise < 0.25 || rise < 4*math.Sqrt(variance*(1/k+1/(n-k))) {
		return warming{}
	}
	var ttft [2]stats.Average
	for _, r := range d.Rows {
		if !d.hitRate(r).Known() {
			continue
		}
		if split--; split >= 0 {
			ttft[0].Add(r.TTFT)
		} else {
			w.until = cmp.Or(w.until, r.Start)
			ttft[1].Add(r.TTFT)
		}
	}
	if w.earlyTTFT, w.lateTTFT = ttft[0].Mean(), ttft[1].Mean(); w.earlyTTFT > w.lateTTFT {
		return w
	}
	return warming{}
}
