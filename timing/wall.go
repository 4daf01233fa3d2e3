package timing

import (
	"sync"
	"time"
)

const (
	// leastStep is more than reading the two clocks one after the other can be off by.
	leastStep = 5 * time.Millisecond
	// stepsKept is far more than a clock is set in the seconds by which the ledger lags.
	stepsKept = 16
)

// wallClock dates the meter's instants as the wall clock did when they passed. The instants are monotonic, and the
// wall clock may be set meanwhile, by NTP or when a virtual machine resumes.
type wallClock struct {
	epoch time.Time

	mu    sync.Mutex
	steps []clockStep // oldest first, and never empty
}

// clockStep says that from an instant on, the wall clock has been set ahead by so much since the epoch.
type clockStep struct{ at, ahead time.Duration }

func newWallClock(epoch time.Time) *wallClock {
	return &wallClock{epoch: epoch, steps: []clockStep{{}}}
}

// observe takes a reading of both clocks.
func (c *wallClock) observe(now time.Time) {
	at := now.Sub(c.epoch)
	ahead := now.Round(0).Sub(c.epoch) - at
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := c.steps[len(c.steps)-1]; at > last.at && (ahead-last.ahead).Abs() >= leastStep {
		c.steps = append(c.steps[max(0, len(c.steps)-stepsKept):], clockStep{at, ahead})
	}
}

// ahead is how far the wall clock had been set ahead at an instant.
func (c *wallClock) ahead(at time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := len(c.steps) - 1
	for i > 0 && c.steps[i].at > at {
		i--
	}
	return c.steps[i].ahead
}

func (c *wallClock) date(at time.Duration) time.Time { return c.epoch.Add(at + c.ahead(at)).UTC() }
