package timing

import (
	"slices"
	"strings"
	"time"
)

const (
	// clockSkew is how far outside a request its span may start, by the two hosts' clocks.
	clockSkew = 50 * time.Millisecond
	// Bounds on what is remembered. Ended requests are remembered even while no spans arrive, so
	// that the first batch finds them, but fewer.
	maxAwaited   = 50_000
	maxUnawaited = 1_000
	maxEarly     = 50_000
	maxSeen      = 100_000
	// maxSameID bounds the search among requests or spans that share one id.
	maxSameID = 1_000
)

// Span is vLLM's account of one engine request. A negative time or count is unknown.
type Span struct {
	Key                               [24]byte // trace and span id, to know it again
	RequestID                         string
	Start                             time.Time
	TTFT, Queue, Prefill, Decode, E2E time.Duration
	PromptTokens, OutputTokens        int
}

// responseID undoes what vLLM adds to a response's id: "<choice>_" before it, and for completions
// "-<prompt>" after it.
func (s *Span) responseID() string {
	const digits = "0123456789"
	id := s.RequestID
	if rest := strings.TrimLeft(id, digits); rest != id && strings.HasPrefix(rest, "_") {
		id = rest[1:]
	}
	if rest := strings.TrimRight(id, digits); strings.HasPrefix(id, "cmpl-") && rest != id && strings.HasSuffix(rest, "-") {
		id = rest[:len(rest)-1]
	}
	return id
}

// awaited is a request that is over and has not got all its spans.
type awaited struct {
	watch    *Stopwatch
	id       string
	deadline time.Duration
	start    time.Time
	latest   time.Duration // the engine had the request by this offset
	end      time.Duration
	want     int
	spans    []Span
	held     bool // its record has not been settled
	done     bool
}

// misfit is how far a span starts outside the request, or never if it cannot be this request's.
// Ids repeat, so the id alone does not tell.
func (a *awaited) misfit(s *Span) time.Duration {
	offset := s.Start.Sub(a.start)
	off := max(0, -offset, offset-a.latest)
	if off > clockSkew || s.TTFT > a.end+time.Millisecond || s.E2E > a.end+clockSkew ||
		slices.ContainsFunc(a.spans, func(o Span) bool { return o.RequestID == s.RequestID }) {
		return never
	}
	// Among requests that it fits alike, the engine took them in the order they came.
	return off*1000 + offset.Abs()/1000
}

type earlySpan struct {
	Span
	deadline time.Duration
	taken    bool
}

// spanJoin pairs spans with requests, whichever comes first, in bounded time and memory.
type spanJoin struct {
	Options
	arriving, matching   bool // spans come; they also find their requests
	lastSpan, lastJoined time.Duration
	held                 int
	requests             map[string][]*awaited
	order                []*awaited
	early                map[string][]*earlySpan
	earlyOrder           []*earlySpan
	seen, old            map[[24]byte]struct{}
	results              map[string]int
}

func (j *spanJoin) init(o Options) {
	*j = spanJoin{
		Options: o, arriving: o.ExpectSpans && o.SpanWait > 0, matching: o.ExpectSpans && o.SpanWait > 0,
		requests: map[string][]*awaited{}, early: map[string][]*earlySpan{}, seen: map[[24]byte]struct{}{},
		results: map[string]int{"joined": 0, "duplicate": 0, "unmatched": 0},
	}
}

// await remembers an ended request, and gives it the spans that came before its end.
func (j *spanJoin) await(a *awaited) {
	for len(a.spans) < a.want {
		early := bestFit(j.early[a.id], func(e *earlySpan) time.Duration { return a.misfit(&e.Span) })
		if early == nil {
			break
		}
		early.taken = true
		remove(j.early, a.id, early)
		j.give(a, early.Span, a.deadline-j.SpanWait)
	}
	if a.done = len(a.spans) == a.want; a.done {
		return
	}
	if a.held = j.arriving; a.held {
		j.held++
	}
	j.requests[a.id], j.order = append(j.requests[a.id], a), append(j.order, a)
}

// add takes a span, and returns the request that it completes, if any.
func (j *spanJoin) add(s Span, now time.Duration) *awaited {
	j.arriving, j.lastSpan = true, now
	if j.repeated(s.Key) {
		j.results["duplicate"]++
		return nil
	}
	id := s.responseID()
	a := bestFit(j.requests[id], func(a *awaited) time.Duration { return a.misfit(&s) })
	if a == nil {
		early := &earlySpan{Span: s, deadline: now + j.SpanWait}
		j.early[id], j.earlyOrder = append(j.early[id], early), append(j.earlyOrder, early)
		return nil
	}
	if j.give(a, s, now); len(a.spans) < a.want {
		return nil
	}
	j.close(a)
	return a
}

func (j *spanJoin) give(a *awaited, s Span, now time.Duration) {
	a.spans, j.matching, j.lastJoined = append(a.spans, s), true, now
	j.results["joined"]++
}

func (j *spanJoin) repeated(key [24]byte) bool {
	_, recent := j.seen[key]
	_, older := j.old[key]
	if len(j.seen) >= maxSeen/2 {
		j.seen, j.old = map[[24]byte]struct{}{}, j.seen
	}
	j.seen[key] = struct{}{}
	return recent || older
}

func (j *spanJoin) close(a *awaited) {
	remove(j.requests, a.id, a)
	if a.done = true; a.held {
		j.held--
	}
}

// expire forgets what is too old or too much, and returns the requests whose records were waiting.
func (j *spanJoin) expire(now time.Duration) (given []*awaited) {
	for len(j.order) > 0 {
		a, limit := j.order[0], maxUnawaited
		if a.held || j.arriving {
			limit = maxAwaited
		}
		if !a.done {
			if a.deadline > now && len(j.order) <= limit {
				break
			}
			if j.close(a); a.held {
				given = append(given, a)
			}
			// After a whole wait without any span, they have stopped; without any that fits, they are of no use.
			if ended := a.deadline - j.SpanWait; a.held && a.deadline <= now {
				j.arriving = j.arriving && (j.ExpectSpans || j.lastSpan >= ended)
				j.matching = j.matching && j.lastJoined >= ended
			}
		}
		j.order[0], j.order = nil, j.order[1:]
	}
	for len(j.earlyOrder) > 0 && (j.earlyOrder[0].deadline <= now || len(j.earlyOrder) > maxEarly) {
		if early := j.earlyOrder[0]; !early.taken {
			remove(j.early, early.responseID(), early)
			j.results["unmatched"]++
		}
		j.earlyOrder[0], j.earlyOrder = nil, j.earlyOrder[1:]
	}
	return given
}

func bestFit[T any](candidates []*T, misfit func(*T) time.Duration) (best *T) {
	least := forever
	for _, c := range candidates[max(0, len(candidates)-maxSameID):] {
		if off := misfit(c); off != never && off < least {
			best, least = c, off
		}
	}
	return best
}

func remove[T comparable](index map[string][]T, id string, item T) {
	items := index[id]
	switch i := slices.Index(items, item); {
	case len(items) == 1:
		delete(index, id)
	case i == 0:
		clear(items[:1])
		index[id] = items[1:]
	default:
		index[id] = slices.Delete(items, i, i+1)
	}
}
