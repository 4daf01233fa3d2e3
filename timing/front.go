package timing

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/engine"
)

const (
	// frontMemory is how long after its last sign a balancer is still taken to be there.
	frontMemory = 10 * time.Minute
	// No engine restarts this often within this time.
	manyRestarts, restartWindow = 3, 20 * time.Second
	// comparedChunks is how many streams are set against the engine's count of them at a time. It must fall short twice in a row.
	comparedChunks = 30
)

// upstreamKind finds out whether the upstream is one engine, or a balancer or another proxy.
type upstreamKind struct {
	current atomic.Pointer[engine.Dialect]

	mu         sync.Mutex
	engine     *engine.Dialect // as it was given, or as its metrics say
	frontUntil time.Duration
	last       *Snapshot
	restarts   []time.Duration // the latest
	// The edge's first chunks and the engine's count of them, when the two were last compared.
	edge, own   int
	short       bool // the engine's was far below
	beforeFetch int  // the edge's as the latest fetch began
}

func (u *upstreamKind) dialect() *engine.Dialect { return u.current.Load() }

func (u *upstreamKind) setEngine(kind string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.engine = engine.OfKind(kind); u.frontUntil == 0 {
		u.current.Store(u.engine)
	}
}

func (u *upstreamKind) sawBalancer(now time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.frontUntil = now + frontMemory
	u.current.Store(engine.OfKind(engine.BalancerKind))
}

func (u *upstreamKind) expire(now time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.frontUntil != 0 && now > u.frontUntil {
		u.frontUntil = 0
		u.current.Store(u.engine)
	}
}

// fetching takes how many first chunks the edge has seen before the metrics are asked for, all of which they must have.
func (u *upstreamKind) fetching(firstChunks int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.beforeFetch = firstChunks
}

// fetched takes the metrics, or nil, how many first chunks the edge has seen in all, and how many requests are open.
func (u *upstreamKind) fetched(now time.Duration, s *Snapshot, firstChunks, open int) {
	if s != nil && (s.OfBalancer || (s.Engines > 0 && u.showsSeveralEngines(now, s, firstChunks, open))) {
		u.sawBalancer(now)
	}
}

// showsSeveralEngines reports whether the metrics come from one engine and then another, or from one that gets only some of the streams.
func (u *upstreamKind) showsSeveralEngines(now time.Duration, s *Snapshot, firstChunks, open int) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	last := u.last
	u.last = s
	edge, own := u.beforeFetch-u.edge, s.TTFT.Count-u.own
	restarted := last != nil && s.restartedSince(last)
	if last == nil || restarted || edge >= comparedChunks {
		u.edge, u.own = firstChunks+open, s.TTFT.Count // the engine may have counted those that are open
	}
	if !restarted {
		if last == nil || edge < comparedChunks {
			return false
		}
		wasShort := u.short
		u.short = u.engine.PagedCache && 20*own > edge && 10*own < 7*edge
		return wasShort && u.short
	}
	u.restarts = append(u.restarts[max(0, len(u.restarts)-manyRestarts+1):], now)
	return s.Started < last.Started-1 || (len(u.restarts) == manyRestarts && now-u.restarts[0] < restartWindow)
}

// isFront reports whether a request's upstream is a balancer or another proxy.
func (w *Stopwatch) isFront() bool { return w.dialect.Kind == engine.BalancerKind }

// Behind notes the timing id that a proxy further in gave the request. It is called before Responded, and takes any text.
func (w *Stopwatch) Behind(at time.Time, id []byte) {
	if !isTimingID(id) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.meter.upstream.sawBalancer(at.Sub(w.meter.epoch))
	w.upstreamID, w.dialect = string(id), engine.OfKind(engine.BalancerKind)
}

func isTimingID(id []byte) bool { return len(id) == 32 && len(bytes.Trim(id, "0123456789abcdef")) == 0 }
