package timing

import (
	"math"
	"time"
)

// unseenWorkMemory is how long an engine is not presumed idle after traffic went around the proxy.
const unseenWorkMemory = time.Minute

// Snapshot is what vLLM's /metrics said at one time, over all its engines. NaN is unknown.
type Snapshot struct {
	Engines int      // 0 if there was no TTFT series
	Models  []string // the names that its series carry
	Started float64  // Unix seconds

	TTFT, ITL, Queue, Prefill, TPOT, E2E Total

	Steps, PrefixQueries, PrefixHits, Preemptions, PromptTokens, OutputTokens float64
	Running, Waiting, KVUsage                                                 float64

	Deferred                      float64 // of Waiting, those that wait for a KV transfer or an adapter, not for room
	ExternalQueries, ExternalHits float64 // tokens looked up in a KV connector's cache, after the local one
}

// EngineRecord is what vLLM's /metrics said for the interval that ends at Time.
type EngineRecord struct {
	V         int        `json:"v"`
	Kind      string     `json:"kind"`
	Time      time.Time  `json:"time"`
	Up        bool       `json:"up"`
	Interval  *float64   `json:"interval_ms,omitempty"`
	Restarted bool       `json:"restarted,omitempty"`
	Started   *time.Time `json:"started,omitempty"`
	Engines   int        `json:"engines,omitempty"`
	Models    []string   `json:"models,omitempty"`
	Served    *int       `json:"served,omitempty"` // first tokens since vLLM started

	Running *float64 `json:"running,omitempty"`
	Waiting *float64 `json:"waiting,omitempty"`
	KVUsage *float64 `json:"kv_usage,omitempty"`

	Deferred        *float64 `json:"deferred,omitempty"`
	ExternalQueries *float64 `json:"external_queries,omitempty"`
	ExternalHits    *float64 `json:"external_hits,omitempty"`

	TTFT    *Mean `json:"ttft_ms,omitempty"`
	ITL     *Mean `json:"itl_ms,omitempty"`
	Queue   *Mean `json:"queue_ms,omitempty"`
	Prefill *Mean `json:"prefill_ms,omitempty"`
	TPOT    *Mean `json:"tpot_ms,omitempty"`
	E2E     *Mean `json:"e2e_ms,omitempty"`

	Steps         *float64 `json:"steps,omitempty"`
	ClockSteps    *int     `json:"clock_steps,omitempty"`
	StepClock     string   `json:"step_clock,omitempty"` // why the step clock is distrusted
	PrefixQueries *float64 `json:"prefix_queries,omitempty"`
	PrefixHits    *float64 `json:"prefix_hits,omitempty"`
	Preemptions   *float64 `json:"preemptions,omitempty"`
	PromptTokens  *float64 `json:"prompt_tokens,omitempty"`
	OutputTokens  *float64 `json:"output_tokens,omitempty"`
}

// Mean is a mean in milliseconds. vLLM's buckets are too coarse to give a percentile.
type Mean struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
}

// engineState is what the meter remembers between fetches.
type engineState struct {
	last       *Snapshot
	at, began  time.Duration
	clockSteps int
	tokens     Total // TTFTs not yet set against an inter-token latency
	iteration  gapTotal
}

// BeginFetch is called just before vLLM's /metrics is requested. Fetches must not overlap.
func (m *Meter) BeginFetch(at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.engine.began = at.Sub(m.epoch)
	m.join.beginFetch()
}

// EndFetch is called with what the fetch read, or nil if it failed.
func (m *Meter) EndFetch(at time.Time, s *Snapshot) {
	m.sink.Engine(m.endFetch(at, s))
}

func (m *Meter) endFetch(at time.Time, s *Snapshot) *EngineRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, e := at.Sub(m.epoch), &m.engine
	r := &EngineRecord{V: Version, Kind: "engine", Time: at.UTC().Truncate(time.Microsecond), Up: s != nil}
	if s == nil || s.Engines == 0 {
		m.join.lose(dropFetchFailed, m.spans.matching)
		m.trust.doubt(now, reasonUnchecked)
		e.last, e.tokens, r.StepClock = nil, Total{}, reasonUnchecked
		return r
	}
	r.describe(s)
	r.Restarted = e.last != nil && s.restartedSince(e.last)
	if r.Restarted {
		m.join.lose(dropRestart, m.spans.matching)
		e.last, e.tokens = nil, Total{}
	}
	bypasses := m.join.bypasses
	m.join.endFetch(fetch{
		began: e.began, ended: now, engine: s.TTFT, bySpan: m.spans.matching,
		unanswered: m.stages[unanswered] > 0, pending: m.stages[waiting]+m.stages[ticking] > 0,
	})
	if m.join.bypasses > bypasses || (m.unfinished() == 0 && m.lastEnd < e.began-time.Second && s.Running+s.Waiting > 0) {
		m.busyUntil = now + unseenWorkMemory
	}
	if e.last != nil {
		r.Interval, r.ClockSteps = known(now-e.at), new(m.clock.count-e.clockSteps)
		r.subtract(s, e.last)
		if itl := s.ITL.minus(e.last.ITL); itl.Count > 0 {
			e.iteration.add(e.tokens.Sum-float64(e.tokens.Count)*itl.Sum/float64(itl.Count), e.tokens.Count)
			e.tokens = Total{}
		}
	}
	m.checkClock(now, s, r)
	e.last, e.at, e.clockSteps = s, now, m.clock.count
	return r
}

func (m *Meter) checkClock(now time.Duration, s *Snapshot, r *EngineRecord) {
	switch {
	case s.Engines > 1:
		m.trust.doubt(now, reasonEngines)
	case math.IsNaN(s.Steps):
		m.trust.doubt(now, reasonUnchecked)
	case r.Steps == nil:
		m.trust.begin(now)
	default:
		m.trust.compare(now, *r.ClockSteps, int(*r.Steps))
	}
	r.StepClock = m.trust.current()
}

func (s *Snapshot) restartedSince(old *Snapshot) bool {
	return math.Abs(s.Started-old.Started) > 0 || s.Engines < old.Engines ||
		s.TTFT.Count < old.TTFT.Count || s.ITL.Count < old.ITL.Count || s.Steps < old.Steps
}

func (r *EngineRecord) describe(s *Snapshot) {
	r.Engines, r.Models, r.Served = s.Engines, s.Models, new(s.TTFT.Count)
	r.Running, r.Waiting, r.KVUsage = amount(s.Running), amount(s.Waiting), amount(s.KVUsage)
	r.Deferred = positive(s.Deferred)
	if s.Started > 0 && s.Started < 1e11 {
		r.Started = new(time.UnixMilli(int64(s.Started * 1e3)).UTC())
	}
}

func (r *EngineRecord) subtract(s, old *Snapshot) {
	r.TTFT, r.ITL, r.Queue = mean(s.TTFT, old.TTFT), mean(s.ITL, old.ITL), mean(s.Queue, old.Queue)
	r.Prefill, r.TPOT, r.E2E = mean(s.Prefill, old.Prefill), mean(s.TPOT, old.TPOT), mean(s.E2E, old.E2E)
	r.Steps, r.Preemptions = amount(s.Steps-old.Steps), amount(s.Preemptions-old.Preemptions)
	r.PrefixQueries, r.PrefixHits = amount(s.PrefixQueries-old.PrefixQueries), amount(s.PrefixHits-old.PrefixHits)
	r.ExternalQueries, r.ExternalHits = positive(s.ExternalQueries-old.ExternalQueries), positive(s.ExternalHits-old.ExternalHits)
	r.PromptTokens, r.OutputTokens = amount(s.PromptTokens-old.PromptTokens), amount(s.OutputTokens-old.OutputTokens)
}

func mean(now, before Total) *Mean {
	t := now.minus(before)
	if t.Count <= 0 || amount(t.Sum) == nil {
		return nil
	}
	return &Mean{Count: t.Count, Mean: math.Round(t.Sum/float64(t.Count)*1e6) / 1e3}
}

// amount returns v if it is a finite number of at least zero.
func amount(v float64) *float64 {
	if v >= 0 && !math.IsInf(v, 1) {
		return &v
	}
	return nil
}

// positive leaves out a figure that is zero on most engines.
func positive(v float64) *float64 {
	if v == 0 {
		return nil
	}
	return amount(v)
}
