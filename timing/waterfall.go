package timing

import (
	"cmp"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
)

// ForHeaders returns the part of a record that a reply's headers tell. Before the first token, only some phases have ended.
func (w *Stopwatch) ForHeaders() (r record.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.entry.Explanation()
	if r.TTFT, r.FirstChunk = known(w.token.sent), known(w.chunk.sent); r.TTFT == nil {
		r.Phases, _ = w.waterfall(nil, &found)
		return r
	}
	r.Engine = w.engineTimings()
	w.explain(&r, &found)
	return r
}

// explain fills in the waterfall and the step clock's figures of a request that has a TTFT.
func (w *Stopwatch) explain(r *record.Request, found *ledger.Explanation) {
	var place ledger.Placement
	r.Phases, place = w.waterfall(r.Engine, found)
	if r.Phases.StepWait != nil {
		r.Inferred = append(r.Inferred, "step_wait")
	}
	if step := place.FirstStep.Round(time.Microsecond); place.FirstStep != never && step <= w.token.sent {
		r.FirstStep, r.Gap = known(step), known(w.token.sent-step)
		r.Inferred = append(r.Inferred, "first_step")
	}
	if len(r.Inferred) < 2 {
		r.StepClock = place.Reason
	}
	if r.Phases.Queue != nil && r.Engine.Queue == nil {
		r.Inferred = append(r.Inferred, "queue")
	}
	if w.backdated {
		r.Inferred = append(r.Inferred, "deliver")
	}
}

// together is how close to the first chunk headers come that were sent with it.
const together = 5 * time.Millisecond

// headersShowArrival reports whether a stream's response headers mark when the engine got the request.
func (w *Stopwatch) headersShowArrival() bool {
	if w.dialect.Headers == engine.Unsure {
		return w.chunk.read == never || w.chunk.read-w.responded >= together || w.responded-w.forwarded < together
	}
	return w.dialect.Headers == engine.OnArrival
}

// arrival is when the engine had a stream's request, as far as the edge can tell, or never.
func (w *Stopwatch) arrival() time.Duration {
	headers := earlier(w.responded, w.chunk.read)
	if w.headersShowArrival() {
		return headers
	}
	return earlier(w.forwarded, headers)
}

// waterfall cuts the time to the first token at each instant. The instants are whole microseconds,
// so the parts add up exactly.
func (w *Stopwatch) waterfall(reported *record.EngineTimings, found *ledger.Explanation) (*record.Phases, ledger.Placement) {
	p := &record.Phases{}
	if w.responded == never {
		return p, ledger.Unplaced("")
	}
	// An upstream may answer before it has the whole request. No phase then ends after the next one.
	chunk := earlier(w.chunk.read, w.token.read)
	arrival := earlier(w.responded, chunk)
	forwarded := earlier(w.forwarded, arrival)
	received := earlier(w.received, forwarded)
	p.Receive, p.Forward = known(received), known(forwarded-received)
	if !w.stream || w.headersShowArrival() {
		p.Frontend = known(arrival - forwarded)
	} else {
		arrival = forwarded
	}
	if chunk == never {
		return p, ledger.Unplaced("")
	}
	if w.token.sent != never {
		p.Withheld, p.Deliver = known(w.token.read-chunk), known(w.token.sent-w.token.read)
	}
	place := w.placement(found)
	w.splitEngine(p, chunk-arrival, reported, place)
	return p, place
}

// splitEngine divides the time from the arrival to the first chunk. One phase gets what the others leave.
func (w *Stopwatch) splitEngine(p *record.Phases, rest time.Duration, reported *record.EngineTimings, place ledger.Placement) {
	wait, remainder := place.Wait, &p.Engine
	if reported != nil && reported.Prefill != nil && (reported.Queue != nil || w.dialect.Slots) {
		room := rest - fromMillis(*cmp.Or(reported.Queue, new(0.0))) - fromMillis(*reported.Prefill)
		if reported.Unfit = room < 0; !reported.Unfit {
			p.Queue, p.Prefill = reported.Queue, reported.Prefill
			rest, wait, remainder = room, place.WaitWithin(room), &p.Other
			if reported.Queue == nil {
				remainder = &p.Queue
			}
		}
	}
	if wait != never {
		wait = min(wait.Round(time.Microsecond), rest)
		p.StepWait, rest = known(wait), rest-wait
	}
	*remainder = known(rest)
}

// earlier returns the earlier of two offsets, of those that are known.
func earlier(a, b time.Duration) time.Duration {
	if a == never || (b != never && b < a) {
		return b
	}
	return a
}
