package record

import (
	"encoding/binary"
	"math"
)

// Marks are keyed hashes of a prompt up to some places in it, by which a reader finds what two prompts share. They begin with
// the id of their key. docs/how-it-works.md has the format.
type Marks []byte

// Mark is one place. Prompts that have the same Hash are the same up to it.
type Mark struct {
	Hash  uint64  // of 48 bits
	Share float64 // of the prompt's tokens that come before it
}

// MostMarks keeps a record's within 1 KB of JSON.
const MostMarks = 90

const keyBytes, markBytes, shareBits = 4, 8, 16

// NewMarks packs marks, which are in the prompt's order.
func NewMarks(key uint32, marks []Mark) Marks {
	packed := binary.BigEndian.AppendUint32(make(Marks, 0, keyBytes+markBytes*len(marks)), key)
	for _, m := range marks {
		packed = binary.BigEndian.AppendUint64(packed, m.Hash<<shareBits|uint64(math.Round(min(1, m.Share)*math.MaxUint16)))
	}
	return packed
}

// Key returns the id of the key, or 0 if there are no marks.
func (m Marks) Key() uint32 {
	if len(m) < keyBytes {
		return 0
	}
	return binary.BigEndian.Uint32(m)
}

// Each yields the marks.
func (m Marks) Each(yield func(Mark) bool) {
	for rest := m[min(len(m), keyBytes):]; len(rest) >= markBytes; rest = rest[markBytes:] {
		word := binary.BigEndian.Uint64(rest)
		if !yield(Mark{word >> shareBits, float64(uint16(word)) / math.MaxUint16}) {
			return
		}
	}
}
