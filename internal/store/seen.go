package store

import (
	"hash/maphash"

	"ttftproxy/internal/record"
)

// mostSpans bounds the proxies whose times a Seen keeps.
const mostSpans = 1 << 14

// Seen tells a line that comes again from a new one, in bounded memory. It knows the latest lines one by one, and of
// those before them only the span of each proxy's times.
type Seen struct {
	most          int
	seed          maphash.Seed
	latest, older generation
	forgotten     map[string]span
}

type generation struct {
	keys  map[uint64]struct{}
	spans map[string]span
}

type span struct{ from, to float64 }

// NewSeen returns a Seen that knows at least so many lines one by one, and at most twice that, in about 20 bytes each.
func NewSeen(lines int) *Seen {
	return &Seen{most: lines, seed: maphash.MakeSeed(), latest: newGeneration(), forgotten: map[string]span{}}
}

func newGeneration() generation { return generation{map[uint64]struct{}{}, map[string]span{}} }

// identity is what tells a line from every other.
type identity struct {
	instance, id string
	at           float64
	engine       int // of a ledger line, counted from 1
}

func identify(line any) identity {
	switch r := line.(type) {
	case *record.Request:
		return identity{r.Instance, r.ID, Millis(r.End()), 0}
	case *record.Engine:
		return identity{r.Instance, "", Millis(r.Time), 0}
	case *record.Ledger:
		return identity{r.Instance, "", Millis(r.Time), r.Engine + 1}
	}
	return identity{}
}

// Add reports whether a line is new, as far as the latest ones show.
func (s *Seen) Add(line any) (isNew bool) {
	own := identify(line)
	key := maphash.Comparable(s.seed, own)
	if own.id != "" { // a revision may end at another time
		key = maphash.String(s.seed, own.id)
	}
	_, inLatest := s.latest.keys[key]
	if _, inOlder := s.older.keys[key]; inLatest || inOlder {
		return false
	}
	if len(s.latest.keys) == s.most {
		for instance, times := range s.older.spans {
			widen(s.forgotten, instance, times)
		}
		s.older, s.latest = s.latest, newGeneration()
	}
	s.latest.keys[key] = struct{}{}
	widen(s.latest.spans, own.instance, span{own.at, own.at})
	return true
}

// Doubts reports whether a line is of a time whose lines it no longer knows one by one.
func (s *Seen) Doubts(line any) bool {
	own := identify(line)
	times, known := s.forgotten[own.instance]
	return known && own.at >= times.from && own.at <= times.to
}

func widen(spans map[string]span, instance string, more span) {
	if times, known := spans[instance]; known {
		more = span{min(times.from, more.from), max(times.to, more.to)}
	} else if len(spans) == mostSpans {
		clear(spans)
	}
	spans[instance] = more
}
