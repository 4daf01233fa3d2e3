package timing

import (
	"strings"
	"time"
)

// settle hands on the record of an ended request, at once or when its spans have come.
func (m *Meter) settle(w *Stopwatch, r *Record, at time.Time) {
	if w.id == "" {
		return
	}
	var a *awaited
	// vLLM makes a span only for a generation that ran to its end.
	generated := r.Stream || (r.Tokens != nil && orZero(r.Tokens.Output) > 0)
	if m.joins.spans.SpanWait > 0 && r.ResponseID != "" && r.Outcome == OK && generated {
		a = w.awaited()
	}
	var complete, held bool
	given := m.joins.changeSpans(at.Sub(m.epoch), func(spans *spanJoin) {
		if a != nil {
			spans.await(a)
			complete, held = a.done, a.held
		}
	})
	switch {
	case complete:
		m.release(a, true)
	case !held:
		w.takeSpans(nil)
		m.sink.Settled(r)
	}
	m.releaseAll(given)
}

func (w *Stopwatch) awaited() *awaited {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &awaited{
		watch: w, id: w.reply.ID, deadline: w.origin + w.end + w.meter.joins.spans.SpanWait,
		start: w.start, latest: earlier(w.chunk.read, w.end), end: w.end, want: w.sequences(),
		inTurns: w.endpoint == "responses" || strings.HasPrefix(w.reply.ID, "resp_"),
	}
}

// release gives a request its spans, if all came, and hands on its record.
func (m *Meter) release(a *awaited, settle bool) {
	w, spans := a.watch, a.spans
	a.watch = nil
	if len(spans) < a.want {
		spans = nil
	}
	w.takeSpans(spans)
	record := w.Record()
	m.sink.Revised(record)
	if settle {
		m.sink.Settled(record)
	}
}

func (m *Meter) releaseAll(requests []*awaited) {
	for _, a := range requests {
		m.release(a, a.held)
	}
}

// takeSpans is called with nil if they did not come.
func (w *Stopwatch) takeSpans(spans []Span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spans = spans
	w.meter.joins.claim(w.firsts, spans)
}

// AddSpans joins a batch of spans that came at the given time.
func (m *Meter) AddSpans(at time.Time, spans []Span) {
	if m.joins.spans.SpanWait <= 0 {
		return
	}
	now := at.Sub(m.epoch)
	for _, s := range spans {
		// The lock is taken for each span, so that a large batch delays no first token.
		var a *awaited
		ready := m.joins.changeSpans(now, func(spans *spanJoin) { a = spans.add(s, now) })
		if a != nil {
			ready = append(ready, a)
		}
		m.releaseAll(ready)
	}
}

// Expire settles the records that have waited long enough. Call it about once a second.
func (m *Meter) Expire(now time.Time) { m.expire(now.Sub(m.epoch)) }

// Flush settles every record that is waiting.
func (m *Meter) Flush() { m.expire(forever) }

func (m *Meter) expire(now time.Duration) {
	m.releaseAll(m.joins.changeSpans(now, func(*spanJoin) {}))
}
