package timing

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/model"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// Options configure a Meter.
type Options struct {
	// SpanWait is the longest that a record waits for its span. With 0, spans are not joined.
	SpanWait time.Duration
	// ExpectSpans makes records wait even before the first span has come.
	ExpectSpans bool
	// IDs is where timing ids come from; nil means crypto/rand. It must be safe for concurrent use,
	// and unpredictable wherever clients are served, since an id is the key to a record.
	IDs io.Reader
	// Instance names the proxy in every record.
	Instance string
	// Budget, if set, bounds the records that wait for the ledger or for spans, and the spans that wait for theirs.
	Budget *budget.Budget
	// PromptKey hashes prompts. Without it they are not read, and records have no reuse.
	PromptKey *prompt.Key
	// Engine is the kind of the server: vllm, which is the default, llama.cpp, sglang, tensorrt-llm, other, or
	// unknown until SetEngine is called.
	Engine string
}

// Meter times all requests to one server. Its instants are offsets from its epoch.
//
// It only connects its parts. Each has a lock of its own, and a Stopwatch's is taken before any of
// theirs. A token pays only for noting its tick, and the ledger is written only by Expire and Flush.
type Meter struct {
	models atomic.Pointer[[]string] // that the engine's metrics name
	events eventList

	sink      record.Sink
	epoch     time.Time
	wall      *wallClock
	ids       io.Reader
	instance  string
	budget    *budget.Budget
	promptKey *prompt.Key
	upstream  upstreamKind

	traffic *traffic
	ledger  *ledger.Ledger
	joins   *joins

	gapsLock sync.Mutex
	gaps     record.Histogram // of all streams since the last fetch, so that the edge's ITL and the engine's are of the same time
}

// NewMeter returns a Meter that starts at now.
func NewMeter(now time.Time, sink record.Sink, o Options) *Meter {
	m := &Meter{
		sink: sink, epoch: now, wall: newWallClock(now), ids: cmp.Or(o.IDs, rand.Reader), instance: o.Instance, budget: o.Budget, promptKey: o.PromptKey,
		traffic: newTraffic(), ledger: ledger.New(o.Budget), joins: newJoins(o),
	}
	m.SetEngine(o.Engine)
	return m
}

// SetEngine says what kind of server later requests go to, as Options.Engine does.
func (m *Meter) SetEngine(kind string) { m.upstream.setEngine(kind) }

// Engine returns the kind of the server, which is balancer while the proxy is a front.
func (m *Meter) Engine() string { return m.upstream.dialect().Kind }

// Start begins timing a request whose first byte was read at the given time. Only an inference
// request gets an id and a record that is kept.
func (m *Meter) Start(at time.Time, endpoint string, inference bool, sender record.Sender) *Stopwatch {
	w := &Stopwatch{
		meter: m, start: at, origin: at.Sub(m.epoch), endpoint: endpoint, sender: sender, reply: sse.NoReply(), dialect: m.upstream.dialect(),
		received: never, forwarded: never, responded: never, answer: never, firstDelta: never, end: never,
		chunk: passage{never, never}, token: passage{never, never},
	}
	m.wall.observe(at)
	w.entry = new(ledger.Request)
	w.ticks, w.choices, w.gaps.Buckets = &w.entry.Ticks, w.oneChoice[:0], w.fewBuckets[:0]
	if inference {
		var id [16]byte
		_, _ = io.ReadFull(m.ids, id[:]) // crypto/rand never fails
		w.id = hex.EncodeToString(id[:])
		w.entry.ID, w.entry.Sender = w.id, new(sender)
	}
	m.traffic.add(w)
	return w
}

// Lookup returns the record so far of a request that is running, or nil.
func (m *Meter) Lookup(id string) *record.Request {
	w := m.traffic.find(id)
	if w == nil {
		return nil
	}
	return w.Record()
}

// Running returns the inference requests that are running as lines of their own kind, with their durations up to now.
func (m *Meter) Running(now time.Time) []*record.Request {
	watches := m.traffic.all()
	records := make([]*record.Request, 0, len(watches))
	for _, w := range watches {
		budget.Pause()
		if r := w.Record(); r.Outcome == "" {
			r.Kind, r.Duration = record.RunningKind, known(w.since(now))
			records = append(records, r)
		}
	}
	return records
}

// BeginFetch is called just before the engine's /metrics is requested. Fetches must not overlap.
func (m *Meter) BeginFetch(at time.Time) {
	m.upstream.fetching(m.joins.firstChunks())
	m.joins.beginFetch(at.Sub(m.epoch))
}

// EndFetch is called with what the fetch read, or nil if it failed.
func (m *Meter) EndFetch(at time.Time, s *Snapshot) {
	now := at.Sub(m.epoch)
	m.upstream.fetched(now, s, m.joins.firstChunks(), m.traffic.count().inference)
	d := m.upstream.dialect()
	r := &record.Engine{V: record.Version, Kind: record.EngineKind, Time: at.UTC().Truncate(time.Microsecond), Instance: m.instance, Up: s != nil, Dialect: d.InRecords()}
	if d.Kind == engine.BalancerKind { // they are of any one engine, or of none
		s = nil
	}
	if m.joins.endFetch(now, s, d.Series.TTFT != nil, m.traffic.count(), r) {
		m.traffic.presumeBusy(now + unseenWorkMemory)
	}
	if gaps := m.takeGaps(); r.Interval != nil {
		r.EdgeITL = gaps
	}
	if len(r.Models) > 0 {
		m.models.Store(new(r.Models))
	}
	r.Events = m.events.take()
	m.ledger.Fetched(countsOf(m.joins.began(), r, s, d))
	if d.Ledger {
		m.checkClock(r, d)
	}
	m.sink.Engine(r)
}

func (m *Meter) addGap(ms float64) {
	m.gapsLock.Lock()
	defer m.gapsLock.Unlock()
	m.gaps.Add(ms)
}

func (m *Meter) takeGaps() *record.ITL {
	m.gapsLock.Lock()
	defer m.gapsLock.Unlock()
	itl := m.gaps.ITL()
	m.gaps = record.Histogram{Buckets: m.gaps.Buckets[:0]}
	return itl
}

// checkClock gives the step clock what a fetch said, and notes the clock's state beside that.
func (m *Meter) checkClock(r *record.Engine, d *engine.Dialect) {
	itl := new(record.Mean)
	if r.ITL != nil && d.Series.ITL != nil { // any other is counted only as each request ends
		itl = r.ITL
	}
	seen := m.ledger.Clock.Check(r.Engines, fromMillis(itl.Mean*float64(itl.Count)), itl.Count)
	if r.Interval != nil {
		r.ClockSteps = &seen
	}
	r.StepClock = m.ledger.Clock.Doubt()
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
	s := m.joins.stats()
	s.InFlight, s.StepClockDoubt = m.traffic.count().inFlight, m.ledger.Clock.Doubt()
	if !m.upstream.dialect().Ledger {
		s.StepClockDoubt = record.OtherEngine
	}
	return s
}

// AssumeOneEngine stands in for the engine's metrics where there are none, so that the streams are taken to show its steps.
// Its costs, if those are known, price the first prompts.
func (m *Meter) AssumeOneEngine(costs *model.Costs) {
	if m.ledger.Clock.Check(1, 0, 0); costs != nil {
		m.ledger.Assume(*costs)
	}
}
