package report

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// baseline is what the records show of this engine when nothing is wrong, and of when it was cold.
type baseline struct {
	*Data
	step        float64 // a decode step
	perToken    float64 // prefill for each uncached token, or NaN
	meanPrompt  float64 // by vLLM's counters, or NaN
	queueShare  float64 // of the time before a request's own step, where no span says
	longSteps   timeline
	coldStarts  timeline
	typicalTTFT float64
	cache       warming
}

func newBaseline(d *Data) *baseline {
	b := &baseline{Data: d, typicalTTFT: d.quantile(0.5, ttftOf)}
	b.step = d.quantile(0.5, func(r *row) value { return r.itlMedian })
	if math.IsNaN(b.step) {
		b.step = value(d.engineMean(func(in *interval) mean { return in.itl }).value()).or(assumedStep)
	}
	b.meanPrompt = d.promptTokens().value()
	before := d.mean(func(r *row) value { return r.ttft*0 + value(b.beforeOwnStep(r)) }).value()
	b.queueShare = min(1, value(d.engineMean(func(in *interval) mean { return in.queue }).value()/before).or(0))
	// The cheapest quarter shared their step with no other prompt.
	b.perToken = d.quantile(0.25, func(r *row) value {
		if tokens := b.uncached(r); tokens >= 100 && r.ttft.known() {
			return value(b.computing(r) / tokens)
		}
		return unknown
	})
	for _, r := range d.rows {
		if own := b.ownPrefill(r); own > max(longStep, 4*b.step) {
			b.longSteps = append(b.longSteps, period{from: r.chunk() - own - b.step, to: r.chunk()})
		}
	}
	b.longSteps, b.coldStarts, b.cache = b.longSteps.merged(), d.coldStarts().merged(), d.warming()
	return b
}

// beforeOwnStep is the part of a whole engine phase that was not the step that made the token.
func (b *baseline) beforeOwnStep(r *row) float64 {
	return max(0, r.phase(engine)-r.firstStep.or(b.step))
}

// queued is the request's queue time: its own, or its share of vLLM's total.
func (b *baseline) queued(r *row) float64 {
	return r.phases[queue].or(b.queueShare * b.beforeOwnStep(r))
}

// computing is how much longer the request's own steps took than a decode step.
func (b *baseline) computing(r *row) float64 {
	return max(0, r.phases[prefill].or(r.phase(engine)-b.queued(r))-b.step)
}

// uncached is the number of prompt tokens that had to be computed, or NaN.
func (b *baseline) uncached(r *row) float64 { return float64(r.prompt) * (1 - b.hitRate(r).or(0)) }

// ownPrefill is the part of computing that the request's own prompt accounts for.
func (b *baseline) ownPrefill(r *row) float64 {
	if !r.prompt.known() {
		return b.computing(r)
	}
	return min(b.computing(r), value(1.25*b.perToken*b.uncached(r)).or(0))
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

// coldStarts returns, for each start of vLLM whose very first request is in the records, the time
// from that request's start to its first chunk.
func (d *Data) coldStarts() (starts timeline) {
	seen := map[float64]bool{}
	for i, in := range d.intervals {
		if seen[in.started] && (in.started > 0 || !in.restarted) {
			continue
		}
		seen[in.started] = true
		since := in.started
		if since == 0 && i > 0 {
			since = d.intervals[i-1].end
		}
		var first *row
		served := 0
		for _, r := range d.rows[sort.Search(len(d.rows), func(i int) bool { return d.rows[i].start >= since }):] {
			if first != nil && r.start > in.end {
				break
			}
			if r.ok || r.ttft.known() {
				if first = cmp.Or(first, r); r.start <= in.end {
					served++
				}
			}
		}
		if first != nil && first.ttft.known() && in.served <= value(served) {
			starts = append(starts, period{from: first.start, to: first.chunk()})
		}
	}
	return starts
}

// warming is a rise of the prefix cache's hit rate.
type warming struct {
	until               float64 // the start of the first request after the rise; 0 if there is none
	requests            int
	early, late         float64 // hit rates
	earlyTTFT, lateTTFT float64
}

// warming finds where the hit rate rose most, and reports it if that is beyond chance.
func (d *Data) warming() (w warming) {
	rates := d.column(d.hitRate)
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
	var ttft [2]mean
	for _, r := range d.rows {
		if !d.hitRate(r).known() {
			continue
		}
		if split--; split >= 0 {
			ttft[0].add(r.ttft)
		} else {
			w.until = cmp.Or(w.until, r.start)
			ttft[1].add(r.ttft)
		}
	}
	if w.earlyTTFT, w.lateTTFT = ttft[0].value(), ttft[1].value(); w.earlyTTFT > w.lateTTFT {
		return w
	}
	return warming{}
}
