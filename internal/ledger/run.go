package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/record"
)

// run is a series of steps that each leave a stream's prompt unfinished, as in a burst of long prompts.
//
// Nothing shows where in such a step one prompt ends and the next begins, so an error in the prices
// would add up from one to the next. But at each step's end the work so far covers the prompts that
// have finished, and not all of the next. That bounds the factor by which the prices are off.
type run struct {
	work      time.Duration // of all its steps so far
	finished  []*Request
	price     time.Duration // of those
	low, high float64       // bounds on the factor; 0 is none
	carried   *Request      // the prompt that its last step left unfinished
}

const (
	// longRun is how many plain steps' worth of work make a run long enough to correct prices by.
	longRun = 8
	// mostOff bounds the correction. What is left beyond it is more likely no prompt work at all.
	mostOff = 1.4
)

// factor is the likeliest within the bounds. Ones that leave much open are no better than the prices.
func (r *run) factor() float64 {
	factor := 1.0
	switch {
	case r.low == 0:
	case r.high < 1.25*r.low:
		factor = (r.low + r.high) / 2
	default:
		factor = min(max(1, r.low), r.high)
	}
	return min(max(factor, 1/mostOff), mostOff)
}

// boundRun narrows the factor of a book's run, by the step being written and the long ones after it.
func (l *Ledger) boundRun(s stretch) {
	r, end := &s.run, s.end
	work, longest := r.work, s.plain+s.book.plain.noise(s.plain)
	goesOn := len(s.marks) > 0 && s.marks[0].End-s.mark.End > longest
	if work == 0 && (!goesOn || s.mark.End-end < longRun*s.plain || !l.mayCarry(s)) {
		return
	}
	r.high = cmp.Or(r.high, math.Inf(1))
	for _, m := range append([]Mark{s.mark}, s.marks...) {
		if m.Witnesses == 0 || m.End-end < longest {
			return
		}
		work += m.End - end - s.plain
		finished, next := l.pricesAround(s.book, m)
		if finished+r.price > 0 {
			r.high = min(r.high, float64(work)/float64(r.price+finished))
			r.low = max(r.low, float64(work)/float64(r.price+finished+next))
		}
		if next == 0 {
			return
		}
		end = m.End
	}
}

// mayCarry reports whether a step may leave a long prompt unfinished.
func (l *Ledger) mayCarry(s stretch) bool {
	likely, _ := l.candidates(s, l.plannedAt(s.book, s.end, true))
	return slices.ContainsFunc(likely, func(r *Request) bool { return l.prices.of(r.size) > longRun*s.plain })
}

// pricesAround returns the price of the open prompts that must be done by a mark, since they are
// served in order, and of those up to the next stream's, which may be partly done.
func (l *Ledger) pricesAround(b *book, m Mark) (finished, next time.Duration) {
	for r := range l.present(b, m.End) {
		switch price := l.prices.of(r.size); {
		case r.promptDone:
		case r.startsUnseen():
			next += price
		case r.Chunk > m.Last:
			return finished, next + price
		default:
			finished, next = finished+next+price, 0
		}
	}
	return finished, next
}

// extendRun adds a step to a book's run, once its finished prompts are known. If none is left
// unfinished the run is over, and has shown what its long prompts cost.
func (l *Ledger) extendRun(s stretch, st *step) {
	r := &s.run
	r.work, r.carried = r.work+st.promptTime(), nil
	for _, w := range st.work {
		if w.request.promptDone {
			r.finished, r.price = append(r.finished, w.request), r.price+l.prices.of(w.request.size)
		} else {
			r.carried = w.request
		}
	}
	if r.carried != nil && st.kind == record.SeenStep && !s.takesTurns(st.to) && len(r.finished) < keptSamples {
		return
	}
	if r.carried == nil && st.kind == record.SeenStep && r.work > longRun*s.plain && r.price > 0 {
		l.sampleRun(r)
	}
	carried := r.carried
	if *r = (run{}); carried != nil && !s.takesTurns(st.to) {
		r.work, r.carried = carried.work, carried // its whole price will count in the next run
	}
}

func (l *Ledger) sampleRun(r *run) {
	costs := map[*Request]time.Duration{}
	for _, done := range r.finished {
		if price := l.prices.of(done.size); done.shared && int(price)*len(r.finished) >= int(r.price) {
			costs[done] = time.Duration(float64(price) * float64(r.work) / float64(r.price))
		}
	}
	for _, done := range r.finished {
		if cost, ok := costs[done]; ok {
			l.prices.add(done.size, cost)
		}
	}
}
