package timing

import (
	"strings"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
)

// A record is settled once two waits are over: for the ledger, and for its spans.
const waitsToSettle = 2

// Finish ends the request and returns its record. It is called once.
func (w *Stopwatch) Finish(e Ending) *record.Request {
	m, now := w.meter, e.At.Sub(w.meter.epoch)
	defer m.traffic.forget(w.id)
	w.stop(e)
	if w.id != "" {
		m.budget.Add(w.waitingBytes())
	}
	final := w.finalRecord()
	m.sink.Ended(final)
	m.events.note(w.sender.Call, final)
	if w.id != "" {
		w.announced.Store(final)
		m.joinSpans(w, final, now)
	}
	return final
}

// change runs a change to a request that has ended.
func (w *Stopwatch) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.final = nil
}

// finalRecord returns the record of a request that has ended: the same one, until something changes.
func (w *Stopwatch) finalRecord() *record.Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.final == nil {
		w.final = w.record()
	}
	return w.final
}

// revise tells the sinks of a request's record, if they have an earlier one.
func (m *Meter) revise(w *Stopwatch) {
	if before := w.announced.Load(); before != nil {
		if final := w.finalRecord(); final != before {
			m.sink.Revised(final)
		}
	}
}

// passOn is called when one of a record's waits is over.
func (m *Meter) passOn(w *Stopwatch) {
	if w.waitsOver.Load() < waitsToSettle-1 {
		m.revise(w)
	}
	// The last to get here has the last word, even if both revised at once.
	if w.waitsOver.Add(1) == waitsToSettle {
		m.budget.Add(-w.waitingBytes())
		m.revise(w)
		m.sink.Settled(w.finalRecord())
	}
}

// joinSpans ends a record's wait for its spans at once, unless some are to be expected.
func (m *Meter) joinSpans(w *Stopwatch, r *record.Request, now time.Duration) {
	var a *awaited
	// vLLM makes a span only for a generation that ran to its end.
	generated := r.Stream || (r.Tokens != nil && orZero(r.Tokens.Output) > 0)
	if m.joins.spans.SpanWait > 0 && r.ResponseID != "" && r.Outcome == record.OK && generated {
		a = w.awaited()
	}
	var complete, held bool
	given := m.joins.changeSpans(now, func(spans *spanJoin) {
		if a != nil {
			spans.await(a)
			complete, held = a.done, a.held
		}
	})
	switch {
	case complete:
		m.release(a, true)
	case !held:
		m.joins.claim(w.firsts, nil)
		m.passOn(w)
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

// release gives a request its spans, if all came. waited says that its record was waiting for them.
func (m *Meter) release(a *awaited, waited bool) {
	w, spans := a.watch, a.spans
	a.watch = nil
	if len(spans) < a.want {
		spans = nil
	} else {
		w.change(func() { w.spans = spans })
	}
	m.joins.claim(w.firsts, spans)
	if waited {
		m.passOn(w)
	} else {
		m.revise(w)
	}
}

func (m *Meter) releaseAll(requests []*awaited) {
	for _, a := range requests {
		budget.Pause()
		m.release(a, a.held)
	}
}

// AddSpans joins a batch of spans that came at the given time.
func (m *Meter) AddSpans(at time.Time, spans []record.Span) {
	if m.joins.spans.SpanWait <= 0 {
		return
	}
	now := at.Sub(m.epoch)
	for _, s := range spans {
		budget.Pause()
		// The lock is taken for each span, so that a large batch delays no first token.
		var a *awaited
		ready := m.joins.changeSpans(now, func(spans *spanJoin) { a = spans.add(s, now) })
		if a != nil {
			ready = append(ready, a)
		}
		m.releaseAll(ready)
	}
}

// Expire writes the ledger, and settles the records that have waited long enough. Call it a few
// times a second.
func (m *Meter) Expire(now time.Time) {
	m.wall.observe(now)
	m.upstream.expire(now.Sub(m.epoch))
	urge := ledger.Due
	if m.budget.Tight() {
		urge = ledger.Pressed
	}
	m.expire(now.Sub(m.epoch), urge)
}

// Flush settles every record that is waiting.
func (m *Meter) Flush() { m.expire(forever, ledger.Closing) }

func (m *Meter) expire(now time.Duration, urge ledger.Urge) {
	m.advance(now, urge)
	m.releaseAll(m.joins.changeSpans(now, func(*spanJoin) {}))
}
