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

// keyed is an entry of the index by id. The key is in it, so that a search need not fetch each row.
type keyed struct {
	key    key
	number uint32
}

func (k keyed) compare(o keyed) int {
	return cmp.Or(cmp.Compare(k.key[0], o.key[0]), cmp.Compare(k.key[1], o.key[1]))
}

func (t *Table) indexByID() []keyed {
	index := make([]keyed, 0, t.count)
	for _, block := range t.blocks {
		for i := range block {
			index = append(index, keyed{block[i].ID.key(), block[i].number})
		}
	}
	budget.SortFunc(index, keyed.compare)
	return index
}

func (t *Table) find(k key) *Row {
	index := t.byID()
	i, found := slices.BinarySearchFunc(index, keyed{key: k}, keyed.compare)
	if !found {
		return nil
	}
	return &t.blocks[index[i].number/rowsPerBlock][index[i].number%rowsPerBlock]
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
		return r.HasID(id) || (len(prefix) >= LeastPrefix && strings.HasPrefix(r.ID, prefix))
	}
}
