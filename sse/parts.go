package sse

import "bytes"

// readParts reads content that comes in typed parts, as in [{"type":"thinking","thinking":"…"}], and says what it
// shows: Answer, Reasoning or Empty.
func readParts(s *scanner) Kind { return readContent(s, 0) }

// deepestParts is more than any API nests: a list of parts, a part, and within a thinking part the same again.
const deepestParts = 6

func readContent(s *scanner, depth int) Kind {
	kind := Empty
	switch opening := s.peek(); {
	case opening == '[' && depth < deepestParts:
		for range s.elements {
			kind = max(kind, readContent(s, depth+1))
		}
	case opening == '{' && depth < deepestParts:
		kind = readPart(s, depth+1)
	case s.filled():
		kind = Answer
	}
	return kind
}

func readPart(s *scanner, depth int) Kind {
	kind, isReasoning := Empty, false
	for key := range s.members {
		switch string(key) {
		case "type":
			name := s.rawString()
			isReasoning = bytes.Contains(name, []byte("thinking")) || bytes.Contains(name, []byte("reasoning"))
		case "thinking", "reasoning":
			kind = max(kind, min(readContent(s, depth), Reasoning))
		case "signature", "id", "format": // they describe the part, and are no output
			s.skip()
		default:
			kind = max(kind, readContent(s, depth))
		}
	}
	if isReasoning {
		return min(kind, Reasoning)
	}
	return kind
}
