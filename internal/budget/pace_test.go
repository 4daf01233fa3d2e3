package budget

import (
	"testing"
	"time"
)

func TestOnlyWorkThatCanWaitWaitsForTheCollector(t *testing.T) {
	realGarbage, realOneCore := garbage, oneCore
	t.Cleanup(func() { garbage, oneCore = realGarbage, realOneCore; begun.Store(false) })
	BeginPacing()
	const marking = 30 * time.Millisecond
	for name, c := range map[string]struct {
		call  func()
		cores int
		want  time.Duration
	}{
		"Rest":              {Rest, 1, marking},
		"Rest on two cores": {Rest, 2, 0},
		"Pause":             {Pause, 1, 0},
	} {
		f := newFake()
		garbage, oneCore = f.collector, func() bool { return c.cores == 1 }
		f.mark(marking)
		before := f.time
		c.call()
		if got := f.time.Sub(before); got != c.want {
			t.Errorf("%s waited %v, want %v", name, got, c.want)
		}
	}
}

func TestWorkGetsAShareOfAFullCoreAndShortSlicesOfAnyOther(t *testing.T) {
	realClock, realYield := clock, yield
	t.Cleanup(func() { clock, yield = realClock, realYield; begun.Store(false); slice.Store(0); sliceEnd.Store(0) })
	BeginPacing()
	const piece, pieces = 50 * time.Microsecond, 600
	for _, c := range []struct {
		turn      time.Duration
		elsewhere bool // the relay runs on another core
		pauses    int
	}{{0, false, 200}, {400 * time.Microsecond, false, 200}, {20 * time.Millisecond, false, 6}, {time.Second, false, 3}, {time.Second, true, 0}} {
		var now time.Duration
		pauses := 0
		clock, yield = func() time.Duration { return now }, func() func() { return func() { now += c.turn; pauses++; Relaying() } }
		sliceEnd.Store(0)
		relayed.Store(false)
		for range pieces {
			if c.elsewhere {
				Relaying()
			}
			Pause()
			now += piece
		}
		if pauses != c.pauses {
			t.Errorf("%+v: %d pauses", c, pauses)
		}
		now += time.Minute
		Relaying()
		if Pause(); time.Duration(sliceEnd.Load()) != now+shortestSlice {
			t.Errorf("%+v: a minute later the slice is still long", c)
		}
	}
}
