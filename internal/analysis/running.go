package analysis

import (
	"cmp"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// isStuck reports whether a request has gone without any output for far longer than is usual.
func (g *diagnosis) isStuck(r *store.Row) bool {
	limit := max(stuckStream, 20*stats.Value(g.norms[g.Server(r)].typicalTTFT).Or(0))
	if !r.Stream {
		limit = max(stuckWhole, 5*stats.Value(g.longDuration).Or(0))
	}
	return !r.HadChunk && !r.Opaque() && r.Duration.Or(0) > limit
}

// Silence is how long a running stream has had no output since its last. It is unknown before its first.
func Silence(r *record.Request) stats.Value {
	if r.Opaque() {
		return stats.Unknown
	}
	return stats.ValueOf(r.Duration) - stats.ValueOf(cmp.Or(r.LastToken, r.FirstChunk))
}

// lossesOfRunning judges the requests that have not ended. A stream that has gone silent is stuck only
// if all have, and several: one alone may have a client that is not reading. Nor is it while the engine
// counts new tokens, as it does in hidden reasoning.
func (g *diagnosis) lossesOfRunning(each func(*store.Row, loss)) {
	silence := func(r *store.Row) stats.Value { return Silence(g.Record(r)) }
	silent, flowing := map[*store.Server]int{}, map[*store.Server]bool{}
	for _, r := range g.Running.Each() {
		server := g.Server(r)
		if silence(r) > stuckStream || g.isStuck(r) {
			silent[server]++
		}
		if (silence(r) <= stuckStream && g.Record(r).LastToken != nil) || server.MadeTokensSince(r.End()-stuckStream/2) {
			flowing[server] = true
		}
	}
	for _, r := range g.Running.Each() {
		var l loss
		switch server := g.Server(r); {
		case g.isStuck(r) && (r.Stream || !flowing[server]): // a long reply that does not stream looks the same
			l.ttft[stuck] = float64(r.Duration)
		case silence(r) > stuckStream && silent[server] > 1 && !flowing[server]:
			l.later[stuck] = float64(silence(r))
		case r.Explained() && !cameInLumps(r) && !server.Dialect.Slots: // only the reply's end tells of its wait for a slot
			g.blameEngine(r, g.norms[server], &l)
		default:
			continue
		}
		each(r, l)
	}
}
