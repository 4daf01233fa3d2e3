package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash/maphash"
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

func (t *Table) row(number uint32) *Row { return &t.blocks[number/rowsPerBlock][number%rowsPerBlock] }

func (t *Table) find(k key) *Row {
	if r := t.byID.find(t, k); r != nil {
		return t.whole(r)
	}
	return nil
}

// idIndex finds the first row with a key. It is a hash table of the rows' numbers, in a third of a map's room.
type idIndex []idSlot

// idSlot has some bits of its key's hash, or 0 if it is empty.
type idSlot struct {
	tag    uint8
	number [4]byte
}

// slot returns that of a key, or the empty one in which it belongs.
func (x idIndex) slot(t *Table, k key) (_ *idSlot, tag uint8) {
	hash, last := maphash.Comparable(t.seed, k), len(x)-1
	i, tag := int(hash>>8)&last, max(1, uint8(hash))
	for x[i].tag != 0 && (x[i].tag != tag || x[i].row(t).ID.key() != k) {
		i = (i + 1) & last
	}
	return &x[i], tag
}

func (s *idSlot) row(t *Table) *Row { return t.row(binary.LittleEndian.Uint32(s.number[:])) }

func (x idIndex) find(t *Table, k key) *Row {
	if len(x) == 0 {
		return nil
	}
	if slot, _ := x.slot(t, k); slot.tag != 0 {
		return slot.row(t)
	}
	return nil
}

// add takes a table's latest row.
func (x *idIndex) add(t *Table, r *Row) {
	if int(r.number) >= len(*x)/4*3 {
		*x = make(idIndex, max(64, 2*len(*x)))
		for _, block := range t.blocks {
			budget.Pause()
			for i := range block {
				x.insert(t, &block[i])
			}
		}
	}
	x.insert(t, r)
}

func (x idIndex) insert(t *Table, r *Row) {
	if slot, tag := x.slot(t, r.ID.key()); slot.tag == 0 {
		slot.tag = tag
		binary.LittleEndian.PutUint32(slot.number[:], r.number)
	}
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
