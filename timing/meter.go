package timing

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"ttftproxy/sse"
)

// Sink receives measurements. Its methods are called on the request path and must not block.
type Sink interface {
	// Stream is called at a stream's first chunk.
	Stream(id, model, endpoint string) Observer
	// Step is called with the length of each engine step that the step clock vouches for.
	Step(time.Duration)
	// Ended is called when a request is over. Only inference requests have an ID.
	Ended(*Record)
	// Revised is called when a span has added to the record of a request that is over.
	Revised(*Record)
	// Settled is called once for each inference request, when its record waits for nothing more.
	Settled(*Record)
	// Engine is called after each fetch of vLLM's /metrics.
	Engine(*EngineRecord)
}

// Observer receives one stream's latencies as they happen.
type Observer interface {
	FirstChunk(time.Duration)
	FirstToken(time.Duration)
	Gap(time.Duration)
	Delay(time.Duration)
}

// Options configure a Meter.
type Options struct {
	// SpanWait is the longest that a record waits for its span. With 0, spans are not joined.
	SpanWait time.Duration
	// ExpectSpans makes records wait even before the first span has come.
	ExpectSpans bool
	// IDs is where timing ids come from; nil means crypto/rand. It must be safe for concurrent use,
	// and unpredictable wherever clients are served, since an id is the key to a record.
	IDs io.Reader
}

// stage is how far an inference request has come.
type stage uint8

const (
	over       stage = iota
	unanswered       // no response headers yet
	waiting          // a stream that has not ticked
	ticking
)

// abortLag is how long an engine may go on working for a request that broke off.
const abortLag = time.Second

// recentStep is how long before a backlog a step must have been seen, for its length to date that backlog.
const recentStep = 250 * time.Millisecond

// arrival is a request's standing with the step clock.
type arrival struct {
	idle  bool       // the engine had no other work when the headers came
	steps int        // the clock's count at the first chunk
	final *placement // set once the steps around the first chunk are complete
}

// Meter times all requests to one engine. Its instants are offsets from its epoch.
type Meter struct {
	sink  Sink
	epoch time.Time
	ids   io.Reader

	mu        sync.Mutex
	live      map[string]*Stopwatch
	inFlight  int
	stages    [ticking + 1]int
	lastEnd   time.Duration
	busyUntil time.Duration // until then the engine may have work that the edge does not see
	clock     stepClock
	depths    depths
	trust     trust
	join      ttftJoin
	engine    engineState
	spans     spanJoin
}

// NewMeter returns a Meter that starts at now.
func NewMeter(now time.Time, sink Sink, o Options) *Meter {
	m := &Meter{sink: sink, epoch: now, ids: cmp.Or(o.IDs, rand.Reader), live: map[string]*Stopwatch{}, lastEnd: -time.Hour}
	m.join.dropped, m.join.lost = map[string]int{}, dropFetchFailed
	for _, reason := range []string{dropNonStreaming, dropBypass, dropClientLeft, dropRestart, dropFetchFailed, dropMismatch, dropNoSpan} {
		m.join.dropped[reason] = 0
	}
	m.trust.doubt(0, reasonUnchecked)
	m.spans.init(o)
	return m
}

// Start begins timing a request whose first byte was read at the given time. Only an inference
// request gets an id and a record that is kept.
func (m *Meter) Start(at time.Time, endpoint string, inference bool) *Stopwatch {
	w := &Stopwatch{
		meter: m, start: at, origin: at.Sub(m.epoch), endpoint: endpoint, reply: sse.NoReply(),
		received: never, forwarded: never, responded: never, answer: never, firstDelta: never, end: never,
		chunk: passage{never, never}, token: passage{never, never},
	}
	w.choices, w.gaps.buckets = w.oneChoice[:0], w.fewBuckets[:0]
	if inference {
		var id [16]byte
		_, _ = io.ReadFull(m.ids, id[:]) // crypto/rand never fails
		w.id = hex.EncodeToString(id[:])
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight++
	if inference {
		m.live[w.id] = w
		m.move(w, unanswered)
		w.inFlight = m.unfinished()
	}
	return w
}

func (m *Meter) unfinished() int { return m.stages[unanswered] + m.stages[waiting] + m.stages[ticking] }

func (m *Meter) move(w *Stopwatch, to stage) {
	m.stages[w.stage]--
	m.stages[to]++
	w.stage = to
}

func (m *Meter) responded(w *Stopwatch) {
	if w.id == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !w.stream {
		m.move(w, unanswered)
		return
	}
	m.move(w, waiting)
	w.arrival.idle = m.unfinished() == 1 && w.origin+w.responded >= m.busyUntil
}

func (m *Meter) firstChunk(w *Stopwatch, at passage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w.firsts.lastSerial = m.join.firstChunk(w.origin+at.read, at.sent)
	if w.firsts.add(at.sent); w.firsts.Count == 1 {
		w.firsts.bySpan = m.spans.matching
		w.firsts.firstSerial, w.arrival.steps = w.firsts.lastSerial, m.clock.count
	}
}

func (m *Meter) firstToken(ttft time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.engine.tokens.add(ttft)
}

// tick gives the step clock one delta, and returns the cause of the gap before it.
func (m *Meter) tick(w *Stopwatch, c *choice, read time.Duration) (cause string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	alone, at := m.stages[ticking] == 0, w.origin+read
	if w.stage == waiting {
		m.move(w, ticking)
	}
	if length := m.clock.tick(c.tick, at, alone); length > 0 && m.trust.current() == "" && m.clock.sharp(m.clock.count-1) {
		m.sink.Step(length)
	}
	switch {
	case c.tick == never || m.trust.current() == reasonEngines || m.trust.current() == reasonUnchecked:
	case m.clock.count-c.step > 2:
		cause = "request"
	case m.stages[ticking] > 1:
		cause = "engine"
	}
	c.tick, c.step = at, m.clock.count
	if w.arrival.final == nil && m.clock.count > w.arrival.steps+1 {
		m.fixPlacement(w)
	}
	return cause
}

// backlog is how long before a late read the first of its deltas came, if each of the earlier ones
// was a step's. It is 0 unless steps were seen lately, and have gone unseen since: vLLM too puts
// several deltas in one write.
func (m *Meter) backlog(read time.Duration, earlierDeltas int) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	var step time.Duration
	for i := m.clock.count - 1; i > max(m.clock.oldest(), m.clock.count-5); i-- {
		if m.clock.step(i).linked && (step == 0 || m.clock.length(i) < step) {
			step = m.clock.length(i)
		}
	}
	if step == 0 {
		return 0
	}
	// The stream that is read last after a stall finds that the others have ticked already.
	i := m.clock.after(read-step/2) - 1
	if i < m.clock.oldest() {
		return 0
	}
	unseen := read - m.clock.step(i).first
	if unseen > time.Duration(earlierDeltas+1)*step+recentStep {
		return 0
	}
	return time.Duration(min(earlierDeltas, int((unseen+step/2)/step)-1)) * step
}

func (m *Meter) fixPlacement(w *Stopwatch) {
	p := m.place(w)
	if w.arrival.final = &p; p.depth > 0 {
		m.depths.add(p.depth)
	}
}

func (m *Meter) place(w *Stopwatch) placement {
	if w.arrival.idle {
		p := unplaced(reasonIdle)
		p.wait, p.ends[0] = 0, 0
		return p
	}
	return m.clock.place(w.origin+w.responded, w.origin+w.chunk.read, m.depths)
}

// placement returns where a request with a first chunk fell, unless the clock was in doubt then.
func (m *Meter) placement(w *Stopwatch) placement {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reason := m.trust.during(w.origin+w.responded, w.origin+w.chunk.read); reason != "" {
		return unplaced(reason)
	}
	if w.arrival.final != nil {
		return *w.arrival.final
	}
	return m.place(w)
}

func (m *Meter) ended(w *Stopwatch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight--
	if w.id == "" {
		return
	}
	m.move(w, over)
	m.lastEnd = w.origin + w.end
	brokeOff := w.outcome == ClientGone || w.outcome == Timeout
	if brokeOff {
		m.busyUntil = max(m.busyUntil, m.lastEnd+abortLag)
	}
	switch {
	case w.chunk.sent != never:
		if w.arrival.final == nil {
			m.fixPlacement(w)
		}
	case brokeOff && w.forwarded != never:
		m.join.edge.left++
	case w.outcome == OK:
		m.join.edge.nonStreaming++
	}
}

func (m *Meter) forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.live, id)
}

// Lookup returns the record so far of a request that is running, or nil.
func (m *Meter) Lookup(id string) *Record {
	m.mu.Lock()
	w := m.live[id]
	m.mu.Unlock()
	if w == nil {
		return nil
	}
	return w.Record()
}

// Running returns the records so far of the inference requests that are running.
func (m *Meter) Running() []*Record {
	m.mu.Lock()
	watches := slices.Collect(maps.Values(m.live))
	m.mu.Unlock()
	records := make([]*Record, 0, len(watches))
	for _, w := range watches {
		if r := w.Record(); r.Outcome == "" {
			records = append(records, r)
		}
	}
	return records
}

// Stats are a Meter's running totals.
type Stats struct {
	InFlight        int
	GapTTFT         Total          // first chunks against vLLM's TTFT
	GapIteration    Total          // TTFTs against vLLM's inter-token latency
	FirstChunks     int            // one for each choice
	Dropped         map[string]int // first chunks left out of GapTTFT, by reason
	Spans           map[string]int // by what became of them
	SpansArriving   bool           // and finding their requests
	StepClockDoubt  string         // why the step clock is distrusted, or ""
	WaitingForSpans int
}

// Stats returns the totals so far.
func (m *Meter) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{
		InFlight: m.inFlight, GapTTFT: m.join.gap.Total, GapIteration: m.engine.iteration.Total,
		FirstChunks: m.join.edge.chunks.Count, Dropped: maps.Clone(m.join.dropped),
		Spans: maps.Clone(m.spans.results), SpansArriving: m.spans.matching && m.spans.results["joined"] > 0,
		StepClockDoubt: m.trust.current(), WaitingForSpans: m.spans.held,
	}
}
