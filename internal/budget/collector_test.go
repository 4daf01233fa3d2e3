package budget

import (
	"runtime"
	"testing"
	"time"
)

// fake is a collector whose marking lasts until a time on a clock that only sleeping moves.
type fake struct {
	*collector
	time, markedBy time.Time
	counts         progress
}

func newFake() *fake {
	f := &fake{time: time.Unix(1000, 0)}
	f.collector = &collector{
		now:   func() time.Time { return f.time },
		sleep: func(d time.Duration) { f.time = f.time.Add(d) },
		read: func() progress {
			if f.counts.stops%2 == 1 && !f.time.Before(f.markedBy) {
				f.counts = progress{f.counts.cycles + 1, f.counts.stops + 1}
			}
			return f.counts
		},
	}
	return f
}

func (f *fake) mark(length time.Duration) {
	f.counts.stops++
	f.markedBy = f.time.Add(length)
}

func (f *fake) expectWait(t *testing.T, when string, want time.Duration) {
	t.Helper()
	before := f.time
	f.await()
	if got := f.time.Sub(before); got != want {
		t.Errorf("%s: waited %v, want %v", when, got, want)
	}
}

func TestWorkWaitsWhileTheCollectorMarksButNotForEver(t *testing.T) {
	f := newFake()
	f.expectWait(t, "at rest", 0)
	f.sleep(lookEvery)
	f.mark(30 * time.Millisecond)
	f.expectWait(t, "while marking", 30*time.Millisecond)
	f.mark(time.Hour)
	f.expectWait(t, "in a cycle that follows at once", 0)
	f.sleep(waitPeriod)
	f.expectWait(t, "in a long cycle", longestWait)
	f.sleep(waitPeriod)
	f.expectWait(t, "later in the same cycle", 0)
}

func TestTheRuntimeStopsTheWorldTwiceInACycle(t *testing.T) {
	read := newCollector().read
	runtime.GC()
	before := read()
	runtime.GC()
	if after := read(); after.cycles != before.cycles+1 || after.stops < before.stops+2 {
		t.Errorf("a collection went from %+v to %+v", before, after)
	}
}
