package timing

import (
	"crypto/rand"
	"encoding/hex"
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
	m := &Meter{sink: sink, epoch: now, live: map[string]*Stopwatch{}, lastEnd: -time.Hour}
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
		_, _ = rand.Read(id[:]) // never fails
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
	if w.id == "" || !w.stream {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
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
	case c.tick == never || m.trust.current() == reasonEngines:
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

// stepLength is the shortest of the last few steps, or 0 if none was seen.
func (m *Meter) stepLength() (length time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := m.clock.count - 1; i > max(m.clock.oldest(), m.clock.count-5); i-- {
		if m.clock.step(i).linked && (length == 0 || m.clock.length(i) < length) {
			length = m.clock.length(i)
		}
	}
	return length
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
