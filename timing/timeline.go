package timing

import (
	"math"
	"sync"
	"time"
)

// recentStep is how long before a backlog a step must have been seen, for its length to date that backlog.
const recentStep = 250 * time.Millisecond

// timeline is an engine's steps, and how far they can be trusted. Its methods that take a Stopwatch
// are called with that one's lock held.
type timeline struct {
	mu         sync.Mutex
	clock      stepClock
	depths     depths
	trust      trust
	ticking    int // streams
	clockSteps int // the clock's count at the last fetch
}

// arrival is a request's standing with the step clock.
type arrival struct {
	idle    bool // the engine had no other work when the headers came
	ticking bool
	steps   int        // the clock's count at the first chunk
	final   *placement // set once the steps around the first chunk are complete
}

func newTimeline() *timeline {
	t := new(timeline)
	t.trust.doubt(0, reasonUnchecked)
	return t
}

func (t *timeline) firstChunk(w *Stopwatch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.arrival.steps = t.clock.count
}

// tick gives the step clock one delta. It returns the cause of the gap before it, and the length of
// the step that it revealed, or 0.
func (t *timeline) tick(w *Stopwatch, c *choice, read time.Duration) (cause string, step time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	alone, at := t.ticking == 0, w.origin+read
	if !w.arrival.ticking {
		w.arrival.ticking = true
		t.ticking++
	}
	if length := t.clock.tick(c.tick, at, alone); length > 0 && t.trust.current() == "" && t.clock.sharp(t.clock.count-1) {
		step = length
	}
	switch {
	case c.tick == never || t.trust.current() == reasonEngines || t.trust.current() == reasonUnchecked:
	case t.clock.count-c.step > 2:
		cause = "request"
	case t.ticking > 1:
		cause = "engine"
	}
	c.tick, c.step = at, t.clock.count
	if w.arrival.final == nil && t.clock.count > w.arrival.steps+1 {
		t.fixPlacement(w)
	}
	return cause, step
}

// backlog is how long before a late read the first of its deltas came, if each of the earlier ones
// was a step's. It is 0 unless steps were seen lately, and have gone unseen since: vLLM too puts
// several deltas in one write.
func (t *timeline) backlog(read time.Duration, earlierDeltas int) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	var step time.Duration
	for i := t.clock.count - 1; i > max(t.clock.oldest(), t.clock.count-5); i-- {
		if t.clock.step(i).linked && (step == 0 || t.clock.length(i) < step) {
			step = t.clock.length(i)
		}
	}
	if step == 0 {
		return 0
	}
	// The stream that is read last after a stall finds that the others have ticked already.
	i := t.clock.after(read-step/2) - 1
	if i < t.clock.oldest() {
		return 0
	}
	unseen := read - t.clock.step(i).first
	if unseen > time.Duration(earlierDeltas+1)*step+recentStep {
		return 0
	}
	return time.Duration(min(earlierDeltas, int((unseen+step/2)/step)-1)) * step
}

func (t *timeline) fixPlacement(w *Stopwatch) {
	p := t.place(w)
	w.arrival.final = &p
	if p.depth > 0 {
		t.depths.add(p.depth)
	}
}

func (t *timeline) place(w *Stopwatch) placement {
	if w.arrival.idle {
		p := unplaced(reasonIdle)
		p.wait, p.ends[0] = 0, 0
		return p
	}
	return t.clock.place(w.origin+w.responded, w.origin+w.chunk.read, t.depths)
}

// placement returns where a request with a first chunk fell, unless the clock was in doubt then.
func (t *timeline) placement(w *Stopwatch) placement {
	t.mu.Lock()
	defer t.mu.Unlock()
	if reason := t.trust.during(w.origin+w.responded, w.origin+w.chunk.read); reason != "" {
		return unplaced(reason)
	}
	if w.arrival.final != nil {
		return *w.arrival.final
	}
	return t.place(w)
}

func (t *timeline) ended(w *Stopwatch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.arrival.ticking {
		t.ticking--
	}
	if w.chunk.sent != never && w.arrival.final == nil {
		t.fixPlacement(w)
	}
}

// check sets the clock's count of steps against vLLM's, and notes both in the engine's record.
func (t *timeline) check(now time.Duration, s *Snapshot, r *EngineRecord) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Interval != nil {
		r.ClockSteps = new(t.clock.count - t.clockSteps)
	}
	switch {
	case s != nil && s.Engines > 1:
		t.trust.doubt(now, reasonEngines)
	case s == nil || s.Engines == 0 || math.IsNaN(s.Steps):
		t.trust.doubt(now, reasonUnchecked)
	case r.Steps == nil:
		t.trust.begin(now)
	default:
		t.trust.compare(now, *r.ClockSteps, int(*r.Steps))
	}
	r.StepClock, t.clockSteps = t.trust.current(), t.clock.count
}

func (t *timeline) doubt() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.trust.current()
}
