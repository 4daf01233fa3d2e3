package timing

import (
	"slices"
	"time"
)

// Why the step clock gives no figure for a request. docs/step-clock.md explains each.
const (
	reasonUnchecked = "unchecked"
	reasonEngines   = "several_engines"
	reasonMismatch  = "step_count_mismatch"
	reasonIdle      = "idle_engine"
	reasonNoTicks   = "no_running_stream"
	reasonBlurred   = "blurred_steps"
	reasonAmbiguous = "near_boundary"
	reasonProxyLate = "proxy_late"
)

const (
	// leastLag is the least time from a step's end to its first tick, plus that from a request's
	// headers to the engine. Headers this close before a boundary have surely missed it.
	leastLag = 500 * time.Microsecond
	// usualLag is the most that those two take when the API server has little else to write.
	usualLag    = 3 * time.Millisecond
	keptDepths  = 16
	judgedSteps = 128
)

// placement is where a request's start fell among the engine's steps.
type placement struct {
	wait, firstStep time.Duration
	ends            [2]time.Duration // the wait if the first or the second boundary ended it
	depth           int              // steps from the first boundary to the first chunk, if that one surely ended the wait
	reason          string
}

func unplaced(reason string) placement {
	return placement{wait: never, firstStep: never, ends: [2]time.Duration{never, never}, reason: reason}
}

// waitNearest settles which boundary ended the wait, from the room that vLLM's own timings leave.
func (p placement) waitNearest(room time.Duration) time.Duration {
	if p.ends[1] != never && (p.ends[1]-room).Abs() < (p.ends[0]-room).Abs() {
		return p.ends[1]
	}
	return p.ends[0]
}

// depths remembers how many steps recent requests took from their wait to their first chunk:
// one, or two under async scheduling, and more when queued or prefilled in chunks.
type depths []int

func (d *depths) add(depth int) {
	if len(*d) == keptDepths {
		*d = slices.Delete(*d, 0, 1)
	}
	*d = append(*d, depth)
}

// usual returns the least recent depth, and whether nearly all requests took just that many steps.
func (d depths) usual() (depth int, steady bool) {
	if len(d) < 3 {
		return 1, false
	}
	depth, same := slices.Min(d), 0
	for _, other := range d {
		if other == depth {
			same++
		}
	}
	return depth, 4*same >= 3*len(d)
}

// place finds the step that was running when a request's headers came, and the one that made its
// first chunk.
func (c *stepClock) place(headers, chunk time.Duration, recent depths) placement {
	running, own := c.after(headers), c.containing(chunk)
	if running <= c.oldest() || own <= running {
		return unplaced(reasonNoTicks)
	}
	p := unplaced(reasonNoTicks)
	if c.step(own).linked {
		if p.reason = reasonBlurred; c.sharp(own) {
			p.firstStep, p.reason = c.length(own), reasonNoTicks
		}
	}
	if !c.step(running).linked {
		return p
	}
	if !c.sharp(running) {
		p.reason = reasonBlurred
		return p
	}
	p.ends[0] = c.step(running).first - headers
	if own > running+1 && c.step(running+1).linked {
		p.ends[1] = c.step(running+1).first - headers
	}
	// A boundary is seen after it happened, so headers just before it may have missed it. The
	// number of steps to the first chunk then tells, if requests all take the same number.
	usual, steady := recent.usual()
	switch depth := own - running; {
	case p.ends[0] > usualLag+2*c.spread(running):
		p.wait, p.depth = p.ends[0], depth
	case depth <= usual:
		p.wait = p.ends[0]
	case p.ends[0] < leastLag || (steady && depth == usual+1):
		p.wait = p.ends[1]
	default:
		p.reason = reasonAmbiguous
	}
	return p
}

// containing returns the step in whose burst t lies, or -1. A role chunk is no tick, so it may lie
// just outside.
func (c *stepClock) containing(t time.Duration) int {
	next := c.after(t)
	best, distance := -1, usualLag
	if next < c.count && c.step(next).first-t <= distance {
		best, distance = next, c.step(next).first-t
	}
	if next > c.oldest() && t-c.burstEnd(next-1) <= distance {
		best = next - 1
	}
	return best
}

// sharp reports whether step i, and nearly all just before it, are mostly silence and long against
// the lag. An API server that is writing most of the time sets the pace of the ticks itself, and
// then the steps that look sharp are those that it was late for, merged.
func (c *stepClock) sharp(i int) bool {
	blurred := 0
	for j := i; j > max(i-judgedSteps, c.oldest()); j-- {
		if c.length(j) <= max(2*usualLag, 3*c.spread(j-1)) {
			if blurred++; j == i || blurred > 2+(i-j)/16 {
				return false
			}
		}
	}
	return true
}
