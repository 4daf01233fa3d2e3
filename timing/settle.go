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
	generated := r.Stream || (r.Tokens != nil && r.Tokens.Output != nil && *r.Tokens.Output > 0)
	if m.spans.SpanWait > 0 && r.ResponseID != "" && r.Outcome == OK && generated {
		a = w.awaited()
	}
	var complete, held bool
	given := m.changeSpans(at.Sub(m.epoch), func() {
		if a != nil {
			m.spans.await(a)
			complete, held = a.done, a.held
		}
	})
	switch {
	case complete:
		m.release(a, true)
	case !held:
		m.withoutSpan(w)
		m.sink.Settled(r)
	}
	m.releaseAll(given)
}

func (w *Stopwatch) awaited() *awaited {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &awaited{
		watch: w, id: w.reply.ID, deadline: w.origin + w.end + w.meter.spans.SpanWait,
		start: w.start, latest: earlier(w.chunk.read, w.end), end: w.end, want: w.sequences(),
		inTurns: w.endpoint == "responses" || strings.HasPrefix(w.reply.ID, "resp_"),
	}
}

// release gives a request its spans, if all came, and hands on its record.
func (m *Meter) release(a *awaited, settle bool) {
	w, spans := a.watch, a.spans
	a.watch = nil
	if len(spans) < a.want {
		m.withoutSpan(w)
		spans = nil
	}
	record := w.withSpans(spans)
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

func (w *Stopwatch) withSpans(spans []Span) *Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spans = spans
	if spans != nil {
		w.meter.claimGap(w)
	}
	return w.record()
}

func (m *Meter) claimGap(w *Stopwatch) {
	var engine time.Duration
	for _, s := range w.spans {
		if s.TTFT < 0 {
			return
		}
		engine += s.TTFT
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.firsts.Count == len(w.spans) {
		m.join.claim(w.firsts, engine.Seconds())
	}
}

// AddSpans joins a batch of spans that came at the given time.
func (m *Meter) AddSpans(at time.Time, spans []Span) {
	if m.spans.SpanWait <= 0 {
		return
	}
	for _, s := range spans {
		// The lock is taken for each span, so that a large batch delays no token.
		var a *awaited
		ready := m.changeSpans(at.Sub(m.epoch), func() { a = m.spans.add(s, at.Sub(m.epoch)) })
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

func (m *Meter) expire(now time.Duration) { m.releaseAll(m.changeSpans(now, func() {})) }

// changeSpans runs change under the lock, and returns the requests that have then waited long enough.
func (m *Meter) changeSpans(now time.Duration, change func()) []*awaited {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	return m.spans.expire(now)
}

// withoutSpan counts the first chunks of an ended request that were left to a span that never came.
func (m *Meter) withoutSpan(w *Stopwatch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.firsts.bySpan {
		m.join.dropped[dropNoSpan] += w.firsts.Count
	}
}
