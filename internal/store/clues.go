package store

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"sort"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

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
	if r.RequestBytes != nil {
		c.shared[sizeClue] = uint32(maphash.String(clueSeed, r.Endpoint)^maphash.Comparable(clueSeed, *r.RequestBytes)) | 1
	}
	for i, text := range [sizeClue]string{r.ResponseID, r.RequestID, r.TraceID} {
		if text != "" {
			c.shared[i] = uint32(maphash.String(clueSeed, text)) | 1
		}
	}
	return c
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
