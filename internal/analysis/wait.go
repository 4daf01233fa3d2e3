package analysis

import (
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// listedWaits is the most prompts that a record names.
const listedWaits = 5

// wait is a stream's time from its headers to its first token, by what the engine was doing.
type wait struct {
	own         float64 // on its prompt
	longOthers  float64 // on others' prompts, each of which took several plain steps' time
	shortOthers float64
	overpriced  float64 // in steps with short prompts, far beyond what those take
	noRoom      float64
	plain       float64
	unexplained float64
}

// longEnough is the shortest wait for one prompt that is more than the give and take of sharing an engine.
func (n *norms) longEnough() float64 { return max(2*n.step, 50) }

// waitOf reads a stream's wait from the ledger, or guesses at it.
func (d *data) waitOf(r *store.Row, n *norms) (w wait) {
	if r.Explained() {
		w = d.waitByLedger(r, n)
	} else {
		w = n.guess.wait(d, r, n)
	}
	if n.Dialect.Slots {
		w.forSlot(r, n)
	}
	return w
}

func (d *data) waitByLedger(r *store.Row, n *norms) wait {
	c := r.Causes
	w := wait{own: float64(c.Own), noRoom: c.NoRoom.Or(0), plain: c.Plain.Or(0), unexplained: float64(c.Unexplained)}
	waits := d.Waits(r)
	for _, other := range waits {
		if d.tooLongFor(other, n) {
			w.overpriced += float64(other.Ms)
		} else if float64(other.Ms) >= n.longEnough() {
			w.longOthers += float64(other.Ms)
		}
	}
	// Only the five longest are listed. If even the last of them was long, more were.
	if len(waits) >= listedWaits && !slices.ContainsFunc(waits, func(o store.Wait) bool { return float64(o.Ms) < n.longEnough() }) {
		w.longOthers = max(0, c.Others.Or(0)-w.overpriced)
	}
	w.shortOthers = max(0, c.Others.Or(0)-w.longOthers-w.overpriced)
	return w
}

// tooLongFor reports whether a short prompt cannot account for a wait that the ledger gave it.
func (d *data) tooLongFor(w store.Wait, n *norms) bool {
	if float64(w.Ms) < n.longEnough() {
		return false
	}
	culprit := d.Culprit(w)
	if culprit == nil {
		return false
	}
	tokens := d.Uncached(culprit)
	return tokens < longPromptTokens && float64(w.Ms) > 3*d.price(culprit, n, float64(tokens))+n.longEnough()
}

// forSlot takes all the time in which a request had no slot for queueing, whatever the engine did meanwhile.
func (w *wait) forSlot(r *store.Row, n *norms) {
	queued := r.Phase(record.Queue)
	in := n.IntervalAt(r.Headers() + queued/2)
	switch {
	case queued <= 1.5*n.step:
		return
	case w.noRoom > 1.5*n.step, r.Phases[record.StepWait].Known(), in != nil && in.Waiting > 0:
	case in == nil: // nothing says whether it had a slot
		w.longOthers, w.shortOthers, w.unexplained = 0, 0, w.unexplained+w.longOthers+w.shortOthers
		return
	default: // it had one, and waited for a long step to end
		return
	}
	for _, part := range []*float64{&w.unexplained, &w.shortOthers, &w.longOthers} {
		moved := min(*part, max(0, queued-w.noRoom))
		*part, w.noRoom = *part-moved, w.noRoom+moved
	}
}
