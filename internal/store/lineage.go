package store

import (
	"iter"
	"math"

	"ttftproxy/internal/stats"
)

// Link says what one request's prompt has in common with the earlier ones among some rows.
type Link struct {
	// Shared is how many of its first tokens are those of the prompt and reply of the row at Parent. The last of them is
	// the parent's own, and so beyond what that shares.
	Parent, Shared int32
	// Cached is its hits if the cache has all of those.
	Cached int32
}

// Lineage links each of some rows, of any replicas, to an earlier one, or returns nil if no record says what it repeats. A request
// that is mended is linked as if its prompt had not changed.
func (t *Table) Lineage(rows Rows, mended func(*Row) bool) []Link {
	if len(t.reuses) == 0 && t.sharing.abroad == nil {
		return nil
	}
	links, places := make([]Link, len(rows)), make([]int32, t.count) // places are counted from 1
	// The first request to repeat one that is not among the rows stands in for that.
	standIns := map[key]int32{}
	for i, r := range rows.Each() {
		k := t.reuseOf(r)
		hits := t.Hits(r)
		parent, shared, possible := k.repeats, k.repeated, hits+k.evicted
		if k.changed > 0 && mended != nil && mended(r) {
			parent, shared, possible, hits = k.like, possible+k.changed, possible+k.changed, hits+k.changed
		}
		if a := t.abroadOf(r); a.shared > shared && places[a.with] > 0 {
			parent, shared, possible = t.row(a.with).ID.key(), a.shared, max(possible, a.shared-k.unexplained)
		}
		var link Link
		if other := t.find(parent); shared > 0 && other != nil && places[other.number] > 0 {
			link = Link{places[other.number] - 1, tokens(min(shared, other.Size()+stats.Value(other.Output.Or(1))-1)), tokens(possible)}
		} else if standIn, known := standIns[parent]; known && shared > 0 {
			shared = min(shared, max(t.reuseOf(rows[standIn]).repeated, stats.Value(links[standIn].Cached)))
			link = Link{standIn, tokens(shared), tokens(max(hits, min(possible, shared)))}
		} else if link.Cached = tokens(hits); shared > 0 {
			standIns[parent] = int32(i)
		}
		link.Shared = min(link.Shared, tokens(r.Size()))
		for link.Shared > 0 && link.Shared <= links[link.Parent].Shared {
			link.Parent = links[link.Parent].Parent
		}
		links[i], places[r.number] = link, int32(i)+1
	}
	return links
}

// Hits is a request's cached tokens, or 0 if those are not known.
func (t *Table) Hits(r *Row) stats.Value { return stats.Value((r.Size() - t.Uncached(r)).Or(0)) }

func tokens(v stats.Value) int32 { return int32(min(max(0, math.Round(v.Or(0))), math.MaxInt32)) }

// Ancestry yields the earlier requests whose tokens a prompt begins with, the latest first, and how many of their own each gives.
func Ancestry(links []Link, i int) iter.Seq2[int, int] {
	return func(yield func(ancestor, tokens int) bool) {
		for link := links[i]; link.Shared > 0; link = links[link.Parent] {
			if !yield(int(link.Parent), int(link.Shared-links[link.Parent].Shared)) {
				return
			}
		}
	}
}
