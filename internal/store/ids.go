package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"sort"
	"strings"

	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/timing"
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

func (k key) number() uint64 { return uint64(k[0])<<32 | uint64(k[1]) }

// keyed is an entry of the index by id. The key is in it, so that a search need not fetch each row.
type keyed struct {
	key   key
	place uint32 // in All, or beyond that in Open
}

// Wait is the time that a request waited for another's prompt.
type Wait struct {
	other key
	Ms    stats.Value
}

func (t *Table) addWaits(row *Row, waits []timing.Wait) {
	waits = waits[:min(len(waits), waitsPerBlock, 255)]
	if len(waits) == 0 {
		return
	}
	if n := len(t.waits); n == 0 || len(t.waits[n-1])+len(waits) > waitsPerBlock {
		t.waits = append(t.waits, nil)
	}
	block := &t.waits[len(t.waits)-1]
	row.firstWait, row.waits = uint32((len(t.waits)-1)*waitsPerBlock+len(*block)), uint8(len(waits))
	for _, w := range waits {
		*block = append(*block, Wait{ParseID(w.ID).key(), stats.Value(w.Ms)})
	}
}

// waitsPerBlock keeps the lists of waits short, so that growing one never takes twice the memory.
const waitsPerBlock = 1 << 14

// Waits returns whose prompts a request waited for, longest first.
func (t *Table) Waits(r *Row) []Wait {
	if r.waits == 0 {
		return nil
	}
	return t.waits[r.firstWait/waitsPerBlock][r.firstWait%waitsPerBlock:][:r.waits]
}

// Culprit returns the request that was waited for, or nil if the table lacks it.
func (t *Table) Culprit(w Wait) *Row { return t.find(w.other) }

// Find returns the request with a timing id, ended or running, or nil.
func (t *Table) Find(id string) *Row { return t.find(ParseID(id).key()) }

func (t *Table) find(k key) *Row {
	row := func(place int) *Row {
		if place < len(t.All) {
			return t.All[place]
		}
		return t.Open[place-len(t.All)]
	}
	if t.byKey == nil {
		t.byKey = make([]keyed, len(t.All)+len(t.Open))
		for place := range t.byKey {
			t.byKey[place] = keyed{row(place).ID.key(), uint32(place)}
		}
		slices.SortFunc(t.byKey, polite.Compare(func(a, b keyed) int { return cmp.Compare(a.key.number(), b.key.number()) }))
	}
	i := sort.Search(len(t.byKey), func(i int) bool { return t.byKey[i].key.number() >= k.number() })
	if i == len(t.byKey) || t.byKey[i].key != k {
		return nil
	}
	return row(int(t.byKey[i].place))
}

// LeastPrefix is the shortest start of a timing id that stands for it.
const LeastPrefix = 4

// HasID returns a test for the requests that have an id: any of their own, or the start of their timing id.
func HasID(id string) func(*timing.Record) bool {
	id = PlainID(id)
	prefix := strings.TrimRight(id, "….")
	return func(r *timing.Record) bool {
		return r.HasID(id) || (len(prefix) >= LeastPrefix && strings.HasPrefix(r.ID, prefix))
	}
}
