package timing

import (
	"math"
	"slices"
	"time"
)

const (
	// stepsToClear is how many steps must be counted alike before doubt is lifted. Fewer would
	// pass on the tolerance alone.
	stepsToClear = 20
	keptDoubts   = 64
	forever      = time.Duration(math.MaxInt64)
)

// trust checks the step clock's count against vLLM's, and remembers when they differed.
type trust struct {
	doubts        []doubt
	since         time.Duration // the start of the steps being compared
	clock, engine int
}

type doubt struct {
	from, to time.Duration
	reason   string
}

// current returns why the clock is distrusted now, or "".
func (t *trust) current() string { return t.during(forever, forever) }

// during returns why the clock was distrusted at some time in the span, or "".
func (t *trust) during(from, to time.Duration) string {
	for _, d := range slices.Backward(t.doubts) {
		if d.to < from {
			break
		}
		if d.from <= to {
			return d.reason
		}
	}
	return ""
}

// doubt distrusts the clock from the start of the steps being compared until further notice.
func (t *trust) doubt(now time.Duration, reason string) {
	// Only a comparison lifts a mismatch; a failed fetch, which a fresh start would lift, must not replace it.
	if current := t.current(); current != reason && (current != reasonMismatch || reason != reasonUnchecked) {
		t.lift(t.since)
		if len(t.doubts) == keptDoubts {
			t.doubts[1].from = t.doubts[0].from
			t.doubts = slices.Delete(t.doubts, 0, 1)
		}
		t.doubts = append(t.doubts, doubt{t.since, forever, reason})
	}
	t.restart(now)
}

func (t *trust) lift(at time.Duration) {
	if t.current() != "" {
		t.doubts[len(t.doubts)-1].to = at
	}
}

func (t *trust) restart(now time.Duration) { t.since, t.clock, t.engine = now, 0, 0 }

// begin starts comparing, when vLLM's count can be read for the first time or again.
func (t *trust) begin(now time.Duration) {
	if t.current() == reasonUnchecked {
		t.lift(now)
	}
	t.restart(now)
}

// compare takes the steps that each side counted since the last call.
func (t *trust) compare(now time.Duration, clock, engine int) {
	t.clock, t.engine = t.clock+clock, t.engine+engine
	switch off := max(t.clock-t.engine, t.engine-t.clock); {
	case off > 2 && 20*off > t.engine:
		t.doubt(now, reasonMismatch)
	case t.engine >= stepsToClear:
		t.lift(now)
		t.restart(now)
	case t.engine == 0 && t.clock == 0:
		t.restart(now)
	}
}
