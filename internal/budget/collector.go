package budget

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// Work waits for the collector for at most longestWait, once in each waitPeriod. Or it would never get
	// done while memory is short and collections follow each other.
	longestWait, waitPeriod = 100 * time.Millisecond, time.Second
	lookEvery               = time.Millisecond
)

// collector keeps work out of the way of Go's garbage collector. On one core, the collector marks in idle
// time, and there gives way to the network at once. With no idle time it takes the core in turns that
// grow with the length of the cycle, to 6 ms and more. So work that leaves the core idle keeps those short.
type collector struct {
	now   func() time.Time
	sleep func(time.Duration)
	read  func() progress

	mu             sync.Mutex
	looked, waited time.Time
	atRest         progress
}

// progress counts the collector's finished cycles, and its stops of the world: one as marking begins, and one as it ends.
type progress struct{ cycles, stops uint64 }

func newCollector() *collector {
	samples := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/sched/pauses/total/gc:seconds"}}
	return &collector{now: time.Now, sleep: time.Sleep, read: func() (p progress) {
		metrics.Read(samples)
		p.cycles = samples[0].Value.Uint64()
		for _, n := range samples[1].Value.Float64Histogram().Counts {
			p.stops += n
		}
		return p
	}}
}

// await returns when the collector is not marking, or has been waited for long enough. It also returns if a whole
// cycle has passed since it last looked, since it cannot then tell whether the next has begun.
func (c *collector) await() {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := c.now()
	if start.Sub(c.looked) < lookEvery || start.Sub(c.waited) < waitPeriod {
		return
	}
	c.looked = start
	for {
		p := c.read()
		if marking := p.cycles == c.atRest.cycles && p.stops > c.atRest.stops; !marking || c.now().Sub(start) >= longestWait {
			c.atRest = p
			return
		}
		c.waited = start
		c.sleep(lookEvery)
	}
}

// oneCore reports whether the collector and the relay must share a core.
var oneCore = sync.OnceValue(func() bool { return runtime.GOMAXPROCS(0) == 1 })
