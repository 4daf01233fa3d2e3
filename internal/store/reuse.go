package store

import (
	"math"
	"strings"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// reuse is what a Row has no room for of its record's. Most prompts that repeat nothing have none.
type reuse struct {
	changed, evicted, unexplained, repeated stats.Value // tokens
	repeats, like                           key
	part, byte                              uint32 // part is a place in the table's
}

// part is that of a request in which its prompt changed.
type part struct{ name, role string }

func reuseOf(request *record.Request) (kept reuse, changed part) {
	r := request.Reuse
	if sent := request.Resent; r == nil && sent != nil {
		r = &record.Reuse{Unexplained: max(0, sent.Tokens), Changed: max(0, sent.Changed), ChangedAt: sent.ChangedAt}
	}
	if r == nil {
		return kept, changed
	}
	kept = reuse{changed: stats.Value(r.Changed), evicted: stats.Value(r.Evicted), unexplained: stats.Value(r.Unexplained)}
	if r.Repeats != nil {
		kept.repeats, kept.repeated = ParseID(r.Repeats.ID).key(), stats.Value(r.Repeats.Tokens)
	}
	if c := r.ChangedAt; c != nil {
		kept.like, kept.byte, changed = ParseID(c.Like).key(), uint32(min(max(0, c.Byte), math.MaxUint32)), part{c.Part, c.Role}
	}
	return kept, changed
}

func (t *Table) setReuse(r *Row, kept reuse, changed part) {
	if kept == (reuse{}) {
		return
	}
	place, known := t.partAt[changed]
	if !known {
		// They are copied, or would keep their whole line in memory.
		changed = part{strings.Clone(changed.name), strings.Clone(changed.role)}
		place, t.parts = uint32(len(t.parts)), append(t.parts, changed)
		t.partAt[changed] = place
	}
	kept.part = place
	r.reuse = 1 + t.reuses.add([]reuse{kept})
}

func (t *Table) reuseOf(r *Row) reuse {
	if r.reuse == 0 {
		return reuse{}
	}
	return t.reuses.from(r.reuse - 1)[0]
}

// Fates are the tokens of each of a prompt's fates, or of many prompts'.
type Fates [record.FateCount]float64

func (k reuse) fates(r *Row) (f Fates) {
	if r.HasReuse {
		f = Fates{record.Cached: float64(r.Cached), record.Changed: float64(k.changed), record.Evicted: float64(k.evicted), record.UnexplainedMiss: float64(k.unexplained)}
		f[record.New] = max(0, r.Size().Or(0)-f.Sum())
	}
	return f
}

// Fates are all 0 for a request without reuse.
func (t *Table) Fates(r *Row) Fates {
	r = t.computing(r)
	f := t.reuseOf(r).fates(r)
	if elsewhere := t.abroadOf(r).elsewhere; elsewhere > 0 {
		f.takeElsewhere(float64(elsewhere))
	}
	return f
}

// Changed returns the tokens that were sent before, and come after a change.
func (t *Table) Changed(r *Row) float64 {
	if r.HasReuse {
		return t.Fates(r)[record.Changed]
	}
	return float64(t.reuseOf(r).changed)
}

// Resent returns the tokens at a prompt's start that were sent before, if nothing says what the cache did for them.
func (t *Table) Resent(r *Row) float64 {
	if r.HasReuse {
		return 0
	}
	return float64(t.reuseOf(r).unexplained)
}

// Add adds another's.
func (f *Fates) Add(o Fates) {
	for i := range f {
		f[i] += o[i]
	}
}

// Sum is all the tokens.
func (f Fates) Sum() float64 { return stats.Sum(f[:]) }

// Share is one fate's part of the tokens, or NaN if there are none.
func (f Fates) Share(fate record.Fate) float64 { return f[fate] / f.Sum() }

// ChangedAt returns where a prompt changed, without the other request's id, or nil.
func (t *Table) ChangedAt(r *Row) *record.Change {
	k := t.reuseOf(r)
	if t.Changed(r) <= 0 || t.parts[k.part].name == "" {
		return nil
	}
	return &record.Change{Part: t.parts[k.part].name, Role: t.parts[k.part].role, Byte: int(k.byte)}
}

// HitRate is the share of a request's prompt that was cached: its own if the record has that, else
// that of all requests in the engine's interval.
func (t *Table) HitRate(r *Row) stats.Value {
	if r.Asks&record.AsksKV != 0 { // whatever it reports, this engine computed none of it
		return 1
	}
	// Some versions leave a count of zero out.
	if (r.Cached.Known() && r.Size() > 0) || (t.Server(r).reportsCached && r.Prompt > 0) {
		return min(1, stats.Value(r.Cached.Or(0))/r.Size())
	}
	// vLLM counts the query when it schedules the request, and publishes it with the first token.
	if in := t.Server(r).IntervalAt(r.Chunk()); r.TTFT.Known() && in != nil && in.Queries > 0 {
		return in.Hits / in.Queries
	}
	return stats.Unknown
}

// Uncached is the number of prompt tokens that had to be computed.
func (t *Table) Uncached(r *Row) stats.Value {
	return r.Size() * stats.Value(1-t.HitRate(r).Or(0))
}
