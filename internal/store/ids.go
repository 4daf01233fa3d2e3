package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// ID is a timing id. One that the proxy did not make is kept as a hash.
type ID [16]byte

// ParseID reads a timing id.
func ParseID(text string) (id ID) {
	if len(text) == 2*len(id) {
		if _, err := hex.Decode(id[:], []byte(text)); err == nil {
			return id
		}
	}
	sum := sha256.Sum256([]byte(text))
	return ID(sum[:len(id)])
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// key is an ID in half the room, for the references to it, of which there are several for each request.
type key [2]uint32

func (id ID) key() key {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(id[4*i:]) }
	return key{word(0) ^ word(2), word(1) ^ word(3)}
}

// Wait is the time that a request waited for another's prompt.
type Wait struct {
	other key
	Ms    stats.Value
}

// Waits returns whose prompts a request waited for, longest first.
func (t *Table) Waits(r *Row) []Wait { return t.waits.from(r.waits)[:r.waitCount] }

// Culprit returns the request that was waited for, or nil if the table lacks it.
func (t *Table) Culprit(w Wait) *Row { return t.find(w.other) }

// Find returns the request with a timing id, ended or running, or nil.
func (t *Table) Find(id string) *Row { return t.find(ParseID(id).key()) }

// indexByID returns the rows' numbers in the order of their keys.
func (t *Table) indexByID() []uint32 {
	index := make([]uint32, t.count)
	for i := range index {
		index[i] = uint32(i)
	}
	budget.SortFunc(index, func(a, b uint32) int { return t.compareKey(a, t.row(b).ID.key()) })
	return index
}

func (t *Table) row(number uint32) *Row { return &t.blocks[number/rowsPerBlock][number%rowsPerBlock] }

func (t *Table) compareKey(number uint32, k key) int {
	own := t.row(number).ID.key()
	return slices.Compare(own[:], k[:])
}

func (t *Table) find(k key) *Row {
	index := t.byID()
	i, found := slices.BinarySearchFunc(index, k, t.compareKey)
	if !found {
		return nil
	}
	return t.whole(t.row(index[i]))
}

// PlainID returns the trace's id if a whole traceparent is given, and else the id as it is.
func PlainID(id string) string { return cmp.Or(record.TraceID([]byte(id)), id) }

// LeastPrefix is the shortest start of a timing id that stands for it.
const LeastPrefix = 4

// HasID returns a test for the requests that have an id: any of their own, or the start of their timing id.
func HasID(id string) func(*record.Request) bool {
	id = PlainID(id)
	prefix := strings.TrimRight(id, "….")
	return func(r *record.Request) bool {
		starts := func(h record.Hop) bool { return len(prefix) >= LeastPrefix && strings.HasPrefix(h.ID, prefix) }
		return r.HasID(id) || starts(record.Hop{ID: r.ID}) || slices.ContainsFunc(r.Hops, starts)
	}
}
