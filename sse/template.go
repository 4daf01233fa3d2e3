package sse

import "hash/maphash"

// seed is secret, so that no upstream can make two frames with one hash.
var seed = maphash.MakeSeed()

// template knows an event that differs from the last one only in its text, as nearly all of a stream's do.
// Such an event means the same, and need not be parsed. It keeps a hash of the frame around the text, since
// the frame itself would be three more cache misses.
type template struct {
	before, after int32 // the frame's bytes on either side
	frame         uint64
	output        Output
}

func frameHash(before, after []byte) uint64 {
	return maphash.Bytes(seed, before)*31 + maphash.Bytes(seed, after)
}

// newTemplate takes an event whose one output had its text between two offsets.
func newTemplate(event []byte, from, to int, output Output) template {
	return template{int32(from), int32(len(event) - to), frameHash(event[:from], event[to:]), output}
}

func (t *template) matches(event []byte) bool {
	from, to := int(t.before), len(event)-int(t.after)
	return from > 0 && from < to && isStringBody(event[from:to]) && t.frame == frameHash(event[:from], event[to:])
}

// isStringBody reports whether quotes around some bytes would make one JSON string.
func isStringBody(text []byte) bool {
	i := 0
	for ; i < len(text); i++ {
		switch text[i] {
		case '"':
			return false
		case '\\':
			i++
		}
	}
	return i == len(text)
}
