package timing

import (
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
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
	// maxWhenTight takes the place of those while memory is tight.
	maxWhenTight = 100
	earlyBytes   = 700
	// maxSameID bounds the search among requests or spans that share one id.
	maxSameID = 1_000
)

// awaited is a request that is over and has not got all its spans.
type awaited struct {
	watch    *Stopwatch
	id       string
	deadline time.Duration
	start    time.Time
	latest   time.Duration // the engine had the request by this offset
	end      time.Duration
	want     int
	spans    []record.Span
	held     bool // its record has not been settled
	done     bool // it has all its spans, or has given up
	listed   bool // spans can still find it
	inTurns  bool // Responses makes an engine request for each tool turn, and only the first makes TTFT
}

// laterTurn reports whether a span with this request's id is of a turn after the first.
func (a *awaited) laterTurn(s *record.Span) bool {
	return a.inTurns && s.RequestID != a.id && !strings.HasSuffix(s.RequestID, "_0")
}

// has reports whether the request has the span of that choice already. Since vLLM 0.14 the spans
// of all choices have one id, and then there is no telling.
func (a *awaited) has(s *record.Span) bool {
	numbered := !strings.HasPrefix(s.RequestID, a.id)
	return numbered && slices.ContainsFunc(a.spans, func(o record.Span) bool { return o.RequestID == s.RequestID })
}

// misfit is how far a span starts outside the request, or never if it cannot be this request's.
// Ids repeat, so the id alone does not tell.
func (a *awaited) misfit(s *record.Span) time.Duration {
	latest := a.latest
	if a.laterTurn(s) {
		latest = a.end
	} else if a.done || a.has(s) {
		return never
	}
	offset := s.Start.Sub(a.start)
	off := max(0, -offset, offset-latest)
	if off > clockSkew || s.TTFT > a.end+time.Millisecond || s.E2E > a.end+clockSkew {
		return never
	}
	// Among requests that it fits alike, the engine took them in the order they came.
	return off*1000 + offset.Abs()/1000
}

type earlySpan struct {
	record.Span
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

func newSpanJoin(o Options) spanJoin {
	expected := o.ExpectSpans && o.SpanWait > 0
	return spanJoin{
		Options: o, arriving: expected, matching: expected,
		requests: map[string][]*awaited{}, early: map[string][]*earlySpan{}, seen: map[[24]byte]struct{}{},
		results: map[string]int{"joined": 0, "duplicate": 0, "unmatched": 0},
	}
}

// await remembers an ended request, and gives it the spans that came before its end.
func (j *spanJoin) await(a *awaited) {
	for {
		early := bestFit(j.early[a.id], func(e *earlySpan) time.Duration { return a.misfit(&e.Span) })
		if early == nil {
			break
		}
		j.forgetEarly(early)
		j.give(a, early.Span, a.deadline-j.SpanWait)
	}
	a.held = j.arriving && !a.done
	if a.held {
		j.held++
	}
	if !a.done || a.inTurns {
		a.listed = true
		j.requests[a.id], j.order = append(j.requests[a.id], a), append(j.order, a)
	}
}

// add takes a span, and returns the request that it completes, if any.
func (j *spanJoin) add(s record.Span, now time.Duration) *awaited {
	j.arriving, j.lastSpan = true, now
	if j.repeated(s.Key) {
		j.results["duplicate"]++
		return nil
	}
	ids := engine.ResponseIDs(s.RequestID)
	for _, id := range ids {
		a := bestFit(j.requests[id], func(a *awaited) time.Duration { return a.misfit(&s) })
		if a == nil {
			continue
		}
		if !j.give(a, s, now) {
			return nil
		}
		j.stopHolding(a)
		if !a.inTurns {
			j.unlist(a)
		}
		return a
	}
	early := &earlySpan{Span: s, deadline: now + j.SpanWait}
	j.earlyOrder = append(j.earlyOrder, early)
	j.Budget.Add(earlyBytes)
	for _, id := range ids {
		j.early[id] = append(j.early[id], early)
	}
	return nil
}

// give joins a span, and reports whether it was the last that the request needs.
func (j *spanJoin) give(a *awaited, s record.Span, now time.Duration) bool {
	j.matching, j.lastJoined = true, now
	j.results["joined"]++
	if a.laterTurn(&s) {
		return false
	}
	a.spans = append(a.spans, s)
	a.done = len(a.spans) == a.want
	return a.done
}

func (j *spanJoin) forgetEarly(early *earlySpan) {
	early.taken = true
	for _, id := range engine.ResponseIDs(early.RequestID) {
		remove(j.early, id, early)
	}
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

func (j *spanJoin) stopHolding(a *awaited) {
	if a.held {
		j.held--
	}
}

func (j *spanJoin) unlist(a *awaited) {
	remove(j.requests, a.id, a)
	a.listed = false
}

// expire forgets what is too old or too much, and returns the requests whose records were waiting.
func (j *spanJoin) expire(now time.Duration) (given []*awaited) {
	for len(j.order) > 0 {
		a, limit := j.order[0], maxUnawaited
		if a.held || j.arriving {
			limit = maxAwaited
		}
		limit = j.bound(limit)
		if a.listed {
			if a.deadline > now && len(j.order) <= limit {
				break
			}
			j.unlist(a)
		}
		if a.held && !a.done {
			j.giveUp(a, now)
			given = append(given, a)
		}
		j.order[0], j.order = nil, j.order[1:]
	}
	for len(j.earlyOrder) > 0 && (j.earlyOrder[0].deadline <= now || len(j.earlyOrder) > j.bound(maxEarly)) {
		if early := j.earlyOrder[0]; !early.taken {
			j.forgetEarly(early)
			j.results["unmatched"]++
		}
		j.earlyOrder[0], j.earlyOrder = nil, j.earlyOrder[1:]
		j.Budget.Add(-earlyBytes)
	}
	return given
}

func (j *spanJoin) bound(usual int) int {
	if j.Budget.Tight() {
		return maxWhenTight
	}
	return usual
}

// giveUp ends a record's wait. After a whole wait without any span, they have stopped; without any
// that fits, they are of no use.
func (j *spanJoin) giveUp(a *awaited, now time.Duration) {
	a.done = true
	j.stopHolding(a)
	if ended := a.deadline - j.SpanWait; a.deadline <= now {
		j.arriving = j.arriving && (j.ExpectSpans || j.lastSpan >= ended)
		j.matching = j.matching && j.lastJoined >= ended
	}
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
	// It is the oldest, or among the latest that bestFit looks at.
	i := 0
	if items[0] != item {
		for i = len(items) - 1; items[i] != item; {
			i--
		}
	}
	switch {
	case len(items) == 1:
		delete(index, id)
	case i == 0:
		clear(items[:1])
		index[id] = items[1:]
	default:
		index[id] = slices.Delete(items, i, i+1)
	}
}
