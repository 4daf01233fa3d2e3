package sse

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"
)

const (
	// maxDepth bounds the nesting of a value that is skipped. Real replies nest about 10 deep.
	maxDepth = 1000
	// maxText bounds an id or a model name, both of which a client can choose.
	maxText = 256
)

// scanner walks the structure of one JSON document, once and without allocating. JSON libraries
// allocate for every string with an escape, which a token often is. After a fault it sets bad and
// every method returns at once, so callers check only at the end.
type scanner struct {
	b   []byte
	i   int
	bad bool
	// textFrom and textTo are the ends of the last token's text that was read, if any.
	textFrom, textTo int
}

func (s *scanner) fail() {
	s.bad, s.i = true, len(s.b)
}

// peek returns the first byte of the next token, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.i < len(s.b); s.i++ {
		if c := s.b[s.i]; c > ' ' {
			return c
		}
	}
	return 0
}

// enter steps into the object or array that opens with c. Any other value is skipped.
func (s *scanner) enter(c byte) bool {
	if s.peek() != c {
		s.skip()
		return false
	}
	s.i++
	return true
}

// more reports whether the container that closes with c has another element.
func (s *scanner) more(c byte) bool {
	switch s.peek() {
	case c:
		s.i++
		return false
	case 0:
		s.fail()
		return false
	case ',':
		s.i++
	}
	return true
}

// members yields each key of an object. The loop's body must consume the value.
func (s *scanner) members(yield func(key []byte) bool) {
	if !s.enter('{') {
		return
	}
	for s.more('}') {
		if s.peek() != '"' {
			s.fail()
			return
		}
		key := s.rawString()
		if s.peek() != ':' {
			s.fail()
			return
		}
		s.i++
		if !yield(key) {
			return
		}
	}
}

// elements yields the position of each element of an array. The loop's body must consume it.
func (s *scanner) elements(yield func(i int) bool) {
	if !s.enter('[') {
		return
	}
	for i := 0; s.more(']'); i++ {
		if !yield(i) {
			return
		}
	}
}

// rawString returns a string's bytes with their escapes, as far as they go, or nil for any other value.
func (s *scanner) rawString() []byte {
	if s.peek() != '"' {
		s.skip()
		return nil
	}
	b, start := s.b, s.i+1
	for i := start; i < len(b); i++ {
		switch b[i] {
		case '"':
			s.i = i + 1
			return b[start:i]
		case '\\':
			i++
		}
	}
	s.fail()
	return b[start:]
}

// filled consumes a value and reports whether it is a string, array or object with something in it.
func (s *scanner) filled() bool {
	switch s.peek() {
	case '"':
		return len(s.rawString()) > 0
	case '[', '{':
		start := s.i
		s.i++
		c := s.peek()
		s.i = start
		s.skip()
		return c != ']' && c != '}' && c != 0
	default:
		s.skip()
		return false
	}
}

// text is filled for the value that holds a token's text.
func (s *scanner) text() bool {
	if s.peek() != '"' {
		return s.filled()
	}
	s.textFrom = s.i + 1
	s.textTo = s.textFrom + len(s.rawString())
	return s.textTo > s.textFrom
}

func (s *scanner) skip() {
	for depth := 0; ; {
		switch s.peek() {
		case '"':
			s.rawString()
		case '{', '[':
			s.i++
			depth++
		case '}', ']':
			s.i++
			depth--
		case ',', ':':
			s.i++
			if depth == 0 {
				s.fail()
			}
		default:
			s.literal()
		}
		if depth < 0 || depth > maxDepth {
			s.fail()
		}
		if depth == 0 || s.bad {
			return
		}
	}
}

// literal consumes a number, true, false or null.
func (s *scanner) literal() []byte {
	b, start, i := s.b, s.i, s.i
	for ; i < len(b); i++ {
		c := b[i]
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && c != '-' && c != '+' && c != '.' {
			break
		}
	}
	if s.i = i; i == start {
		s.fail()
	}
	return b[start:i]
}

// number consumes a value and returns it if it is a number of at least zero, else Unknown.
func (s *scanner) number() float64 {
	if c := s.peek(); c < '0' || c > '9' {
		s.skip()
		return Unknown
	}
	text := s.literal()
	if len(text) == 1 {
		return float64(text[0] - '0')
	}
	v, err := strconv.ParseFloat(string(text), 64)
	if err != nil || v > math.MaxInt32 {
		return Unknown
	}
	return v
}

// textOnce consumes a value and stores it in dst, if it is a string and dst is still empty.
func (s *scanner) textOnce(dst *string) {
	raw := s.rawString()
	if *dst != "" || len(raw) == 0 || s.bad {
		return
	}
	var text string
	if bytes.IndexByte(raw, '\\') < 0 {
		text = string(raw[:min(len(raw), maxText)])
	} else if json.Unmarshal(s.b[s.i-len(raw)-2:s.i], &text) != nil {
		return
	}
	*dst = strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxText)], "?"))
}
