package store

import (
	"bytes"
	"cmp"
	"regexp"
)

// With --record - a container's log has the records, the proxy's own log, and whatever the runtime puts before each line.
var (
	recordStart = []byte(`{"v":1,"kind":"`)
	// timestamp is what docker's and kubectl's --timestamps put first. Docker repeats it at each 16 KB of a long line.
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d) `)
	// ownLog matches a line of the proxy's log in either format, its last words, and the demo's first.
	ownLog = regexp.MustCompile(`(^|\s)(\d{4}-\S+\s+(debug|info|warn|error)\s|\{"level":"\w+","ts":|ttftproxy: |This is the real proxy)`)
)

// ownLogLine stands for a line of the proxy's log.
type ownLogLine struct{}

// errForeign is that of a line that is no attempt at a record.
type errForeign struct{ error }

// withoutPrefix returns the record in a line of a log, and whether anything stood before it.
func withoutPrefix(text []byte) (record []byte, inLog bool) {
	start := bytes.Index(text, recordStart)
	if start <= 0 || text[0] == '{' || text[start-1] != ' ' {
		return text, false
	}
	if len(text) > 16<<10 {
		return timestamp.ReplaceAll(text[start:], nil), true
	}
	return text[start:], true
}

// mostBeforeLog is how many foreign lines may come before the sign that a file is a log.
const mostBeforeLog = 10_000

// foreignLines counts those of one file. They are skipped in a log, which other containers write to as well, and
// an error anywhere else.
type foreignLines struct {
	inLog bool
	count int
	first error
}

func (f *foreignLines) add(err error) { f.count, f.first = f.count+1, cmp.Or(f.first, err) }
