package analysis

import (
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// longStep is the shortest prefill, in milliseconds, that guesswork takes to have held others up.
const longStep = 200

// listedWaits is the most prompts that a record names.
const listedWaits = 5

// wait is a stream's time from its headers to its first token, by what the engine was doing.
type wait struct {
	own         float64 // on its prompt
	longOthers  float64 // on others' prompts, each of which took several plain steps' time
	shortOthers float64
	noRoom      float64
	plain       float64
	unexplained float64
}

// longEnough is the shortest wait for one prompt that is more than the give and take of sharing an engine.
func (n *norms) longEnough() float64 { return max(2*n.step, 50) }

// waitOf reads a stream's wait from the ledger, or guesses at it.
func (d *data) waitOf(r *store.Row, n *norms) wait {
	if !r.Explained() {
		return n.guess.wait(d, r, n)
	}
	c := r.Causes
	w := wait{own: float64(c.Own), noRoom: c.NoRoom.Or(0), plain: c.Plain.Or(0), unexplained: float64(c.Unexplained)}
	waits := d.Waits(r)
	for _, other := range waits {
		if float64(other.Ms) >= n.longEnough() {
			w.longOthers += float64(other.Ms)
		}
	}
	// Only the five longest are listed. If even the last of them was long, more were.
	if len(waits) >= listedWaits && !slices.ContainsFunc(waits, func(o store.Wait) bool { return float64(o.Ms) < n.longEnough() }) {
		w.longOthers = c.Others.Or(0)
	}
	w.shortOthers = max(0, c.Others.Or(0)-w.longOthers)

	// Where the edge saw no steps, vLLM may still say that the request was in its queue.
	if unseen := w.unexplained - n.adapterLoads.between(r.Headers(), r.Chunk()); unseen > 2*n.step {
		queued := r.ReportedQueue.Or(0) - w.noRoom - c.Others.Or(0)
		if in := n.IntervalAt(r.Headers() + r.InEngine()/2); !r.ReportedQueue.Known() && in != nil && in.Waiting > 0 {
			queued = unseen
		}
		queued = min(max(queued, 0), unseen)
		w.noRoom, w.unexplained = w.noRoom+queued, w.unexplained-queued
	}
	return w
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

// guesswork stands in for the ledger, in records from before there was one and where it saw no
// steps. It has only the phases and vLLM's totals to go by, and cannot say whose prompt was waited for.
type guesswork struct {
	perToken   float64 // prefill for each uncached token, or NaN
	queueShare float64 // of the time before a request's own step, where no span says
	longSteps  timeline
}

func newGuesswork(d *data, n *norms, rows store.Rows) (g guesswork) {
	var before stats.Average
	for _, r := range rows.Each() {
		if r.TTFT.Known() && !r.Explained() {
			before.Add(stats.Value(beforeOwnStep(r, n)))
		}
	}
	if before.Weight == 0 {
		return g
	}
	queue := n.Intervals.Average(func(in *store.Interval) stats.Average { return in.Queue.Average() })
	g.queueShare = min(1, stats.Value(queue.Mean()/before.Mean()).Or(0))
	// The cheapest quarter shared their step with no other prompt.
	g.perToken = rows.Quantile(0.25, func(r *store.Row) stats.Value {
		if tokens := d.Uncached(r); tokens >= 100 && r.TTFT.Known() {
			return stats.Value(g.computing(r, n)) / tokens
		}
		return stats.Unknown
	})
	for _, r := range rows.Each() {
		if own := g.ownPrefill(d, r, n); own > max(longStep, 4*n.step) {
			g.longSteps.add(r.Chunk()-own-n.step, r.Chunk(), 1)
		}
	}
	return g
}

// beforeOwnStep is the part of a whole engine phase that was not the step that made the token.
func beforeOwnStep(r *store.Row, n *norms) float64 {
	return max(0, r.Phase(record.InEngine)-r.FirstStep.Or(n.step))
}

// queued is the request's queue time: its own, or its share of vLLM's total.
func (g *guesswork) queued(r *store.Row, n *norms) float64 {
	return r.Phases[record.Queue].Or(g.queueShare * beforeOwnStep(r, n))
}

// computing is how much longer the request's own steps took than a plain one.
func (g *guesswork) computing(r *store.Row, n *norms) float64 {
	return max(0, r.Phases[record.Prefill].Or(r.Phase(record.InEngine)-g.queued(r, n))-n.step)
}

// ownPrefill is the part of computing that the request's own prompt accounts for.
func (g *guesswork) ownPrefill(d *data, r *store.Row, n *norms) float64 {
	if !r.Size().Known() {
		return g.computing(r, n)
	}
	return min(g.computing(r, n), (stats.Value(1.25*g.perToken) * d.Uncached(r)).Or(0))
}

func (g *guesswork) wait(d *data, r *store.Row, n *norms) wait {
	w := wait{own: g.ownPrefill(d, r, n)}
	// Beside its own step a request may wait for the running one, and for one planned ahead.
	rest := max(0, r.InEngine()-w.own-3*n.step)
	w.plain = r.InEngine() - w.own - rest + r.Phase(record.Withheld)
	w.noRoom = min(rest, g.queued(r, n))
	if !n.shortOfKV(r.Headers()) && !n.shortOfKV(r.Chunk()) {
		// A queue behind a long prompt is that prompt's doing: it uses up each step's budget of tokens.
		w.noRoom = min(w.noRoom, max(0, rest-g.longSteps.between(r.Headers(), r.Chunk()-w.own-n.step)))
	}
	hasEvidence := len(n.Intervals) > 0 || r.Phases[record.Queue].Known() || r.Phase(record.StepWait) > 3*n.step
	hasEvidence = hasEvidence && n.Dialect.Ledger // the guess rests on prompts sharing the steps
	if hasEvidence && n.coldStarts.between(r.Start, r.Chunk()) == 0 {
		w.longOthers = rest - w.noRoom
	} else {
		w.unexplained = rest - w.noRoom
	}
	return w
}
