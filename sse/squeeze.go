package sse

// keptString is where a long string is cut. It leaves maxText bytes even if each was escaped.
const keptString = 6*maxText + 6

// squeezer shortens a JSON document as it passes, to one that means the same to a Reader. It cuts long
// strings, and keeps only the first element of each array that a Reader does not count or walk. What makes
// an event large is one of those: text, token ids of the prompt, log probabilities or embeddings.
//
// It checks nothing. A broken document stays broken, unless the fault was in what is dropped.
type squeezer struct {
	open    []container // outermost first, up to the one whose rest is being dropped
	dropped int         // how deep into that rest, counting that container; 0 if nothing is being dropped

	inString bool
	escaped  bool
	length   int  // of the current string
	hex      int  // digits still to come of a \u escape
	cut      bool // the rest of the current string is dropped
	wanted   bool // the last string was the key of an array that is kept whole
}

type container uint8

const (
	whole container = iota // an object, or an array that is kept whole
	firstOnly
)

// matters marks the bytes that a dropped stretch must still be read for.
var matters = [256]bool{'"': true, '[': true, ']': true, '{': true, '}': true}

// append adds to dst what is kept of the next piece. dst holds what was kept of the earlier ones.
func (q *squeezer) append(dst, p []byte) []byte {
	for i := 0; i < len(p); i++ {
		switch c := p[i]; {
		case q.inString:
			dst = q.inStringByte(dst, c)
			for (q.cut || q.dropped > 0) && q.inString && !q.escaped && i+1 < len(p) && p[i+1] != '"' && p[i+1] != '\\' {
				i++
			}
		case q.dropped == 0:
			dst = q.structure(dst, c)
		case matters[c]:
			dst = q.droppedByte(dst, c)
		}
	}
	return dst
}

func (q *squeezer) inStringByte(dst []byte, c byte) []byte {
	if c == '"' && !q.escaped {
		q.inString = false
		if q.dropped > 0 {
			return dst
		}
		key := dst[len(dst)-q.length:]
		q.wanted = string(key) == "choices" || string(key) == "token_ids"
		return append(dst, c)
	}
	q.cut = q.cut || (q.length >= keptString && !q.escaped && q.hex == 0)
	q.hex = max(0, q.hex-1)
	if q.escaped && c == 'u' {
		q.hex = 4
	}
	q.escaped = !q.escaped && c == '\\'
	if q.cut || q.dropped > 0 {
		return dst
	}
	q.length++
	return append(dst, c)
}

func (q *squeezer) beginString() { q.inString, q.length, q.hex, q.cut = true, 0, 0, false }

func (q *squeezer) structure(dst []byte, c byte) []byte {
	switch {
	case c == '"':
		q.beginString()
	case c == '[' && !q.wanted:
		q.open = append(q.open, firstOnly)
	case c == '[' || c == '{':
		q.open, q.wanted = append(q.open, whole), false
	case (c == ']' || c == '}') && len(q.open) > 0:
		q.open = q.open[:len(q.open)-1]
	case c == ',' && len(q.open) > 0 && q.open[len(q.open)-1] == firstOnly:
		q.dropped = 1
		return dst
	case c <= ' ' && len(dst) > 0 && dst[len(dst)-1] <= ' ':
		return dst
	}
	return append(dst, c)
}

func (q *squeezer) droppedByte(dst []byte, c byte) []byte {
	switch c {
	case '"':
		q.beginString()
	case '[', '{':
		q.dropped++
	default:
		if q.dropped--; q.dropped == 0 {
			return q.structure(dst, c)
		}
	}
	return dst
}
