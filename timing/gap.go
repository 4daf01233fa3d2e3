package timing

import "time"

// Why first chunks are left out of the gap against vLLM's TTFT.
const (
	dropNonStreaming = "non_streaming"
	dropBypass       = "bypass"
	dropClientLeft   = "client_left"
	dropRestart      = "restart"
	dropFetchFailed  = "fetch_failed"
	dropMismatch     = "mismatch"
	dropNoSpan       = "no_span"
)

const (
	// chunkLag is how long after vLLM counted a first token its chunk may reach the edge, beyond
	// the time that a fetch takes, which grows with the API server's load as that lag does.
	chunkLag = 10 * time.Millisecond
	// maxMerges bounds how many fetches one interval can be carried over.
	maxMerges = 16
)

// Total is a sum of times, in seconds, and their number.
type Total struct {
	Sum   float64
	Count int
}

func (t *Total) add(d time.Duration) { t.Sum, t.Count = t.Sum+d.Seconds(), t.Count+1 }

func (t Total) minus(o Total) Total { return Total{t.Sum - o.Sum, t.Count - o.Count} }

// gapTotal is a Total whose sum never falls: a negative amount is carried forward.
type gapTotal struct {
	Total
	debt float64
}

func (g *gapTotal) add(seconds float64, count int) {
	seconds -= g.debt
	g.Sum, g.debt, g.Count = g.Sum+max(0, seconds), max(0, -seconds), g.Count+count
}

// edgeCounts is what the edge has seen since the start.
type edgeCounts struct {
	chunks       Total
	left         int // requests whose client left before their first chunk
	nonStreaming int // replies that vLLM timed and the edge could not
}

// cut is both sides' counts at one fetch. The edge's are taken just before it, so vLLM has counted
// every first chunk in them. What it counted beyond is either caught at the cut or not a stream
// of ours. Equal counts since an exact cut therefore mean the very same requests.
type cut struct {
	edge    edgeCounts
	engine  Total
	until   time.Duration // a first chunk read up to this time may be caught
	caught  bool
	exact   bool
	suspect string // the likely reason, if vLLM counted more than the edge
}

// ttftJoin compares the edge's first chunks with vLLM's TTFT, interval by interval.
type ttftJoin struct {
	edge             edgeCounts
	base, last, next *cut // where the interval starts; the last cut in it, if it was merged; the fetch under way
	merges           int
	settled          int    // first chunks that have been joined or dropped
	joined, claimed  int    // the serial of the last first chunk taken by an interval, and by a span
	lost             string // why there is no base
	gap              gapTotal
	dropped          map[string]int
	bypasses         int
}

// firstChunk counts one choice's first chunk and returns its serial.
func (j *ttftJoin) firstChunk(read, latency time.Duration) int {
	j.edge.chunks.add(latency)
	for _, c := range [...]*cut{j.base, j.last, j.next} {
		if c != nil && read <= c.until {
			c.caught = true
		}
	}
	return j.edge.chunks.Count
}

// fetch is what the meter knows when a fetch has ended.
type fetch struct {
	began, ended time.Duration
	engine       Total
	unanswered   bool // some request has no headers yet, so may be non-streaming
	pending      bool // some stream has choices without a first chunk
	bySpan       bool // spans give this gap
}

func (j *ttftJoin) endFetch(f fetch) {
	now := j.next
	j.next = nil
	now.engine, now.until, now.suspect = f.engine, f.ended+(f.ended-f.began)+chunkLag, dropBypass
	if j.base == nil {
		if f.unanswered {
			now.suspect = dropNonStreaming
		}
		j.drop(now, j.lost, f.bySpan)
		return
	}
	if j.last != nil && (!j.last.caught || j.merges >= maxMerges) {
		j.drop(j.last, j.last.suspect, f.bySpan)
	}
	if f.unanswered || j.edge.nonStreaming > j.base.edge.nonStreaming || (j.last != nil && j.last.suspect == dropNonStreaming) {
		now.suspect = dropNonStreaming
	}
	edge, engine := now.edge.chunks.minus(j.base.edge.chunks), now.engine.minus(j.base.engine)
	switch {
	case now.edge.left > j.base.edge.left:
		j.drop(now, dropClientLeft, f.bySpan)
	case j.base.caught && !j.base.exact:
		j.drop(now, j.lost, f.bySpan)
	case engine.Count < edge.Count:
		j.drop(now, dropMismatch, f.bySpan)
	case engine.Count == edge.Count:
		if !f.bySpan && j.claimed <= j.base.edge.chunks.Count && edge.Count > 0 {
			j.gap.add(edge.Sum-engine.Sum, edge.Count)
			j.joined = now.edge.chunks.Count
		}
		now.exact = true
		j.rebase(now)
	case now.caught || f.pending:
		j.last = now
		j.merges++
	default:
		j.drop(now, now.suspect, f.bySpan)
	}
}

func (j *ttftJoin) drop(to *cut, reason string, bySpan bool) {
	if n := to.edge.chunks.Count - j.settled; n > 0 && !bySpan {
		j.dropped[reason] += n
	}
	if reason == dropBypass {
		j.bypasses++
	}
	j.lost = reason
	j.rebase(to)
}

func (j *ttftJoin) rebase(to *cut) {
	j.base, j.last, j.merges, j.settled = to, nil, 0, to.edge.chunks.Count
}

// firstChunks are one request's part in the join.
type firstChunks struct {
	Total
	firstSerial, lastSerial int
	bySpan                  bool // spans were giving the gap, so no interval takes or drops these
}

// claim takes a request's gap from its spans, unless an interval may have taken it already.
func (j *ttftJoin) claim(edge firstChunks, engineSeconds float64) {
	if edge.firstSerial > j.joined {
		j.gap.add(edge.Sum-engineSeconds, edge.Count)
		j.claimed = max(j.claimed, edge.lastSerial)
	}
}
