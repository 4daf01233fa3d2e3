package ledger

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/record"
)

// Never is an instant or a length that is not known, and Forever one that has not come yet.
const (
	Never   = time.Duration(math.MinInt64)
	Forever = time.Duration(math.MaxInt64)
)

// fullInbox is how many ticks may wait before the one that adds to them has them read.
const fullInbox = 1 << 14

// TickKind says how much a tick tells of the steps before it.
type TickKind uint8

// The kinds of tick.
const (
	Steady  TickKind = iota // a delta like the one before, and so a step after it
	Loose                   // a delta that a parser may have held back, or the first of its sequence
	Opening                 // a stream's first chunk, which its first delta may follow in the same step
)

// Tick is the reading of one delta.
type Tick struct {
	Stream   *Stream
	At       time.Duration
	Previous time.Duration // the tick before in the same sequence, or Never
	Kind     TickKind
	order    int32 // in the inbox
}

// Clock is the step clock of one server. It is safe for concurrent use. A tick is only noted; it is
// read when someone asks what it shows.
type Clock struct {
	inbox  inbox[Tick]
	habits atomic.Pointer[Habits] // the ledger's, for those who do not wait for it

	mu        sync.Mutex
	engines   int // by vLLM's metrics; 0 until they have been read
	timelines []*timeline
	sorter    sorter
	stride    stride
	deltas    int // since the last Take
	counted   int // steps, at the last Check
}

// NewClock returns a Clock that has seen nothing.
func NewClock() *Clock {
	return &Clock{timelines: []*timeline{{}}}
}

// Tick notes a tick.
func (c *Clock) Tick(t Tick) {
	if c.inbox.put(t) >= fullInbox && c.mu.TryLock() {
		defer c.mu.Unlock()
		c.readInbox()
	}
}

// readInbox gives the ticks that have come to their timelines. Streams are read concurrently, so they
// are not quite in order.
func (c *Clock) readInbox() {
	ticks := c.inbox.take()
	defer clear(ticks)
	for i := range ticks {
		ticks[i].order = int32(i)
	}
	// Go wakes the streams of a burst last first, which is a stable sort's worst case.
	slices.SortFunc(ticks, func(a, b Tick) int { return cmp.Or(cmp.Compare(a.At, b.At), int(a.order-b.order)) })
	for _, t := range ticks {
		c.stride.add(t)
		if t.Kind != Opening {
			c.deltas++
		}
		if c.engines > 1 {
			c.sorter.add(t)
		} else {
			c.timelines[0].add(t)
		}
	}
	if c.engines > 1 && len(ticks) > 0 {
		c.sorter.release(c.timelines, ticks[len(ticks)-1].At)
	}
}

// Check takes what vLLM's metrics say: the number of engines, or 0 if they could not be read, and the
// sum and count of the gaps between a sequence's steps since they were last read. It returns how
// many steps the clock has seen since it was last called.
func (c *Clock) Check(engines int, gaps time.Duration, count int) (seen int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readInbox()
	if engines > 0 {
		c.engines = min(engines, maxEngines)
	}
	for len(c.timelines) < c.engines {
		c.timelines = append(c.timelines, new(timeline))
	}
	c.stride.compare(gaps, count)
	total := 0
	for _, t := range c.timelines {
		t.stride, t.reported = c.stride.steps, c.stride.engine.mean()
		total += t.count
	}
	seen, c.counted = total-c.counted, total
	return seen
}

// Doubt returns why the clock cannot place any request, or "".
func (c *Clock) Doubt() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.doubt()
}

func (c *Clock) doubt() string {
	switch {
	case c.engines == 0:
		return record.Unchecked
	case c.stride.steps > 1:
		return record.Mismatch
	default:
		return ""
	}
}

// Crowded reports whether so many open requests are too many for the steps that vLLM says it makes. The steps
// that are seen cannot tell: an API server that is behind merges them, and lets few requests in.
func (c *Clock) Crowded(open int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	step := c.stride.engine.mean()
	return step > 0 && crowded(step, open/max(1, c.engines))
}

// Reading is what the clock has found since it was last asked.
type Reading struct {
	Marks   [][]Mark        // for each engine, in order
	Typical []time.Duration // each engine's usual step of late, or 0
	Deltas  int             // of all streams
	Stride  int             // the steps that each tick stands for
	Gap     time.Duration   // between a sequence's steps, by vLLM's own mean of late, or 0
	Doubt   string
}

// Take returns the steps that no later tick can change, or with all set, every one.
func (c *Clock) Take(now time.Duration, all bool) Reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readInbox()
	if all {
		now = Forever
	}
	if c.engines > 1 {
		now = c.sorter.release(c.timelines, now)
	}
	r := Reading{Deltas: c.deltas, Stride: max(1, c.stride.steps), Gap: c.stride.engine.mean(), Doubt: c.doubt()}
	c.deltas = 0
	for _, t := range c.timelines[:max(1, c.engines)] {
		r.Marks, r.Typical = append(r.Marks, t.take(now)), append(r.Typical, t.typical())
	}
	return r
}

// Place says where a stream's start fell among the steps, from what has been seen by now. With
// several engines that is nothing yet: it takes some ticks to tell which one a stream is on.
func (c *Clock) Place(headers, chunk time.Duration, idle bool) Placement {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.doubt() != "":
		return Unplaced(c.doubt())
	case idle:
		return OnIdleEngine()
	case c.engines > 1:
		return Unplaced(record.SeveralEngines)
	}
	c.readInbox()
	return c.timelines[0].passage(headers, chunk).Place(*c.habits.Load())
}

// Backlog is how long before a late read the first of its deltas came, if each of the earlier ones
// was a step's. It is 0 unless steps were seen lately, and have gone unseen since: vLLM too puts
// several deltas in one write.
func (c *Clock) Backlog(s *Stream, read time.Duration, earlierDeltas int) time.Duration {
	if earlierDeltas < 1 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readInbox()
	engine, _ := s.Engine()
	return c.timelines[engine].backlog(read, earlierDeltas)
}
