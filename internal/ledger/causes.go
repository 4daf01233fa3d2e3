package ledger

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"ttftproxy/internal/record"
)

const (
	// listedWaits is how many other requests an explanation names; keptWaits how many are followed for it.
	listedWaits = 5
	keptWaits   = 12
	// leastWait is the shortest that is named.
	leastWait = 500 * time.Microsecond
)

// bill is what charging needs to know of a step. It is worked out once, since a thousand streams may
// wait through a step of a thousand prompts.
type bill struct {
	*step
	prompts     time.Duration
	own         map[*Request]time.Duration // each request's share
	named       []share                    // the longest shares
	budgetSpent bool
	// felt is how much of the step each stream with a share waited through, from 0 to 1. feltByAll is the sum
	// over every stream.
	felt      map[*Request]float64
	feltByAll float64
}

// chargeAll accounts for a step to the streams that were waiting, and to the prompts that they waited for.
func (l *Ledger) chargeAll(s stretch, st *step) {
	b := bill{step: st, prompts: st.promptTime(), named: st.longestWork(), own: map[*Request]time.Duration{}, felt: map[*Request]float64{}}
	for _, w := range st.work {
		b.own[w.request] = w.length
		b.budgetSpent = b.budgetSpent || (w.length > s.plain && w.request.Stream && !s.hasChunkOf(w.request))
	}
	for _, r := range s.present {
		if r.waits() && r.engine == s.engine && r.Headers < st.to {
			l.split(s, r, &b)
			l.follow(s, r, st)
		}
	}
	for _, w := range st.work {
		w.request.found.Delayed += time.Duration(float64(w.length) * (b.feltByAll - b.felt[w.request]))
	}
}

// follow takes a waiting stream through a step, and concludes its wait if the step made its first token.
func (l *Ledger) follow(s stretch, r *Request, st *step) {
	r.blind, r.murky = r.blind || s.plain == 0, r.murky || st.unexplained > 0
	if !r.placed {
		r.passage.Through(st.from, st.to, st.kind == record.SeenStep || st.kind == record.EstimatedStep, st.mark != nil && st.mark.Blurred)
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
		if !r.passage.blurred && !r.blind {
			r.found.Causes, r.found.WaitedFor = r.sofar, longest(slices.Clone(r.waited), listedWaits)
		}
		r.publish()
	}
}

// split divides the part of a step that lay within a stream's wait among the causes.
func (l *Ledger) split(s stretch, r *Request, b *bill) {
	within := b.to - max(b.from, r.Headers+l.habits.Lag)
	if within <= 0 {
		return
	}
	own, worked := b.own[r] // all of which came after its arrival
	r.sofar.OwnPrompt += min(own, within)
	if within <= own {
		return
	}
	felt := float64(within-own) / float64(b.length()-own)
	b.feltByAll += felt
	if worked {
		b.felt[r] = felt
	}
	part := func(length time.Duration) time.Duration { return time.Duration(float64(length) * felt) }
	r.sofar.OtherPrompts += part(b.prompts - own)
	for _, w := range b.named {
		if w.request != r {
			r.waited = addWait(r.waited, Wait{w.request.ID, w.request.Sender, part(w.length)})
		}
	}
	plain := part(max(0, b.length()-b.prompts-b.unexplained))
	if l.leftOut(s, r, b) {
		r.sofar.NoRoom += plain
	} else {
		r.sofar.PlainSteps += plain
	}
}

// leftOut reports whether a step could have begun on a request's prompt, had tokens to spare, and did not.
func (l *Ledger) leftOut(s stretch, r *Request, b *bill) bool {
	if r.promptDone || b.own[r] > 0 || r.work > 0 || b.kind == record.SeveralSteps || (b.mark != nil && r.Chunk <= b.mark.Last) {
		return false
	}
	return !b.budgetSpent && r.Headers+l.habits.Lag+earliness < l.plannedAt(s.book, b.from, false)
}

func (l *Ledger) place(s stretch, r *Request, own *step) Placement {
	switch {
	case l.doubt != "":
		return Unplaced(l.doubt)
	case r.Idle || (own.onIdle && r == s.present[0]):
		return OnIdleEngine()
	}
	plain := min(s.plain, cmp.Or(l.engineGap, s.plain)) // steps that the API server merges look longer than vLLM says
	if crowded(plain, s.mostSequencesAhead()) {
		return Unplaced(record.Blurred)
	}
	r.passage.Step = plain
	l.learner.Learn(r.passage)
	l.habits = l.learner.Habits()
	place := r.passage.Place(l.habits)
	if place.FirstStep != Never && l.habits.blurs(plain) && !l.fitsPrices(s, own, plain) {
		place.FirstStep, place.Reason = Never, record.Blurred
	}
	return place
}

// crowded reports whether steps are short, and have so many tokens that the API server's work on those hides their ends.
func crowded(step time.Duration, sequences int) bool {
	const tokenWork = 40 * time.Microsecond // at its quickest: the lab's falls behind at 12,000 to 25,000 tokens a second
	return step < 4*priorLag && 4*time.Duration(sequences)*tokenWork > step
}

// fitsPrices reports whether a step is about as long as its work should make it. One that is as short
// as the lag is often seen merged with another, or cut in two.
func (l *Ledger) fitsPrices(s stretch, st *step, plain time.Duration) bool {
	expected := plain
	for _, w := range st.work {
		expected += l.remaining(s.book, w.request)
	}
	return (st.length() - expected).Abs() < expected/3
}

// addWait keeps the longest waits. One prompt's steps follow each other, so it is not dropped midway
// for the lack of its later ones.
func addWait(waits []Wait, w Wait) []Wait {
	if i := slices.IndexFunc(waits, func(o Wait) bool { return o.ID == w.ID }); i >= 0 {
		waits[i].Length += w.Length
		return waits
	}
	if len(waits) == keptWaits {
		waits = longest(waits, keptWaits/2)
	}
	return append(waits, w)
}

// longest cuts a list down to its longest waits, in place.
func longest(waits []Wait, n int) []Wait {
	waits = slices.DeleteFunc(waits, func(w Wait) bool { return w.Length < leastWait })
	slices.SortStableFunc(waits, func(a, b Wait) int { return cmp.Compare(b.Length, a.Length) })
	return waits[:min(n, len(waits))]
}

// explainStalls finds the steps in each stall that the books have passed, or with all set, in every one.
func (l *Ledger) explainStalls(all bool) {
	l.stalled = slices.DeleteFunc(l.stalled, func(r *Request) bool {
		engine, known := r.Ticks.Engine()
		b := l.books[min(engine, len(l.books)-1)]
		known = known || len(l.books) == 1
		if known && !all && !r.gone && l.doubt != record.Unchecked && b.end < r.StallTo {
			return false
		}
		if !known && !all && r.End == Forever {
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
				waits = addWait(waits, Wait{w.request.ID, w.request.Sender, w.length})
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
