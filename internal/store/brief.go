package store

import (
	"encoding/binary"
	"math"
	"slices"
	"unique"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// brief is all that analysis needs of a request, in a fifth of its record's room. One that is kept is not changed.
type brief struct {
	Row
	Kind    unique.Handle[Kind]
	labels  []label
	waited  []Wait
	packed  packedGaps
	reuse   reuse
	changed part
	clues   clues
	marks   keptMarks
}

// Kind is what many requests have in common, apart from their labels.
type Kind struct {
	Model, Endpoint, Instance, Dialect string
	Outcome                            record.Outcome // "" while it runs
	// StepClock, Unmeasured and TimedBy are the record's reasons, and the source of its engine timings.
	StepClock, Unmeasured, TimedBy string
	// Prefills says that the request is the first half of one whose output comes from another engine.
	Prefills bool
	// Tool and Untimed are the record's.
	Tool    string
	Untimed bool
}

type label struct{ name, value string }

func kindOf(r *record.Request) Kind {
	k := Kind{r.Model, r.Endpoint, r.Instance, r.Dialect, r.Outcome, r.StepClock, r.Unmeasured, "", r.Asked != nil && r.Asked.KVTransfer == record.SendsKV, r.Tool, r.Untimed}
	if r.Engine != nil {
		k.TimedBy = r.Engine.Source
	}
	return k
}

func newBrief(r *record.Request) *brief {
	b := &brief{labels: make([]label, 0, len(r.Labels))}
	b.fill(r)
	return b
}

// fill uses the room of the brief's lists again.
func (b *brief) fill(r *record.Request) {
	b.Row, b.Kind, b.packed = newRow(r), unique.Make(kindOf(r)), b.packed[:0].with(r.ITL)
	b.reuse, b.changed = reuseOf(r)
	b.clues, b.labels, b.waited = cluesOf(r), b.labels[:0], slices.Grow(b.waited[:0], len(r.WaitedFor))
	b.marks.fill(r.Marks, &b.Row)
	for name, value := range r.Labels {
		b.labels = append(b.labels, label{name, value})
	}
	for _, w := range r.WaitedFor[:min(len(r.WaitedFor), math.MaxUint8)] {
		b.waited = append(b.waited, Wait{ParseID(w.ID).key(), stats.Value(w.Ms)})
	}
}

func (b *brief) Bytes() int {
	const fixed, perLabel, perWait = 480, 48, 12
	n := fixed + perLabel*len(b.labels) + perWait*len(b.waited) + cap(b.packed) + markBytes*cap(b.marks.list)
	for _, l := range b.labels {
		n += len(l.value)
	}
	return n
}

// packedGaps is a histogram in about two bytes a bucket, as varints: the count, the sum and the longest in
// microseconds, the number of buckets, and each one's distance from the last and its count.
type packedGaps []byte

func packGaps(itl *record.ITL) packedGaps { return packedGaps(nil).with(itl) }

// with appends a histogram.
func (p packedGaps) with(itl *record.ITL) packedGaps {
	h := itl.Orderly()
	packed := slices.Grow(p, 12+2*len(h.Buckets))
	for _, n := range []int{h.Count, int(math.Round(min(1e3*h.Sum, 1<<62))), int(math.Round(1e3 * h.Max)), len(h.Buckets)} {
		packed = binary.AppendVarint(packed, int64(n))
	}
	last := 0
	for _, b := range h.Buckets {
		packed, last = binary.AppendVarint(binary.AppendVarint(packed, int64(b.Index-last)), int64(b.Count)), b.Index
	}
	return packed
}

// addTo ignores whatever follows the histogram's own bytes.
func (p packedGaps) addTo(sum *record.Histogram) {
	next := func() int {
		n, size := binary.Varint(p)
		p = p[size:]
		return int(n)
	}
	var room [32]record.Bucket
	h := record.Histogram{Count: next(), Sum: float64(next()) / 1e3, Max: float64(next()) / 1e3, Buckets: room[:0]}
	index := 0
	for range next() {
		index += next()
		h.Buckets = append(h.Buckets, record.Bucket{Index: index, Count: next()})
	}
	sum.Merge(h)
}

// arena holds many short lists without a pointer to each. Its blocks are small, so growing never takes twice the memory.
type arena[T any] [][]T

const arenaBlock = 1 << 14

// add returns the place of a list, which must fit a block.
func (a *arena[T]) add(list []T) uint32 {
	if n := len(*a); n == 0 || len((*a)[n-1])+len(list) >= arenaBlock {
		*a = append(*a, make([]T, 0, arenaBlock))
	}
	last := len(*a) - 1
	place := last*arenaBlock + len((*a)[last])
	(*a)[last] = append((*a)[last], list...)
	return uint32(place)
}

// from returns the list at a place, and what follows it in its block.
func (a arena[T]) from(place uint32) []T { return a[place/arenaBlock][place%arenaBlock:] }
