package proxy

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestWhileBehindEveryStreamThatIsWokenGetsItsTurn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var order burstOrder
	order.noteWait(time.Millisecond)
	var streams sync.WaitGroup
	var mu sync.Mutex
	var woken, served []int
	note := func(list *[]int, i int) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, i)
	}
	for i := range 100 {
		streams.Go(func() {
			note(&woken, i)
			order.await(make(chan struct{}, 1))
			note(&served, i)
		})
	}
	streams.Wait()
	// The race detector shuffles the scheduler, so that only the count is certain there.
	slices.Reverse(woken)
	if len(served) != 100 || (!raceDetector && !slices.Equal(served[2:], woken[:98])) {
		t.Errorf("woken, last first: %v\nserved: %v", woken, served)
	}
}
