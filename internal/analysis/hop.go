package analysis

import (
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file sets the proxy's TTFT against the engine's own, to find time that was spent on the way between them.

const (
	hopWindow = 10_000 // milliseconds
	// hopMargin is by how many milliseconds a TTFT may exceed twice the engine's own.
	hopMargin = 60
)

// detour is a stretch in which the engine knew nothing of most of its streams' TTFT.
type detour struct {
	engineTTFT, edgeTTFT float64 // means
	// apiServer says that the API server was behind, which starts a request's clock late. It then merges several steps' deltas
	// into one, as no hop does.
	apiServer bool
}

// findDetours goes by sums. Every stream that began in a window is in the engine's sum for it, so other requests only add to that.
func (n *norms) findDetours() {
	n.detours = map[int]*detour{}
	for window, rows := range n.rows.Windows(hopWindow) {
		var edge stats.Average
		until := rows[0].Start
		for _, r := range rows.Each() {
			if r.TTFT.Known() && !(r.ProxyDelay > usualProxy) {
				edge.Add(stats.Value(sentToChunk(r)))
				until = max(until, r.Chunk())
			}
		}
		lines := n.Between(rows[0].Start, until)
		own := lines.TTFT()
		if edge.Weight == 0 || own.Weight < edge.Weight || own.Sum <= 0 || !lines.Cover(rows[0].Start, until) || edge.Sum <= 2*own.Sum+hopMargin*edge.Weight {
			continue
		}
		ownGap := lines.ITL().Mean()
		edgeGap := rows.Average(func(r *store.Row) stats.Value { return r.ITLMean }).Mean()
		n.detours[window] = &detour{own.Mean(), edge.Mean(), edgeGap > 1.3*ownGap && edge.Mean() > 20*edgeGap}
	}
}

func sentToChunk(r *store.Row) float64 { return r.Phase(record.Frontend) + r.InEngine() }

// cameInLumps reports whether most of a stream's events came together with the one before, though the proxy was not late.
func cameInLumps(r *store.Row) bool {
	return r.ITLCount >= 8 && (r.ITLMedian < 0.3 || r.ITLMedian < min(2, r.TPOT/10)) && !(r.ProxyDelay > usualProxy) && !(r.Blocked > 0)
}

// blameHop takes a stream's time beyond the engine's own, and reports whether there was any. What the ledger made of such a
// stream is not to be believed.
func (g *diagnosis) blameHop(r *store.Row, n *norms, l *loss) bool {
	d := n.detours[r.Window(hopWindow)]
	if d == nil {
		return false
	}
	ms := max(0, sentToChunk(r)-d.engineTTFT)
	switch {
	case d.apiServer && r.Phase(record.Frontend) > ms/2:
		l.ttft[apiServer] = ms
	case cameInLumps(r):
		l.ttft[buffering] += ms
	case n.blocked.between(r.Start, r.Chunk()) > ms/2:
		l.ttft[apiServer] = min(ms, n.blocked.between(r.Start, r.Chunk()))
	case ms > hopMargin:
		l.puzzle(outsideEngine, ms)
	}
	return true
}

// blameLumps has only the engine's word to go by, since the ledger took the lumps for steps.
func (g *diagnosis) blameLumps(r *store.Row, n *norms, l *loss) {
	if n.Dialect.EdgeOnly() {
		return
	}
	left, waited := max(0, sentToChunk(r)-usualFrontend-3*n.step-g.price(r, n, g.Uncached(r).Or(0))), span{r.Start, r.Chunk()}
	c, queued := queueing, stats.Value(n.Between(r.End(), r.End()+n.step).Average(func(in *store.Interval) stats.Average { return in.Queue.Average() }).Mean()).Or(0)
	if n.shortOfKV(waited.from) || n.shortOfKV(waited.to) {
		c = kvPressure
	}
	if r.Asks&heldFor == 0 && (c == kvPressure || n.runsItsMost(waited)) {
		l.ttft[c] = min(left, queued)
	}
	l.puzzle(inLumps, left-l.ttft[c])
}

// blameFrontend takes the time before a stream's headers for the API server's only where the engine's figures bear that out.
func (g *diagnosis) blameFrontend(r *store.Row, n *norms, l *loss) {
	ms := max(0, r.Phase(record.Frontend)-usualFrontend)
	if ms == 0 {
		return
	}
	blocked := min(ms, n.blocked.between(r.Start, r.Headers()))
	own := n.Between(r.Chunk(), r.Chunk()+n.step).TTFT()
	switch {
	case blocked > ms/2:
		l.ttft[apiServer] = blocked
	case n.frontendIsOwn && own.Sum >= sentToChunk(r)/2:
		l.ttft[apiServer] = ms
	default:
		l.puzzle(beforeHeaders, ms)
	}
}

// checkFrontend finds whether the engine's own TTFT has the time before the headers in it. If not, that was spent on the way.
func (n *norms) checkFrontend() {
	frontend := n.rows.Average(func(r *store.Row) stats.Value { return r.Phases[record.Frontend] }).Mean()
	edge := n.rows.Average(func(r *store.Row) stats.Value { return r.Phases[record.Frontend] + stats.Value(r.InEngine()) }).Mean()
	own := n.Intervals.TTFT().Mean()
	n.frontendIsOwn = edge-own < 0.75*frontend
}
