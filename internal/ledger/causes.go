package ledger

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"ttftproxy/internal/steps"
)

const (
	// listedWaits is how many other requests an explanation names; keptWaits how many are followed for it.
	listedWaits = 5
	keptWaits   = 12
	// leastWait is the shortest that is named.
	leastWait = 500 * time.Microsecond
)

// charge accounts for a step in which a stream was waiting for its first token.
func (l *Ledger) charge(s stretch, r *Request, st *step) {
	l.split(s, r, st)
	r.blind = r.blind || s.plain == 0
	if !r.placed {
		r.passage.Through(st.from, st.to, st.kind == Seen || st.kind == Estimated, st.mark != nil && st.mark.Blurred)
	}
	if st.mark == nil {
		return
	}
	if !r.placed && r.Chunk <= st.mark.Last {
		r.placed, r.found.Placement = true, new(l.place(s, r, st))
	}
	if r.Token <= st.mark.Last {
		r.explained = true
		r.sofar.Lag = l.habits.Lag + max(0, r.Token-st.to)
		if !r.passage.Blurred() && !r.blind {
			r.found.Causes, r.found.WaitedFor = r.sofar, longest(r.waited, listedWaits)
		}
		r.publish()
	}
}

// split divides the part of a step that lay within a stream's wait among the causes.
func (l *Ledger) split(s stretch, r *Request, st *step) {
	within := st.to - max(st.from, r.Headers+l.habits.Lag)
	if within <= 0 {
		return
	}
	var own time.Duration
	for _, w := range st.work {
		if w.request == r {
			own = w.length // all of which came after its arrival
		}
	}
	r.sofar.OwnPrompt += min(own, within)
	if within <= own {
		return
	}
	part := func(length time.Duration) time.Duration {
		return time.Duration(float64(length) * float64(within-own) / float64(st.length()-own))
	}
	for _, w := range st.work {
		if w.request != r {
			r.sofar.OtherPrompts += part(w.length)
			r.waited = addWait(r.waited, Wait{w.request.ID, part(w.length)})
			w.request.found.Delayed += part(w.length)
		}
	}
	plain := part(max(0, st.length()-st.promptTime()-st.unexplained))
	if l.leftOut(s, r, st, own) {
		r.sofar.NoRoom += plain
	} else {
		r.sofar.PlainSteps += plain
	}
}

// leftOut reports whether a step could have begun on a request's prompt, had tokens to spare, and did not.
func (l *Ledger) leftOut(s stretch, r *Request, st *step, own time.Duration) bool {
	if r.promptDone || own > 0 || r.work > 0 || st.kind == Several || (st.mark != nil && r.Chunk <= st.mark.Last) {
		return false
	}
	budgetSpent := slices.ContainsFunc(st.work, func(w share) bool {
		return w.length > s.plain && w.request.Stream && !slices.Contains(s.firsts, w.request)
	})
	return !budgetSpent && r.Headers+l.habits.Lag+earliness < l.plannedAt(s.book, st.from, false)
}

func (l *Ledger) place(s stretch, r *Request, own *step) steps.Placement {
	switch {
	case l.doubt != "":
		return steps.Unplaced(l.doubt)
	case r.Idle || (own.onIdle && r == s.present[0]):
		return steps.OnIdleEngine()
	}
	r.passage.Step = s.plain
	l.learner.Learn(r.passage)
	l.habits = l.learner.Habits()
	place := r.passage.Place(l.habits)
	if place.FirstStep != steps.Never && s.plain < 2*l.habits.Lag && !l.fitsPrices(s, own) {
		place.FirstStep, place.Reason = steps.Never, steps.Blurred
	}
	return place
}

// fitsPrices reports whether a step is about as long as its work should make it. One that is as short
// as the lag is often seen merged with another, or cut in two.
func (l *Ledger) fitsPrices(s stretch, st *step) bool {
	expected := s.plain
	for _, w := range st.work {
		expected += l.remaining(s.book, w.request)
	}
	return (st.length() - expected).Abs() < expected/2
}

// addWait keeps the longest waits. One prompt's steps follow each other, so it is not dropped midway
// for the lack of its later ones.
func addWait(waits []Wait, w Wait) []Wait {
	if i := slices.IndexFunc(waits, func(o Wait) bool { return o.ID == w.ID }); i >= 0 {
		waits[i].Length += w.Length
		return waits
	}
	if len(waits) == keptWaits {
		waits = append(waits[:0], longest(waits, keptWaits/2)...)
	}
	return append(waits, w)
}

func longest(waits []Wait, n int) []Wait {
	waits = slices.DeleteFunc(slices.Clone(waits), func(w Wait) bool { return w.Length < leastWait })
	slices.SortStableFunc(waits, func(a, b Wait) int { return cmp.Compare(b.Length, a.Length) })
	return waits[:min(n, len(waits))]
}

// explainStalls finds the steps in each stall that the books have passed, or with all set, in every one.
func (l *Ledger) explainStalls(all bool) {
	l.stalled = slices.DeleteFunc(l.stalled, func(r *Request) bool {
		engine, known := r.Ticks.Engine()
		b := l.books[min(engine, len(l.books)-1)]
		known = known || len(l.books) == 1
		if known && !all && !r.gone && l.doubt != steps.Unchecked && b.end < r.StallTo {
			return false
		}
		if !known && !all && r.End == steps.Forever {
			return false
		}
		r.found.Stall = Stall{To: r.StallTo}
		if known && l.doubt == "" {
			b.explainStall(r)
		}
		if !r.gone {
			r.publish()
		}
		return true
	})
}

// explainStall blames the request if the engine made several steps without it: it was preempted, or a
// parser held its output back. It blames the engine if the step was long for others too, or had prompts.
func (b *book) explainStall(r *Request) {
	after := func(t time.Duration) int {
		return sort.Search(len(b.history), func(i int) bool { return b.history[i].to > t })
	}
	within := b.history[after(r.StallFrom):after(r.StallTo)]
	var waits []Wait
	for _, st := range within {
		for _, w := range st.work {
			if w.request != r {
				waits = addWait(waits, Wait{w.request.ID, w.length})
			}
		}
	}
	stall := &r.found.Stall
	stall.WaitedFor = longest(waits, listedWaits)
	switch {
	case len(within) > 2:
		stall.Cause = "request"
	case len(stall.WaitedFor) > 0 || slices.ContainsFunc(within, func(st step) bool { return st.mark != nil && st.mark.Witnesses > 1 }):
		stall.Cause = "engine"
	}
}
