package store

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// This file finds the records that are of one request: fronts', a prefill pod's and that of the replica which gave the output.

// hops has the clues until the table is finished, and then the records that were joined. Its maps are by the rows' numbers.
type hops struct {
	clues    [][clueCount]*[rowsPerBlock]uint32 // for each block of rows, those that any of them has
	upstream map[uint32]key
	into     map[uint32]*Row // the request's row, for a front's or a prefill pod's
	fronts   map[uint32]Rows // the innermost first
	prefill  map[uint32]*Row
	retried  map[uint32]float64
}

func (h *hops) add(r *Row, c clues) {
	if r.number%rowsPerBlock == 0 {
		h.clues = append(h.clues, [clueCount]*[rowsPerBlock]uint32{})
	}
	block := &h.clues[len(h.clues)-1]
	for which, clue := range c.shared {
		if clue == 0 {
			continue
		}
		if block[which] == nil {
			block[which] = new([rowsPerBlock]uint32)
		}
		block[which][r.number%rowsPerBlock] = clue
	}
	if c.upstream != (key{}) {
		if h.upstream == nil {
			h.upstream = map[uint32]key{}
		}
		h.upstream[r.number] = c.upstream
	}
}

func (h *hops) clue(r *Row, which int) uint32 {
	if clues := h.clues[r.number/rowsPerBlock][which]; clues != nil {
		return clues[r.number%rowsPerBlock]
	}
	return 0
}

// whole returns the row that a front's has become part of, and any other as it is.
func (t *Table) whole(r *Row) *Row {
	if into := t.hops.into[r.number]; into != nil && !t.Kind(r).Prefills {
		return into
	}
	return r
}

// PrefillOf returns the half of a request that another engine served, or nil.
func (t *Table) PrefillOf(r *Row) *Row { return t.hops.prefill[r.number] }

// computing returns the row of the engine that computed a request's prompt.
func (t *Table) computing(r *Row) *Row { return cmp.Or(t.PrefillOf(r), r) }

// IsFront reports whether a row is that of a proxy before a balancer. In a finished table, it is then all that is known of its request.
func (t *Table) IsFront(r *Row) bool {
	return t.Kind(r).Dialect == engine.BalancerKind || t.Server(r).IsFront()
}

// Retried is how long a request spent in attempts that failed on other replicas. Each of those is a request of its own.
func (t *Table) Retried(r *Row) float64 { return t.hops.retried[r.number] }

func (t *Table) joined(r *Row) bool { return t.hops.into[r.number] != nil }

// The most milliseconds by which two proxies' clocks are taken to differ: before that is known, and once it has been allowed for.
const unknownSkew, knownSkew = 30_000, 250

func (t *Table) hasHops() bool {
	return slices.ContainsFunc(t.kinds, func(k kind) bool { return isHop(k.Kind) })
}

func (t *Table) joinHops() {
	defer func() { t.hops.clues, t.hops.upstream = nil, nil }()
	hasHops := t.hasHops()
	if !hasHops && len(t.Servers) < 2 {
		return
	}
	rows := slices.Concat(t.All, t.Open)
	t.findFronts(rows)
	if !hasHops && !slices.ContainsFunc(t.Servers, (*Server).IsFront) {
		return
	}
	t.hops.into, t.hops.fronts, t.hops.prefill, t.hops.retried = map[uint32]*Row{}, map[uint32]Rows{}, map[uint32]*Row{}, map[uint32]float64{}
	var fronts, prefills, inner Rows
	for _, r := range rows.Each() {
		switch {
		case t.IsFront(r):
			fronts = append(fronts, r)
			r.Causes, r.DelayedOthers, r.waitCount, r.HasReuse, r.reuse = causesOf([record.NoLedger]*float64{}), stats.Unknown, 0, false, 0
		case t.Kind(r).Prefills:
			prefills = append(prefills, r)
		default:
			inner = append(inner, r)
		}
	}
	t.joinPrefills(prefills, inner)
	t.joinFronts(fronts, inner, prefills)
	t.All, t.Open = slices.DeleteFunc(t.All, t.joined), slices.DeleteFunc(t.Open, t.joined)
	for _, r := range rows.Each() {
		whole := cmp.Or(t.hops.into[r.number], r)
		outcome := t.Kind(whole).Outcome
		r.hidden = !t.Scope.inWindow(whole.Start, whole.End(), outcome) || !t.Scope.matches(outcome, func(name string) string { return t.Value(whole, name) })
	}
}

// findFronts takes a proxy for one if most of its requests say so, or have the reply that another proxy had first. What it
// recorded of an engine is then dropped.
func (t *Table) findFronts(rows Rows) {
	votes, replies, later := map[*Server]int{}, t.byClue(rows, responseClue), map[[2]*Server][]float64{}
	for _, r := range rows.Each() {
		if t.Kind(r).Dialect == engine.BalancerKind {
			votes[t.Server(r)]++
			continue
		}
		if r.OK {
			votes[t.Server(r)]--
		}
		relayed := func(inner *Row) bool {
			return t.Server(inner) != t.Server(r) && !t.Kind(inner).Prefills && passedOn(inner, r)
		}
		if inner := replies.nearest(t.hops.clue(r, responseClue), r.Start, unknownSkew, relayed); inner != nil {
			servers := [2]*Server{t.Server(r), t.Server(inner)}
			later[servers] = append(later[servers], r.End()-inner.End())
		}
	}
	// A client may give many requests one id, and their replies then have one too. But only the hops of one request end together.
	const leastReplies, together = 3, 25
	for servers, all := range later {
		slices.Sort(all)
		usual := stats.Quantile(all, 0.5)
		if alike := len(slices.DeleteFunc(all, func(ms float64) bool { return !(math.Abs(ms-usual) < together) })); alike >= leastReplies {
			votes[servers[0]] += 3 * alike / 2
		}
	}
	for server, vote := range votes {
		if vote > 0 {
			*server = Server{Instance: server.Instance, Dialect: engine.OfKind(engine.BalancerKind), Models: server.Models, TimedBy: server.TimedBy}
		}
	}
}

// passedOn reports whether one reply may be another's, further on its way. Two engines that get one request also give it one id.
func passedOn(inner, outer *Row) bool {
	const slack = 20 // milliseconds
	return inner.OK && outer.OK && outer.Duration > inner.Duration && inner.Output.Or(0) == outer.Output.Or(0) &&
		!(outer.Duration-outer.TTFT > inner.Duration-inner.TTFT+slack) && (outer.TTFT.Known() || outer.Duration < 1.05*inner.Duration+slack)
}

// pair is a request's two halves.
type pair struct{ prefill, decode *Row }

// joinPrefills gives each the decode request that shares an id with it, and began nearest to its end.
func (t *Table) joinPrefills(prefills, inner Rows) {
	decodes := slices.DeleteFunc(slices.Clone(inner), func(r *Row) bool { return r.Asks&record.AsksKV == 0 })
	pairs := map[[2]*Server][]pair{}
	for clue := range sizeClue {
		candidates := t.byClue(decodes, clue)
		for _, p := range prefills.Each() {
			if t.joined(p) || !p.OK {
				continue
			}
			if d := candidates.nearest(t.hops.clue(p, clue), p.End(), unknownSkew, func(d *Row) bool { return t.PrefillOf(d) == nil }); d != nil {
				servers := [2]*Server{t.Server(p), t.Server(d)}
				pairs[servers] = append(pairs[servers], pair{p, d})
				t.addPrefill(d, p)
			}
		}
	}
	for _, all := range pairs {
		atOnce := sentAtOnce(all)
		for _, p := range all {
			if !atOnce {
				p.decode.addBefore(record.RemotePrefill, p.prefill.Duration)
			}
		}
	}
}

// sentAtOnce reports whether a router sends both halves together, so that a decode pod's wait has the prefill in it. The decode
// half's start then keeps its distance from the prefill's start, and else from its end, whatever the two clocks say.
func sentAtOnce(pairs []pair) bool {
	var fromStart, fromEnd stats.Times
	sooner := 0
	for _, p := range pairs {
		fromStart.Add(stats.Value(p.decode.Start - p.prefill.Start))
		fromEnd.Add(stats.Value(p.decode.Start - p.prefill.End()))
		if p.decode.TTFT < p.prefill.Duration {
			sooner++
		}
	}
	spread := func(t *stats.Times) float64 { return 0.5 + t.Quantile(0.9) - t.Quantile(0.1) }
	switch ratio := spread(&fromEnd) / spread(&fromStart); {
	case 4*sooner > len(pairs):
		return false
	case ratio > 2 || ratio < 0.5:
		return ratio > 2
	default: // the prefills are too few or too alike to tell by
		return math.Abs(fromStart.Quantile(0.5)) < math.Abs(fromEnd.Quantile(0.5))
	}
}

// joinFronts goes by the upstream's id, which is exact, and then by the other clues.
func (t *Table) joinFronts(fronts, inner, prefills Rows) {
	// A front behind another is joined first, and it took less time.
	slices.SortStableFunc(fronts, func(a, b *Row) int { return cmp.Compare(a.Duration, b.Duration) })
	chained := map[[2]*Server]bool{} // the first stands behind the second
	join := func(r, front *Row) {
		for _, behind := range t.hops.fronts[r.number] {
			chained[[2]*Server{t.Server(behind), t.Server(front)}] = true
		}
		t.addFront(r, front)
	}
	for _, front := range fronts.Each() {
		if id, known := t.hops.upstream[front.number]; known {
			if r := t.find(id); r != nil && r != front && t.Server(r) != t.Server(front) {
				join(r, front)
			}
		}
	}
	skew := float64(unknownSkew)
	for clue := range clueCount {
		if clue == requestClue && t.align(fronts, inner, prefills) {
			skew = knownSkew
		}
		t.eachAlone(fronts, inner, clue, func(front *Row, candidates clued) {
			fits := func(r *Row) bool {
				return mayBeInside(r, front, clue) && !slices.ContainsFunc(t.hops.fronts[r.number], func(other *Row) bool {
					return t.Server(other) == t.Server(front) || (clue != responseClue && !chained[[2]*Server{t.Server(other), t.Server(front)}])
				})
			}
			if r := candidates.nearest(t.hops.clue(front, clue), front.Start, skew+front.Duration.Or(0), fits); r != nil {
				join(r, front)
			}
		})
	}
	for clue := range sizeClue { // a request that got no further than its prefill, or whose decode pod is not in the records
		t.eachAlone(fronts, prefills, clue, func(front *Row, candidates clued) {
			if p := candidates.nearest(t.hops.clue(front, clue), front.Start, unknownSkew, func(p *Row) bool { return !t.joined(p) }); p != nil && t.PrefillOf(front) == nil {
				t.addPrefill(front, p)
			}
		})
	}
	t.findRetries(fronts, inner, skew)
}

// eachAlone calls a function with each front's row that has not been joined, and some others in the order of a clue.
func (t *Table) eachAlone(fronts, others Rows, clue int, visit func(front *Row, candidates clued)) {
	candidates := sync.OnceValue(func() clued { return t.byClue(others, clue) })
	for _, front := range fronts.Each() {
		if !t.joined(front) {
			visit(front, candidates())
		}
	}
}

// mayBeInside reports whether a replica's request that shares a clue with a front's can be the same.
func mayBeInside(r, front *Row, clue int) bool {
	const slack = 1000 // milliseconds, by which a replica may learn late that its client has left
	switch {
	case r.Duration > front.Duration+slack:
		return false
	case clue == responseClue:
		return true
	default:
		return r.OK == front.OK && (clue != sizeClue || !front.HadChunk)
	}
}

// findRetries gives each attempt that failed to the request whose time in the balancer it lies in.
func (t *Table) findRetries(fronts, inner Rows, skew float64) {
	attempts := slices.DeleteFunc(slices.Clone(inner), func(r *Row) bool { return r.OK || t.hops.fronts[r.number] != nil })
	for clue := requestClue; clue < clueCount && len(attempts) > 0; clue++ {
		candidates := t.byClue(fronts, clue)
		attempts = slices.DeleteFunc(attempts, func(attempt *Row) bool {
			hasRoom := func(front *Row) bool {
				r := t.whole(front)
				return r.Phase(record.Router)-t.Retried(r) >= 0.9*attempt.Duration.Or(0) && front.Start < attempt.Start+skew && attempt.End() < r.Headers()+skew
			}
			front := candidates.nearest(t.hops.clue(attempt, clue), attempt.Start, unknownSkew, hasRoom)
			if front != nil {
				t.hops.retried[t.whole(front).number] += attempt.Duration.Or(0)
				t.takeLabels(attempt, front)
			}
			return front != nil
		})
	}
}

// withHalves adds the prefill pods' halves, which are no requests of their own, but are work.
func (t *Table) withHalves() Rows {
	if len(t.hops.prefill) == 0 {
		return t.All
	}
	rows := slices.AppendSeq(slices.Clone(t.All), maps.Values(t.hops.prefill))
	rows.Sort()
	return rows
}
