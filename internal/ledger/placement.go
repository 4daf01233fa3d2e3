package ledger

import (
	"time"

	"ttftproxy/internal/record"
)

const (
	// lagJitter is how well the lag of one step is known from the usual one.
	lagJitter = 400 * time.Microsecond
	// lagTail is how much later than usual a step is still often seen.
	lagTail = 8 * time.Millisecond
)

// Placement is where a request's start fell among its engine's steps.
type Placement struct {
	Wait      time.Duration // from its headers to the end of the step that was running, or Never
	FirstStep time.Duration // the length of the step that made its first chunk, or Never
	Reason    string        // why either is Never

	margins [2]time.Duration
	lag     time.Duration
}

// Unplaced has neither figure.
func Unplaced(reason string) Placement {
	return Placement{Wait: Never, FirstStep: Never, Reason: reason, margins: [2]time.Duration{Never, Never}}
}

// OnIdleEngine had no wait. Nothing was ticking, so its first step cannot be told from several.
func OnIdleEngine() Placement {
	p := Unplaced(record.IdleEngine)
	p.Wait = 0
	return p
}

// WaitWithin settles which boundary ended the wait, from the room that vLLM's own timings leave for
// the wait and the lag.
func (p Placement) WaitWithin(room time.Duration) time.Duration {
	margin := p.margins[0]
	if margin == Never {
		return p.Wait
	}
	if second := p.margins[1]; second != Never && (second-room).Abs() < (margin-room).Abs() {
		margin = second
	}
	return max(0, margin-p.lag)
}

// Passage follows a stream over the steps from its headers to its first chunk.
type Passage struct {
	Step time.Duration // the length of a plain step at that time

	headers time.Duration
	margins [2]time.Duration // from the headers to the first two boundaries after them, as they were seen
	last    time.Duration    // the length of the latest step, if it is known to be one
	steps   int
	inexact bool // some stretch was an unknown number of steps
	blurred bool // the API server, and not the engine, set the pace of some steps
}

// NewPassage begins at a stream's headers.
func NewPassage(headers time.Duration) Passage {
	return Passage{headers: headers, margins: [2]time.Duration{Never, Never}, last: Never}
}

// Through takes the next stretch that ends after the headers. single says that it is one step.
func (p *Passage) Through(from, to time.Duration, single, blurred bool) {
	p.last = Never
	if single {
		p.last = to - from
	}
	p.inexact = p.inexact || !single
	if p.steps < len(p.margins) && !p.inexact {
		p.margins[p.steps] = to - p.headers
	}
	p.steps++
	p.blurred = p.blurred || blurred
}

// depth is the number of steps after the first boundary, its own included.
func (p Passage) depth() int { return p.steps - 1 }

// Place is called once the step that made the first chunk has been passed.
func (p Passage) Place(h Habits) Placement {
	if p.blurred {
		return Unplaced(record.Blurred)
	}
	place := Unplaced(record.NoTicks)
	place.FirstStep = p.last
	switch {
	case p.margins[0] == Never:
		return place
	case h.blurs(p.Step):
		place.Reason = record.Blurred // any of several steps may have been running
		return place
	case p.depth() == 0:
		place.Wait = 0 // its headers were written late, when it was in a step already
	default:
		place.margins, place.lag = p.margins, h.Lag
		place.Wait = p.wait(h)
	}
	if place.Wait == Never && p.margins[1] != Never {
		place.Reason = record.NearBoundary
	}
	return place
}

// wait takes the lag out of the margin. A boundary is seen after it happened, so headers just before
// it may have missed it. The number of steps to the first chunk then tells, if it is about the usual one.
func (p Passage) wait(h Habits) time.Duration {
	first, second := p.margins[0]-h.Lag, p.margins[1]
	if second != Never {
		second = max(0, second-h.Lag)
	}
	usual := max(1, h.Depth)
	caught := !p.inexact && p.depth() <= usual
	missed := !p.inexact && h.Steady && p.depth() == usual+1 && first < min(lagTail, p.Step/3)
	switch {
	case caught && first < -3*lagJitter:
		return Never // the boundary had passed, yet it was taken in: its headers were written late
	case caught:
		return max(0, first)
	case missed, first < -lagJitter:
		return second
	case first > 2*lagJitter: // a step is more often seen later than usual than sooner
		return first
	default:
		return Never
	}
}
