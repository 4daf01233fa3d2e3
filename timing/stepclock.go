package timing

import (
	"sort"
	"time"
)

const (
	// shortestStep is the least time between two ticks of one sequence that can be two steps.
	// Closer ones were merged on the way, or are a last token and its finish reason.
	shortestStep = time.Millisecond
	keptSteps    = 1 << 14 // seven minutes of 25 ms steps
	keptSilences = 16
)

// step is one engine step, seen as a burst of ticks. The first tick marks the step's end.
type step struct {
	first, last time.Duration
	linked      bool // a sequence ticked in the step before too, so no unseen step lies between
}

type silence struct{ from, to time.Duration }

func (s silence) width() time.Duration { return s.to - s.from }

// stepClock finds the engine's steps in the ticks of all streams. A step has ended when a sequence
// ticks for the second time; the boundary is the widest silence between its two ticks.
type stepClock struct {
	steps    [keptSteps]step
	count    int
	latest   time.Duration
	silences []silence // within the newest step, each narrower than the one before
}

func (c *stepClock) step(i int) *step { return &c.steps[i%keptSteps] }

func (c *stepClock) oldest() int { return max(0, c.count-keptSteps) }

// length is the time from the end of the step before to the end of step i.
func (c *stepClock) length(i int) time.Duration { return c.step(i).first - c.step(i-1).first }

// tick notes a delta read at the given time, whose sequence last ticked at previous. alone says
// that no stream was ticking. It returns the length of the step that this tick revealed, or 0.
func (c *stepClock) tick(previous, at time.Duration, alone bool) time.Duration {
	if c.count == 0 || (alone && at-c.latest >= shortestStep) {
		c.open(silence{c.latest, at}, false)
		c.latest, c.silences = at, c.silences[:0]
		return 0
	}
	c.note(at)
	if previous < c.step(c.count-1).first || at-previous < shortestStep {
		return 0
	}
	for i, s := range c.silences {
		switch {
		case s.from >= at:
			return 0
		case s.to > previous:
			c.open(s, true)
			c.silences = c.silences[:copy(c.silences, c.silences[i+1:])]
			return c.length(c.count - 1)
		case i == 0:
			c.open(s, false) // a step in which only new sequences ticked
		}
	}
	return 0
}

// note records the silence before a tick. Streams are read concurrently, so a tick may come late;
// one from the start of the newest burst moves that boundary back.
func (c *stepClock) note(at time.Duration) {
	if at > c.latest {
		s := silence{c.latest, at}
		n := len(c.silences)
		for n > 0 && (n == keptSilences || c.silences[n-1].width() <= s.width()) {
			n--
		}
		c.latest, c.silences = at, append(c.silences[:n], s)
		return
	}
	if newest := c.step(c.count - 1); at < newest.first && c.count > 1 {
		if before := c.step(c.count - 2); at-before.last > newest.first-at {
			newest.first = at
		}
	}
}

func (c *stepClock) open(boundary silence, linked bool) {
	if c.count > 0 {
		c.step(c.count - 1).last = boundary.from
	}
	*c.step(c.count) = step{first: boundary.to, last: boundary.to, linked: linked}
	c.count++
}

// after returns the first step that ended after t, or count.
func (c *stepClock) after(t time.Duration) int {
	oldest := c.oldest()
	return oldest + sort.Search(c.count-oldest, func(i int) bool { return c.step(oldest+i).first > t })
}

// burstEnd is the last tick of step i. The newest step's may not be known yet: it is taken to
// end at a silence that is long for a burst.
func (c *stepClock) burstEnd(i int) time.Duration {
	if i < c.count-1 {
		return c.step(i).last
	}
	if len(c.silences) > 0 && c.silences[0].width() > 3*shortestStep {
		return c.silences[0].from
	}
	return c.latest
}

// spread is how long the API server took to write out step i.
func (c *stepClock) spread(i int) time.Duration { return max(0, c.burstEnd(i)-c.step(i).first) }
