package store

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sort"
	"strconv"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// This file finds the records that are of one request: a front's, a prefill pod's and that of the replica which gave the output.

// clues are what a record may have in common with the others of its request.
type clues struct {
	upstream key
	shared   [clueCount]uint32 // hashes, or 0
}

// The clues beside the upstream's id, the surest first. The last is for requests that have no id and got no answer.
const (
	responseClue = iota
	requestClue
	traceClue
	sizeClue
	clueCount
)

var clueSeed = maphash.MakeSeed()

func cluesOf(r *record.Request) (c clues) {
	if r.UpstreamID != "" {
		c.upstream = ParseID(r.UpstreamID).key()
	}
	var size string
	if r.RequestBytes != nil {
		size = r.Endpoint + strconv.FormatInt(*r.RequestBytes, 10)
	}
	for i, text := range [clueCount]string{r.ResponseID, r.RequestID, r.TraceID, size} {
		if text != "" {
			c.shared[i] = uint32(maphash.String(clueSeed, text)) | 1
		}
	}
	return c
}

// hops has the clues until the table is finished, and then the records that were joined.
type hops struct {
	clues    [][][clueCount]uint32 // in blocks, as the rows are
	upstream map[uint32]key        // these are by the rows' numbers
	into     map[uint32]*Row       // the replica's row, for a front's or a prefill pod's
	front    map[uint32]*Row       // the outermost, for a replica's row
	prefill  map[uint32]*Row
}

func (h *hops) add(r *Row, c clues) {
	if r.number%rowsPerBlock == 0 {
		h.clues = append(h.clues, make([][clueCount]uint32, rowsPerBlock))
	}
	if h.clues[len(h.clues)-1][r.number%rowsPerBlock] = c.shared; c.upstream != (key{}) {
		if h.upstream == nil {
			h.upstream = map[uint32]key{}
		}
		h.upstream[r.number] = c.upstream
	}
}

func (h *hops) clue(r *Row, which int) uint32 {
	return h.clues[r.number/rowsPerBlock][r.number%rowsPerBlock][which]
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

// IsFront reports whether a row is that of a proxy before a balancer. In a finished table, it is then all that is known of its request.
func (t *Table) IsFront(r *Row) bool {
	return t.Kind(r).Dialect == engine.BalancerKind || t.Server(r).IsFront()
}

// The most milliseconds by which two proxies' clocks are taken to differ: before that is known, and once it has been allowed for.
const unknownSkew, knownSkew = 30_000, 250

func (t *Table) joinHops() {
	defer func() { t.hops.clues, t.hops.upstream = nil, nil }()
	if !slices.ContainsFunc(t.kinds, func(k kind) bool { return k.Dialect == engine.BalancerKind || k.Prefills }) {
		return
	}
	t.hops.into, t.hops.front, t.hops.prefill = map[uint32]*Row{}, map[uint32]*Row{}, map[uint32]*Row{}
	rows := slices.Concat(t.All, t.Open)
	t.findFronts(rows)
	var fronts, prefills, inner Rows
	for _, r := range rows.Each() {
		switch {
		case t.IsFront(r):
			fronts = append(fronts, r)
		case t.Kind(r).Prefills:
			prefills = append(prefills, r)
		default:
			inner = append(inner, r)
		}
	}
	t.joinPrefills(prefills, inner)
	t.joinFronts(fronts, inner)
	joined := func(r *Row) bool { return t.hops.into[r.number] != nil }
	t.All, t.Open = slices.DeleteFunc(t.All, joined), slices.DeleteFunc(t.Open, joined)
	for _, r := range rows.Each() {
		whole := cmp.Or(t.hops.into[r.number], r)
		outcome := t.Kind(whole).Outcome
		r.hidden = !t.Scope.inWindow(whole.Start, whole.End(), outcome) || !t.Scope.matches(outcome, func(name string) string { return t.Value(whole, name) })
	}
}

// findFronts takes a proxy for one if most of its requests say so. What it recorded of an engine before it knew is dropped.
func (t *Table) findFronts(rows Rows) {
	votes := map[*Server]int{}
	for _, r := range rows.Each() {
		if t.Kind(r).Dialect == engine.BalancerKind {
			votes[t.Server(r)]++
		} else if r.OK {
			votes[t.Server(r)]--
		}
	}
	for server, vote := range votes {
		if vote > 0 {
			*server = Server{Instance: server.Instance, Dialect: engine.OfKind(engine.BalancerKind), Models: server.Models, TimedBy: server.TimedBy}
		}
	}
	for _, r := range rows.Each() {
		if t.IsFront(r) {
			r.Causes, r.DelayedOthers, r.waitCount, r.HasReuse, r.reuse = causesOf([record.NoLedger]*float64{}), stats.Unknown, 0, false, 0
		}
	}
}

// joinPrefills gives each the decode request that shares an id with it, and began nearest to its end.
func (t *Table) joinPrefills(prefills, inner Rows) {
	decodes := slices.DeleteFunc(slices.Clone(inner), func(r *Row) bool { return r.Asks&record.AsksKV == 0 })
	for clue := range sizeClue {
		candidates := t.byClue(decodes, clue)
		for _, p := range prefills.Each() {
			if t.hops.into[p.number] != nil || !p.OK {
				continue
			}
			if d := candidates.nearest(t.hops.clue(p, clue), p.End(), unknownSkew, func(d *Row) bool { return t.PrefillOf(d) == nil }); d != nil {
				t.addPrefill(d, p)
			}
		}
	}
}

// joinFronts goes by the upstream's id, which is exact, and then by the other clues.
func (t *Table) joinFronts(fronts, inner Rows) {
	// A front behind another is joined first, and it took less time.
	slices.SortStableFunc(fronts, func(a, b *Row) int { return cmp.Compare(a.Duration, b.Duration) })
	var rest Rows
	skews := map[*Server]*stats.Times{}
	join := func(r, front *Row) {
		t.addFront(r, front)
		if r.OK && front.OK {
			skews[t.Server(r)] = cmp.Or(skews[t.Server(r)], new(stats.Times))
			skews[t.Server(r)].Add(stats.Value(r.Start - front.Start))
		}
	}
	for _, front := range fronts.Each() {
		if id, known := t.hops.upstream[front.number]; !known {
			rest = append(rest, front)
		} else if r := t.find(id); r != nil && r != front && t.Server(r) != t.Server(front) {
			join(r, front)
		}
	}
	skew := float64(unknownSkew)
	for clue := range clueCount {
		if clue == requestClue && t.align(skews, inner) {
			skew = knownSkew
		}
		if rest = slices.DeleteFunc(rest, func(front *Row) bool { return t.hops.into[front.number] != nil }); len(rest) == 0 {
			continue
		}
		candidates := t.byClue(inner, clue)
		for _, front := range rest.Each() {
			fits := func(r *Row) bool { return t.hops.front[r.number] == nil && mayBeInside(r, front, clue) }
			if r := candidates.nearest(t.hops.clue(front, clue), front.Start, skew+front.Duration.Or(0), fits); r != nil {
				join(r, front)
			}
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

// clued is some rows in the order of one clue, and then of their starts.
type clued struct {
	rows Rows
	of   func(*Row) uint32
}

func (t *Table) byClue(rows Rows, clue int) clued {
	c := clued{of: func(r *Row) uint32 { return t.hops.clue(r, clue) }}
	c.rows = slices.DeleteFunc(slices.Clone(rows), func(r *Row) bool { return c.of(r) == 0 })
	budget.SortFunc(c.rows, func(a, b *Row) int { return cmp.Or(cmp.Compare(c.of(a), c.of(b)), cmp.Compare(a.Start, b.Start)) })
	return c
}

// nearest returns the row with a clue that fits and began nearest to a time, or nil if none did within some milliseconds.
func (c clued) nearest(clue uint32, at, within float64, fits func(*Row) bool) (found *Row) {
	const mostTried = 32 // on each side, of a client that gives all its requests one id
	middle := sort.Search(len(c.rows), func(i int) bool {
		return cmp.Or(cmp.Compare(c.of(c.rows[i]), clue), cmp.Compare(c.rows[i].Start, at)) >= 0
	})
	for _, r := range c.rows[max(0, middle-mostTried):min(len(c.rows), middle+mostTried)] {
		if distance := math.Abs(r.Start - at); c.of(r) == clue && distance <= within && fits(r) {
			found, within = r, distance
		}
	}
	return found
}

// align moves each replica's times to the fronts' clock, and reports whether any was moved.
func (t *Table) align(skews map[*Server]*stats.Times, inner Rows) bool {
	shifts := map[*Server]float64{}
	for server, times := range skews {
		shifts[server] = -stats.Round(times.Quantile(0.5))
		server.shift(shifts[server])
	}
	for _, r := range inner.Each() {
		r.Start += shifts[t.Server(r)]
	}
	return len(shifts) > 0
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
