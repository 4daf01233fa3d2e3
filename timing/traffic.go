package timing

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// abortLag is how long an engine may go on working for a request that broke off.
	abortLag = time.Second
	// unseenWorkMemory is how long an engine is not presumed idle after traffic went around the proxy.
	unseenWorkMemory = time.Minute
)

// traffic knows which requests are open.
type traffic struct {
	mu        sync.Mutex
	live      map[string]*Stopwatch
	ended     map[string]*Stopwatch // that the ledger has not yet handed back
	counts    counts
	busyUntil time.Duration // until then the engine may have work that the edge does not see
}

// counts are the open requests at one time.
type counts struct {
	inFlight  int // of any kind
	inference int
	streams   int           // inference requests whose headers said so
	lastEnd   time.Duration // of an inference request
}

func newTraffic() *traffic {
	return &traffic{live: map[string]*Stopwatch{}, ended: map[string]*Stopwatch{}, counts: counts{lastEnd: -time.Hour}}
}

// add takes a stopwatch that nobody else has yet.
func (t *traffic) add(w *Stopwatch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.inFlight++
	if w.id != "" {
		t.counts.inference++
		t.live[w.id], w.inFlight = w, t.counts.inference
	}
}

// addStreams counts a request as a stream, or with -1 no longer. It reports whether the engine had
// no other work at that time.
func (t *traffic) addStreams(n int, at time.Duration) (idle bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.streams += n
	return t.counts.inference == 1 && at >= t.busyUntil
}

// end takes a stopwatch that has stopped, and whose lock is held.
func (t *traffic) end(w *Stopwatch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.inFlight--
	if w.id == "" {
		return
	}
	t.ended[w.id] = w
	t.counts.inference--
	t.counts.lastEnd = w.origin + w.end
	if w.stream {
		t.counts.streams--
	}
	if w.brokeOff() {
		t.busyUntil = max(t.busyUntil, t.counts.lastEnd+abortLag)
	}
}

func (t *traffic) presumeBusy(until time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busyUntil = until
}

// forget is called once the sinks have the request's record, so that a lookup never misses it.
func (t *traffic) forget(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.live, id)
}

func (t *traffic) takeEnded(id string) *Stopwatch {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.ended, id)
	return t.ended[id]
}

func (t *traffic) count() counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

func (t *traffic) find(id string) *Stopwatch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.live[id]
}

func (t *traffic) all() []*Stopwatch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.live))
}
