package timing

import (
	"time"

	"ttftproxy/internal/ledger"
	"ttftproxy/internal/steps"
)

// Phases returns the phases that have ended by now, which is before the first token only some.
func (w *Stopwatch) Phases() *Phases {
	w.mu.Lock()
	defer w.mu.Unlock()
	phases, _ := w.waterfall(nil, new(w.entry.Explanation()))
	return phases
}

// explain fills in the waterfall and the step clock's figures of a request that has a TTFT.
func (w *Stopwatch) explain(r *Record, found *ledger.Explanation) {
	var place steps.Placement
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
	if w.backdated {
		r.Inferred = append(r.Inferred, "deliver")
	}
}

// waterfall cuts the time to the first token at each instant. The instants are whole microseconds,
// so the parts add up exactly.
func (w *Stopwatch) waterfall(reported *EngineTimings, found *ledger.Explanation) (*Phases, steps.Placement) {
	p := &Phases{}
	if w.responded == never {
		return p, steps.Unplaced("")
	}
	// An upstream may answer before it has the whole request. No phase then ends after the next one.
	chunk := earlier(w.chunk.read, w.token.read)
	responded := earlier(w.responded, chunk)
	forwarded := earlier(w.forwarded, responded)
	received := earlier(w.received, forwarded)
	p.Receive, p.Forward, p.Frontend = known(received), known(forwarded-received), known(responded-forwarded)
	if chunk == never {
		return p, steps.Unplaced("")
	}
	if w.token.sent != never {
		p.Withheld, p.Deliver = known(w.token.read-chunk), known(w.token.sent-w.token.read)
	}

	place := w.placement(found)
	rest, wait, whole := chunk-responded, place.Wait, true
	if reported != nil && reported.Queue != nil && reported.Prefill != nil {
		room := rest - fromMillis(*reported.Queue) - fromMillis(*reported.Prefill)
		reported.Unfit = room < 0
		if !reported.Unfit {
			p.Queue, p.Prefill = reported.Queue, reported.Prefill
			rest, wait, whole = room, place.WaitWithin(room), false
		}
	}
	if wait != never {
		wait = min(wait.Round(time.Microsecond), rest)
		p.StepWait, rest = known(wait), rest-wait
	}
	if whole {
		p.Engine = known(rest)
	} else {
		p.Other = known(rest)
	}
	return p, place
}

// earlier returns the earlier of two offsets, of those that are known.
func earlier(a, b time.Duration) time.Duration {
	if a == never || (b != never && b < a) {
		return b
	}
	return a
}
