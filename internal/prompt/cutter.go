package prompt

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"

	"github.com/minio/highwayhash"
)

// Key makes the hashes. Without it, a guessed text cannot be checked against them.
type Key struct {
	secret [32]byte
	factor uint64 // of the hash that says where to cut
	id     uint32 // 0 if no other process can have the key
}

// NewKey derives one from a secret. Without a secret it makes its own, whose hashes match those of no other process.
func NewKey(secret string) *Key {
	k := &Key{secret: sha256.Sum256([]byte("prompts " + cmp.Or(secret, rand.Text())))}
	if k.factor = k.hash(nil) | 1; secret != "" {
		k.id = uint32(k.hash([]byte("id"))) | 1
	}
	return k
}

func (k *Key) hash(data []byte) uint64 { return highwayhash.Sum64(data, k.secret[:]) }

// A text is cut where a hash of its last eight bytes is low, so an insertion moves only the next cut or two.
const longestPiece, window = 768, 8

// grain is how a text is cut. The start of each piece is skipped, which saves most of the work.
type grain struct {
	shortest int
	below    uint64
}

// A piece is about 300 bytes, or 70 tokens. Most changes are at the top of the first message, so the pieces there are about 64.
var usual, fine = grain{208, math.MaxUint64 / 96}, grain{32, math.MaxUint64 / 32}

const finelyCut = 256 // bytes

// cutAt returns the length of a text's first piece.
func (k *Key) cutAt(text []byte, g grain) int {
	text = text[:min(len(text), longestPiece)]
	if len(text) <= g.shortest {
		return len(text)
	}
	for rest := text[g.shortest-window:]; len(rest) > window; rest = rest[1:] {
		if binary.LittleEndian.Uint64(rest)*k.factor < g.below {
			return len(text) - len(rest) + window
		}
	}
	return len(text)
}

// cutter makes pieces of one text after another.
type cutter struct {
	secret *Key
	next   Piece // what the next one is, apart from its text
	done   int   // bytes of the text that have been cut
	uncut  []byte
	pieces []Piece
}

// write takes more of a text. The pieces do not depend on how it is divided among the calls.
func (c *cutter) write(text []byte) {
	if c.uncut = append(c.uncut, text...); len(c.uncut) < decodedBytes {
		return
	}
	if c.next.kind == media {
		c.fold()
	} else {
		c.cut(longestPiece)
	}
}

// end ends a text.
func (c *cutter) end() {
	if c.next.kind == media && len(c.uncut) > 0 {
		c.add(c.uncut)
		c.uncut = c.uncut[:0]
	}
	c.cut(1)
	c.done = 0
}

// After its first pieces a prompt is long enough for a part of each, one in some, to show what its text is like.
const countedWhole, sampledPart = 128, 4

// cut makes pieces for as long as that many bytes are left.
func (c *cutter) cut(least int) {
	rest := c.uncut
	for len(rest) >= least {
		g := usual
		if c.done < finelyCut && c.next.message <= 0 && c.next.section != toolsSection {
			g = fine
		}
		n := c.secret.cutAt(rest, g)
		if len(c.pieces) < countedWhole || c.next.kind == tokenIDs {
			countClasses(&c.next.bytes, rest[:n], 1)
		} else {
			countClasses(&c.next.bytes, rest[:n/sampledPart], sampledPart)
			c.next.bytes[consonant] += uint16(n % sampledPart)
		}
		c.add(rest[:n])
		rest, c.done = rest[n:], c.done+n
	}
	c.uncut = append(c.uncut[:0], rest...)
}

func (c *cutter) add(text []byte) {
	if c.next.hash = (c.secret.hash(text) + uint64(c.next.kind)) &^ reasoningBit; c.next.kind == reasoning {
		c.next.hash |= reasoningBit
	}
	if len(c.pieces) == cap(c.pieces) {
		c.pieces = slices.Grow(c.pieces, max(8, len(c.pieces))) // append would copy them five times over
	}
	c.pieces, c.next.bytes = append(c.pieces, c.next), [byteClasses]uint16{}
}

// fold puts the hash of an image's first bytes in their place, so that it ends as one piece.
func (c *cutter) fold() {
	rest := c.uncut
	for len(rest) >= decodedBytes {
		hash := c.secret.hash(rest[:decodedBytes])
		rest = rest[decodedBytes-8:]
		binary.LittleEndian.PutUint64(rest, hash)
	}
	c.uncut = append(c.uncut[:0], rest...)
}
