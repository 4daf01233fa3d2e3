package prompt

import (
	"math"
	"strings"
)

// The classes of byte. A tokenizer makes one token of a common word, and several of a rare one, a number or some marks.
const (
	vowel = iota
	consonant
	rareLetter
	capital
	space
	digit
	mark
	nonASCII
	byteClasses
)

// classOnes has a 1 in the byte of each byte's class, so that one addition counts it.
var classOnes = func() (ones [256]uint64) {
	for c := range ones {
		class := mark
		switch {
		case strings.ContainsRune("aeiou", rune(c)):
			class = vowel
		case strings.ContainsRune("jkqvwxyz", rune(c)):
			class = rareLetter
		case c >= 'a' && c <= 'z':
			class = consonant
		case c >= 'A' && c <= 'Z':
			class = capital
		case c == ' ':
			class = space
		case c >= '0' && c <= '9':
			class = digit
		case c >= 0x80:
			class = nonASCII
		}
		ones[c] = 1 << (8 * class)
	}
	return ones
}()

func countClasses(counts *[byteClasses]uint16, text []byte, times uint16) {
	for len(text) > 0 {
		part := text[:min(len(text), math.MaxUint8)]
		text = text[len(part):]
		var sum uint64
		for ; len(part) >= 4; part = part[4:] {
			sum += classOnes[part[0]] + classOnes[part[1]] + (classOnes[part[2]] + classOnes[part[3]])
		}
		for _, c := range part {
			sum += classOnes[c]
		}
		for class := range counts {
			counts[class] += times * uint16(uint8(sum>>(8*class)))
		}
	}
}

// What a Size counts, after the bytes of each class.
const (
	perPrompt = byteClasses + iota
	perMessage
	perMedia
	perTokenID
	perUnreadByte
	perUnshown // a prompt that has more than its body shows
	// These bytes are in their classes too. A template may leave them out, or add to them.
	perToolByte
	perReasoningByte
	amounts
)

// Size is all that the tokens of a prompt, or of some of it, are estimated from.
type Size [amounts]float32

// SizeOf adds up some pieces.
func SizeOf(pieces []Piece) (s Size) {
	for i := range pieces {
		s.addPiece(&pieces[i])
	}
	return s
}

func (s *Size) addPiece(p *Piece) {
	switch {
	case p.kind == opening:
		s[perMessage]++
		return
	case p.kind == media:
		s[perMedia]++
		return
	case p.kind == tokenIDs:
		s[perTokenID] += float32(p.bytes[mark]) // a comma follows each
		return
	case p.kind == reasoning:
		s[perReasoningByte] += float32(p.Length())
	case p.section == toolsSection:
		s[perToolByte] += float32(p.Length())
	}
	for class, count := range p.bytes {
		s[class] += float32(count)
	}
}

// Unread is the size of a body that was not read.
func Unread(bytes int64) Size { return Size{perPrompt: 1, perUnreadByte: float32(bytes)} }

// Sound is the size of a body that is one recording, whatever its bytes.
func Sound() Size { return Size{perPrompt: 1, perMedia: 1} }

// Add adds some times another size.
func (s *Size) Add(times float64, o Size) {
	for i := range s {
		s[i] += float32(times) * o[i]
	}
}

// Empty reports whether it counts no text, media or ids.
func (s *Size) Empty() bool { return *s == Size{perPrompt: s[perPrompt], perMessage: s[perMessage]} }

// Partial reports whether it counts a prompt that has more than its body shows.
func (s *Size) Partial() bool { return s[perUnshown] > 0 }

// HasMedia reports whether it counts an image or a sound, whose tokens and time vary widely.
func (s *Size) HasMedia() bool { return s[perMedia] > 0 }
