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
