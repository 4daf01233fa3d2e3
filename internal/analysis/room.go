package analysis

import (
	"slices"
	"sort"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file says why the engine did not take requests in. It was for want of room only if a limit was reached, and nobody who
// came later got in first. One request's evidence is thin, so those of a sort that came within one window vote.

const (
	roomWindow = 30_000 // milliseconds
	mostVoters = 32
)

// holdUp is the requests of one window that may wait for the same thing.
type holdUp struct {
	window int
	asks   record.Asks
}

// heldFor are what a request may wait for beside room, while the engine passes it over.
const heldFor = record.AsksSchema | record.AsksKV | record.AsksAdapter | record.AsksLinkedMedia

func holdUpOf(r *store.Row) holdUp { return holdUp{r.Window(roomWindow), r.Asks & heldFor} }

// held is the time in which the engine had a stream, and did nothing for it or for any other prompt that is known.
func (n *norms) held(r *store.Row, w wait) float64 {
	stopped := n.stopped.between(r.Headers(), r.Chunk())
	if ms := w.noRoom + max(0, w.unexplained-stopped); ms > 1.5*n.step || (w.noRoom > 0 && !r.Explained()) {
		return ms
	}
	return 0
}

// voter is a stream that was held.
type voter struct {
	place int // in the server's rows
	ms    float64
}

func (d *data) judgeHoldUps(n *norms) {
	n.heldBy = map[holdUp]cause{}
	var open store.Rows // that may have been in the engine during the window
	var stays []stay    // of those
	first := 0
	for _, rows := range n.rows.Windows(roomWindow) {
		open = append(slices.DeleteFunc(open, func(r *store.Row) bool { return r.End() < rows[0].Start }), rows...)
		voters := map[holdUp][]voter{}
		for i, r := range rows.Each() {
			// Most streams were plainly not held, and whom they waited for is slow to look up.
			if !r.TTFT.Known() || (r.Explained() && !n.Dialect.Slots && r.Causes.NoRoom.Or(0)+float64(r.Causes.Unexplained) <= 1.5*n.step) {
				continue
			}
			if ms := n.held(r, d.waitOf(r, n)); ms > 0 {
				voters[holdUpOf(r)] = append(voters[holdUpOf(r)], voter{first + i, ms})
			}
		}
		if first += len(rows); len(voters) == 0 {
			continue
		}
		stays = staysOf(stays[:0], open)
		limit := limitOf(stays, rows)
		for sort, held := range voters {
			n.heldBy[sort] = n.verdict(held, stays, limit, sort.asks, sort.asks != 0 && d.othersGotIn(n, held, rows))
		}
	}
}

// othersGotIn reports whether the streams that came while some were held, and asked for nothing, waited far less.
func (d *data) othersGotIn(n *norms, held []voter, rows store.Rows) bool {
	var holding timeline
	for _, v := range held {
		holding.add(n.rows[v.place].Headers(), n.rows[v.place].Headers()+v.ms/2, 1)
	}
	var others stats.Average
	for _, r := range rows.Each() {
		if r.TTFT.Known() && r.Asks&heldFor == 0 && holding.between(r.Headers(), r.Headers()+1) > 0 {
			others.Add(stats.Value(n.held(r, d.waitOf(r, n))))
		}
	}
	return others.Mean() < timeOf(held)/float64(len(held))/4
}

func timeOf(voters []voter) (ms float64) {
	for _, v := range voters {
		ms += v.ms
	}
	return ms
}

func (n *norms) verdict(held []voter, open []stay, limit load, asks record.Asks, othersGotIn bool) cause {
	var forRoom, inQueue, notForRoom stats.Average
	for some := range slices.Chunk(held, 1+len(held)/mostVoters) {
		v, r := some[0], n.rows[some[0].place]
		waiting, forCapacity := n.gauges(r, v.ms)
		vote := func(a *stats.Average, yes bool) {
			if a.Weight += v.ms; yes {
				a.Sum += v.ms
			}
		}
		// Those who waited behind a long prompt all get in at once, which looks like a limit.
		behindPrompt := !r.Explained() && !waiting.Known() && n.guess.prompts.between(r.Headers()-v.ms, r.Chunk()) > 0
		full := n.waitedShortOfKV(r) || n.Dialect.Slots || n.runsItsMost(span{r.Headers(), r.Headers() + v.ms}) || (!behindPrompt && ahead(open, r).reaches(limit))
		vote(&forRoom, full && !n.passed(v))
		if waiting.Known() || r.ReportedQueue.Known() {
			vote(&inQueue, waiting > 0 || float64(r.ReportedQueue) > v.ms/2)
		}
		if waiting.Known() {
			vote(&notForRoom, forCapacity <= 0)
		}
	}
	if notForRoom.Mean() > 0.5 || inQueue.Mean() < 0.5 || n.showsNoQueue(held) {
		forRoom.Sum = 0
	}
	switch itsOwn := othersGotIn || inQueue.Mean() > 0.5; {
	case asks&record.AsksSchema != 0 && itsOwn && forRoom.Mean() < 0.5:
		return structuredOutput
	case asks&record.AsksKV != 0 && itsOwn && forRoom.Mean() < 0.5:
		return kvTransfer
	case forRoom.Mean() >= 0.5 && !othersGotIn:
		return queueing
	default:
		return unexplained
	}
}

// showsNoQueue reports whether the engine said of too much waiting that there was none for room. Where neither its figures nor its
// steps were seen, a short wait may as well be some slow steps.
func (n *norms) showsNoQueue(held []voter) bool {
	const leastSteps = 15
	first, last := n.rows[held[0].place], n.rows[held[len(held)-1].place]
	lines := n.Between(first.Headers(), last.Chunk())
	if len(lines) == 0 {
		return !first.Explained() && !first.Phases[record.Queue].Known() && timeOf(held)/float64(len(held)) < leastSteps*n.step
	}
	return lines.Peak(func(in *store.Interval) stats.Value { return in.Waiting - in.Deferred }) <= 0 && timeOf(held) > 5*lines[0].Length
}

// gauges returns the most requests that the engine said were waiting while one was held, and of those for room. They are unknown
// if it was not asked well within that time.
func (n *norms) gauges(r *store.Row, held float64) (waiting, forCapacity stats.Value) {
	waiting, forCapacity = stats.Unknown, stats.Unknown
	for _, in := range n.Between(r.Headers(), r.Headers()+held) {
		if in.End > r.Headers()+3*n.step && in.End < r.Headers()+held-n.step && in.Waiting.Known() {
			waiting, forCapacity = max(in.Waiting, stats.Value(waiting.Or(0))), max(in.Waiting-in.Deferred, stats.Value(forCapacity.Or(0)))
		}
	}
	return waiting, forCapacity
}

// runsItsMost reports whether the engine had a queue beside as many running requests as it has had in the minutes around.
func (n *norms) runsItsMost(held span) bool {
	const around = 120_000
	most := n.Between(held.from-around, held.from+around).Peak(func(in *store.Interval) stats.Value { return in.Running })
	return slices.ContainsFunc(n.Between(held.from, held.to), func(in *store.Interval) bool {
		return in.Waiting > in.Deferred && in.Running >= 0.95*most
	})
}

// passed reports whether a later stream, of no better priority, had its first token while one was held. With several
// engines that says nothing.
func (n *norms) passed(v voter) bool {
	const mostLater = 256
	r, later := n.rows[v.place], n.rows[v.place+1:]
	until := r.Headers() + v.ms - n.step
	later = later[:min(mostLater, sort.Search(len(later), func(i int) bool { return later[i].Start > until }))]
	return n.Engines <= 1 && slices.ContainsFunc(later, func(o *store.Row) bool {
		return o.TTFT.Known() && o.Headers() > r.Headers()+n.step && o.Chunk() < until && o.Priority >= r.Priority
	})
}

// load is what some running requests take of an engine's two limits.
type load struct{ sequences, tokens float64 }

// stay is a request's time in the engine: from its first chunk, or from its start if it has no TTFT.
type stay struct {
	span
	streamed bool
	tokens   float64
}

func staysOf(stays []stay, rows store.Rows) []stay {
	for _, r := range rows {
		stays = append(stays, stay{span{r.Start, r.End()}, r.TTFT.Known(), r.Size().Or(0) + r.Output.Or(0)/2})
		if r.TTFT.Known() {
			stays[len(stays)-1].from = r.Chunk()
		}
	}
	return stays
}

// ahead is what a stream found running when it got in: the requests that it did not pass, and that had not ended.
func ahead(open []stay, r *store.Row) (l load) {
	at := r.Chunk()
	for _, o := range open {
		if began := o.from <= r.Start || (o.streamed && o.from <= at); began && o.to > at {
			l.sequences, l.tokens = l.sequences+1, l.tokens+o.tokens
		}
	}
	return l
}

// limitOf is the most that any of a window's streams found running.
func limitOf(open []stay, rows store.Rows) (most load) {
	for some := range slices.Chunk(rows, 1+len(rows)/(2*mostVoters)) {
		if i := slices.IndexFunc(some, func(r *store.Row) bool { return r.TTFT.Known() }); i >= 0 {
			l := ahead(open, some[i])
			most = load{max(most.sequences, l.sequences), max(most.tokens, l.tokens)}
		}
	}
	return most
}

// reaches allows for a few requests that end within one step. A limit of one or two looks like any quiet traffic.
func (l load) reaches(limit load) bool {
	return limit.sequences >= 3 && (l.sequences >= 0.87*limit.sequences || (l.tokens > 0 && l.tokens >= 0.9*limit.tokens))
}
