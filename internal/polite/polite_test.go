package polite

import (
	"testing"
	"time"
)

func TestOnlyWorkThatCanWaitWaitsForTheCollector(t *testing.T) {
	realGarbage, realOneCore := garbage, oneCore
	t.Cleanup(func() { garbage, oneCore = realGarbage, realOneCore; begun.Store(false) })
	Begin()
	const marking = 30 * time.Millisecond
	for name, c := range map[string]struct {
		call  func(int)
		cores int
		want  time.Duration
	}{
		"Each":              {Each, 1, marking},
		"Each on two cores": {Each, 2, 0},
		"PauseEach":         {PauseEach, 1, 0},
	} {
		f := newFake()
		garbage, oneCore = f.collector, func() bool { return c.cores == 1 }
		f.mark(marking)
		before := f.time
		for i := range 64 {
			c.call(i)
		}
		if got := f.time.Sub(before); got != c.want {
			t.Errorf("%s waited %v, want %v", name, got, c.want)
		}
	}
}
