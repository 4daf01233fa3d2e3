package timing

import (
	"bytes"
	"sync/atomic"
)

// streamKey cannot stand inside a JSON string, where its closing quote would be escaped.
const streamKey = `stream"`

// streamFlag finds "stream": true in a request's body, which comes in pieces. It is a hint and no
// parser: it also takes a longer or a nested key of that ending, and the reply has the last word.
type streamFlag struct {
	matched int // bytes of the pattern that the last piece ended in
	found   atomic.Bool
}

func (f *streamFlag) scan(data []byte) {
	const pattern = streamKey + ":true"
	for len(data) > 0 && !f.found.Load() {
		if f.matched == 0 && len(data) > len(streamKey) {
			data = skipToKey(data)
		}
		c := data[0]
		data = data[1:]
		switch {
		case c == pattern[f.matched]:
			f.matched++
			f.found.Store(f.matched == len(pattern))
		case c <= ' ' && f.matched >= len(streamKey): // space around the colon
		case c == pattern[0]:
			f.matched = 1
		default:
			f.matched = 0
		}
	}
}

// skipToKey skips to the key, or to the last bytes, where it may begin. It goes from quote to quote, since a prompt has few.
func skipToKey(data []byte) []byte {
	for end := 0; ; {
		quote := bytes.IndexByte(data[end:], '"')
		if quote < 0 {
			return data[len(data)-len(streamKey):]
		}
		if end += quote + 1; bytes.HasSuffix(data[:end], []byte(streamKey)) {
			return data[end-len(streamKey):]
		}
	}
}
