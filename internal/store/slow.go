package store

import (
	"container/heap"
	"math"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

const (
	// leastNotable is the least weight of a request that is kept beyond its turn.
	leastNotable = 150
	// failureWeight is the least that a failure weighs, however quick it was.
	failureWeight = 500
	// notableHalfLife, in milliseconds, lets this hour's lesser incident push out last night's.
	notableHalfLife = 30 * 60e3
)

// Weight says, in milliseconds, how much there is to learn from a request: how long it waited or stalled,
// or made others wait.
func Weight(r *record.Request) float64 {
	weight := max(stats.ValueOf(r.DelayedOthers).Or(0), Waited(r).Or(0))
	if r.Stall != nil {
		weight = max(weight, r.Stall.Length/2) // one long step stalls every stream, and any few of them show it
	}
	if r.Outcome.Failed() {
		weight = max(weight, failureWeight)
	}
	return weight
}

// Waited is a stream's TTFT, or how long it has gone without a token.
func Waited(r *record.Request) stats.Value {
	if r.TTFT == nil && r.Stream && r.Outcome != record.OK && r.Unmeasured == "" {
		return stats.ValueOf(r.Duration)
	}
	return stats.ValueOf(r.TTFT)
}

// notables keeps the weightiest of the requests that are no longer among the latest.
type notables struct {
	heap  byRank
	byID  map[string]*record.Request
	bytes int
}

// offer keeps a request if it weighs enough.
func (n *notables) offer(r *record.Request) (kept bool) {
	weight := Weight(r)
	if weight < leastNotable {
		return false
	}
	heap.Push(&n.heap, ranked{r, math.Log2(weight) + Millis(r.Time)/notableHalfLife})
	n.byID[r.ID], n.bytes = r, n.bytes+r.Bytes()
	return true
}

func (n *notables) popLeast() *record.Request {
	least := heap.Pop(&n.heap).(ranked).record
	delete(n.byID, least.ID)
	n.bytes -= least.Bytes()
	return least
}

type ranked struct {
	record *record.Request
	rank   float64
}

// byRank implements heap.Interface, with the lowest rank on top.
type byRank []ranked

func (h byRank) Len() int           { return len(h) }
func (h byRank) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h byRank) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byRank) Push(x any)        { *h = append(*h, x.(ranked)) }

func (h *byRank) Pop() any {
	last := len(*h) - 1
	x := (*h)[last]
	(*h)[last], *h = ranked{}, (*h)[:last]
	return x
}
