// Package sse turns the bytes of a reply into events, and says what each event means in each of
// vLLM's APIs. It is pure: it imports no network, metrics or logging package and reads no clock.
package sse

import "bytes"

const (
	byteOrderMark = "\xef\xbb\xbf"
	// keptWhole is the size up to which an event is kept as it is. A larger one is squeezed as it passes.
	keptWhole = 8 << 10
	// keptSqueezed bounds what is kept even of that. It takes thousands of choices to reach.
	keptSqueezed = 1 << 20
	// keptBuffer is the most memory that a parser holds on to between events.
	keptBuffer = 4 << 10
	maxName    = 64
)

// event is one server-sent event. Its slices are valid until the parser is next used.
type event struct {
	name []byte
	data []byte
	cut  bool // data is only the start of an event that passed the size limit
}

type field uint8

const (
	inFieldName field = iota
	inData
	inEventName
	inIgnored // comments, id, retry and unknown fields
)

// parser reads the event stream format of the HTML standard (section 9.2.6) from pieces that may
// be cut anywhere. It reads at most limit bytes of one event.
type parser struct {
	limit     int
	size      int       // of the event's data so far
	squeezer  *squeezer // once that is large
	data      []byte
	name      []byte
	fieldName []byte
	field     field
	skipSpace bool // the next byte is the first of a value
	afterCR   bool
	started   bool // a line has begun, so a byte order mark is no longer special
	hasData   bool
	cut       bool
}

// next consumes p up to the end of the next event and returns the rest.
func (s *parser) next(p []byte) (ev event, rest []byte, ok bool) {
	if ev, rest, ok = s.wholeEvent(p); ok {
		return ev, rest, true
	}
	for len(p) > 0 {
		if s.afterCR {
			s.afterCR = false
			if p[0] == '\n' {
				p = p[1:]
				continue
			}
		}
		end := lineEnd(p)
		if end < 0 {
			s.take(p)
			break
		}
		s.take(p[:end])
		s.afterCR = p[end] == '\r'
		p = p[end+1:]
		if s.endLine() {
			if ev, ok = s.dispatch(); ok {
				return ev, p, true
			}
		}
	}
	return event{}, nil, false
}

// wholeEvent reads, without copying, the usual case: one complete "data: …\n\n".
func (s *parser) wholeEvent(p []byte) (event, []byte, bool) {
	const prefix = "data: "
	between := s.field == inFieldName && len(s.fieldName) == 0 && !s.hasData && len(s.name) == 0
	if !between || !bytes.HasPrefix(p, []byte(prefix)) {
		return event{}, nil, false
	}
	end := lineEnd(p)
	if end < 0 || end-len(prefix) > min(s.limit, keptWhole) || !bytes.HasPrefix(p[end:], []byte("\n\n")) {
		return event{}, nil, false
	}
	s.started, s.afterCR = true, false
	return event{data: p[len(prefix):end]}, p[end+2:], true
}

func lineEnd(p []byte) int {
	lf := bytes.IndexByte(p, '\n')
	if lf >= 0 {
		p = p[:lf]
	}
	if cr := bytes.IndexByte(p, '\r'); cr >= 0 {
		return cr
	}
	return lf
}

// take consumes a part of the current line.
func (s *parser) take(p []byte) {
	if s.field == inFieldName {
		name, value, found := bytes.Cut(p, []byte(":"))
		s.fieldName = appendCapped(s.fieldName, name, len(byteOrderMark)+len("event")+1)
		if !found {
			return
		}
		s.beginValue()
		p = value
	}
	if s.skipSpace && len(p) > 0 {
		s.skipSpace = false
		p = bytes.TrimPrefix(p, []byte(" "))
	}
	switch s.field {
	case inData:
		s.appendData(p)
	case inEventName:
		s.name = appendCapped(s.name, p, maxName)
	case inFieldName, inIgnored:
	}
}

func (s *parser) currentFieldName() []byte {
	if s.started {
		return s.fieldName
	}
	return bytes.TrimPrefix(s.fieldName, []byte(byteOrderMark))
}

func (s *parser) beginValue() {
	s.skipSpace = true
	switch string(s.currentFieldName()) {
	case "data":
		if s.hasData {
			s.appendData([]byte("\n"))
		}
		s.field, s.hasData = inData, true
	case "error": // no field of the standard's, but llama.cpp has sent its errors in one
		s.field, s.hasData, s.name = inIgnored, true, append(s.name[:0], "error"...)
	case "event":
		s.field, s.name = inEventName, s.name[:0]
	default:
		s.field = inIgnored
	}
}

func (s *parser) appendData(p []byte) {
	if s.cut {
		return
	}
	if room := s.limit - s.size; len(p) > room {
		p, s.cut = p[:room], true
	}
	s.size += len(p)
	if s.size <= keptWhole {
		s.data = append(s.data, p...)
		return
	}
	if s.squeezer == nil {
		s.squeezer = new(squeezer)
		s.data = s.squeezer.append(nil, s.data)
	}
	if s.data = s.squeezer.append(s.data, p); len(s.data) > keptSqueezed {
		s.data, s.cut = s.data[:keptSqueezed], true
	}
}

// endLine finishes the current line and reports whether it was blank.
func (s *parser) endLine() bool {
	blank := s.field == inFieldName && len(s.currentFieldName()) == 0
	if s.field == inFieldName && !blank {
		s.beginValue()
	}
	s.field, s.fieldName, s.started = inFieldName, s.fieldName[:0], true
	return blank
}

func (s *parser) dispatch() (event, bool) {
	ev, ok := event{name: s.name, data: s.data, cut: s.cut}, s.hasData
	s.name, s.data, s.hasData, s.cut = s.name[:0], s.data[:0], false, false
	s.size, s.squeezer = 0, nil
	if cap(s.data) > keptBuffer {
		s.data = nil
	}
	return ev, ok
}

func appendCapped(dst, p []byte, limit int) []byte {
	return append(dst, p[:min(len(p), max(0, limit-len(dst)))]...)
}

// shrink lowers the limit, and cuts the current event to it.
func (s *parser) shrink(limit int) {
	s.limit, s.squeezer = min(s.limit, limit), nil
	s.cut = s.cut || s.size > s.limit
	s.data = bytes.Clone(s.data[:min(len(s.data), s.limit)])
}
