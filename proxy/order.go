package proxy

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// backlogged is how long a read's bytes must have waited for the proxy to be working through a burst.
const backlogged = 150 * time.Microsecond

// burstOrder serves a burst oldest first. Go's poller readies the sockets of one batch newest first, so the
// first token of a step would wait for all the others. While the proxy is behind, each stream that is woken
// steps into a line, and once the batch is through the line is served from its end.
type burstOrder struct {
	behind atomic.Bool

	mu      sync.Mutex
	forming bool
	line    []chan struct{}
}

// noteWait is told how long each read's bytes have waited.
func (o *burstOrder) noteWait(wait time.Duration) {
	if behind := wait > backlogged; behind != o.behind.Load() {
		o.behind.Store(behind)
	}
}

// await returns when it is a stream's turn to read. turn is its own, with room for one.
func (o *burstOrder) await(turn chan struct{}) {
	if !o.behind.Load() {
		return
	}
	o.mu.Lock()
	if o.forming {
		o.line = append(o.line, turn)
		o.mu.Unlock()
		<-turn
		return
	}
	o.forming = true
	for before := -1; len(o.line) > before && len(o.line) < pollerBatch; o.mu.Lock() {
		before = len(o.line)
		o.mu.Unlock()
		runtime.Gosched()
	}
	for _, waiting := range slices.Backward(o.line) {
		waiting <- struct{}{}
	}
	o.line, o.forming = o.line[:0], false
	o.mu.Unlock()
}

// pollerBatch is the most sockets that Go's poller readies at once.
const pollerBatch = 128
