package timing

import (
	"maps"
	"sync"
	"time"

	"ttftproxy/internal/record"
)

// joins sets the edge's figures against vLLM's own: its metrics, interval by interval, and its
// spans, request by request. They share a lock because each request's gap is taken from only one.
type joins struct {
	mu    sync.Mutex
	ttft  ttftJoin
	spans spanJoin

	last        *Snapshot // the latest fetch, unless it failed
	lastAt      time.Duration
	fetchBegan  time.Duration
	firstTokens Total // TTFTs not yet set against an inter-token latency
	iteration   gapTotal
}

func newJoins(o Options) *joins {
	j := &joins{ttft: ttftJoin{dropped: map[string]int{}, lost: dropFetchFailed}, spans: newSpanJoin(o)}
	for _, reason := range []string{dropNonStreaming, dropBypass, dropClientLeft, dropRestart, dropFetchFailed, dropMismatch, dropNoSpan} {
		j.ttft.dropped[reason] = 0
	}
	return j
}

// firstChunk counts one choice's first chunk, and adds it to those of its request.
func (j *joins) firstChunk(own *firstChunks, read, latency time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	own.lastSerial = j.ttft.firstChunk(read, latency)
	own.add(latency)
	if own.Count == 1 {
		own.firstSerial, own.bySpan = own.lastSerial, j.spans.matching
	}
}

func (j *joins) firstChunks() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.ttft.edge.chunks.Count
}

func (j *joins) firstToken(ttft time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.firstTokens.add(ttft)
}

// endedUnseen counts a request that vLLM may have timed, and whose first chunk the edge never saw.
func (j *joins) endedUnseen(clientLeft bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if clientLeft {
		j.ttft.edge.left++
	} else {
		j.ttft.edge.nonStreaming++
	}
}

// claim takes a request's gap from its spans, or counts it as dropped if they never came.
func (j *joins) claim(own firstChunks, spans []record.Span) {
	var engine time.Duration
	for _, s := range spans {
		if s.TTFT < 0 {
			return
		}
		engine += s.TTFT
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case spans == nil && own.bySpan:
		j.ttft.dropped[dropNoSpan] += own.Count
	case spans != nil && own.Count == len(spans):
		j.ttft.claim(own, engine.Seconds())
	}
}

// changeSpans runs change under the lock, and returns the requests that have then waited long enough.
func (j *joins) changeSpans(now time.Duration, change func(*spanJoin)) []*awaited {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.spans)
	return j.spans.expire(now)
}

func (j *joins) beginFetch(now time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.fetchBegan = now
	j.ttft.next = &cut{edge: j.ttft.edge, until: forever}
}

func (j *joins) began() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.fetchBegan
}

// endFetch fills in the engine's record, and reports whether the engine had work that the edge did not see.
func (j *joins) endFetch(now time.Duration, s *Snapshot, timesTTFT bool, open counts, r *record.Engine) (unseenWork bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if s == nil || s.Engines == 0 {
		j.lose(dropFetchFailed, timesTTFT)
		return false
	}
	s.describe(r)
	r.Restarted = j.last != nil && s.restartedSince(j.last)
	if r.Restarted {
		j.lose(dropRestart, timesTTFT)
	}
	bypasses := j.ttft.bypasses
	if timesTTFT {
		r.Served = new(s.TTFT.Count)
		j.ttft.endFetch(fetch{
			began: j.fetchBegan, ended: now, engine: s.TTFT, bySpan: j.spans.matching,
			unanswered: open.inference > open.streams, pending: open.streams > 0,
		})
	}
	if j.last != nil {
		r.Interval = known(now - j.lastAt)
		s.subtract(j.last, r)
		j.joinIteration(s.ITL.minus(j.last.ITL))
	}
	j.last, j.lastAt = s, now
	edgeIsIdle := open.inference == 0 && open.lastEnd < j.fetchBegan-time.Second
	return j.ttft.bypasses > bypasses || (edgeIsIdle && s.Running+s.Waiting > 0)
}

// lose gives up the open interval, because vLLM's counters cannot be compared across it.
func (j *joins) lose(reason string, timesTTFT bool) {
	if timesTTFT {
		j.ttft.drop(j.ttft.next, reason, j.spans.matching)
		j.ttft.base = nil
	}
	j.last, j.firstTokens = nil, Total{}
}

func (j *joins) joinIteration(itl Total) {
	if itl.Count > 0 {
		waiting := j.firstTokens
		j.iteration.add(waiting.Sum-float64(waiting.Count)*itl.Sum/float64(itl.Count), waiting.Count)
		j.firstTokens = Total{}
	}
}

func (j *joins) stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Stats{
		GapTTFT: j.ttft.gap.Total, GapIteration: j.iteration.Total,
		FirstChunks: j.ttft.edge.chunks.Count, Dropped: maps.Clone(j.ttft.dropped),
		Spans: maps.Clone(j.spans.results), SpansArriving: j.spans.matching && j.spans.results["joined"] > 0,
		WaitingForSpans: j.spans.held,
	}
}
