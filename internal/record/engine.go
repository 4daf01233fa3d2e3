package record

import (
	"cmp"
	"time"
)

// Engine is what vLLM's /metrics said for the interval that ends at Time.
type Engine struct {
	V         int        `json:"v"`
	Kind      string     `json:"kind"`
	Time      time.Time  `json:"time"`
	Instance  string     `json:"instance,omitempty"`
	Dialect   string     `json:"dialect,omitempty"` // the kind of the engine, unless it is vLLM
	Version   string     `json:"version,omitempty"`
	Up        bool       `json:"up"`
	Interval  *float64   `json:"interval_ms,omitempty"`
	Restarted bool       `json:"restarted,omitempty"`
	Started   *time.Time `json:"started,omitempty"`
	Engines   int        `json:"engines,omitempty"`
	Models    []string   `json:"models,omitempty"`
	Served    *int       `json:"served,omitempty"` // first tokens since vLLM started

	// Events are those that ended since the line before.
	Events []Event `json:"events,omitempty"`

	Running *float64 `json:"running,omitempty"`
	Waiting *float64 `json:"waiting,omitempty"`
	KVUsage *float64 `json:"kv_usage,omitempty"`
	// KVTokens is the size of one engine's KV cache.
	KVTokens int  `json:"kv_tokens,omitempty"`
	SmallKV  bool `json:"kv_fp8,omitempty"`

	Deferred        *float64 `json:"deferred,omitempty"`
	ExternalQueries *float64 `json:"external_queries,omitempty"`
	ExternalHits    *float64 `json:"external_hits,omitempty"`

	TTFT    *Mean `json:"ttft_ms,omitempty"`
	ITL     *Mean `json:"itl_ms,omitempty"`
	Queue   *Mean `json:"queue_ms,omitempty"`
	Prefill *Mean `json:"prefill_ms,omitempty"`
	TPOT    *Mean `json:"tpot_ms,omitempty"`
	E2E     *Mean `json:"e2e_ms,omitempty"`
	// EdgeITL is the gaps that all streams had at the proxy in the same interval.
	EdgeITL *ITL `json:"edge_itl_ms,omitempty"`

	Steps         *float64 `json:"steps,omitempty"`
	ClockSteps    *int     `json:"clock_steps,omitempty"`
	StepClock     string   `json:"step_clock,omitempty"` // why the step clock is distrusted
	PrefixQueries *float64 `json:"prefix_queries,omitempty"`
	PrefixHits    *float64 `json:"prefix_hits,omitempty"`
	Preemptions   *float64 `json:"preemptions,omitempty"`
	PromptTokens  *float64 `json:"prompt_tokens,omitempty"`
	OutputTokens  *float64 `json:"output_tokens,omitempty"`
}

// Event is a call that changed the engine's state.
type Event struct {
	Time time.Time `json:"time"` // at which it began
	Call string    `json:"call"`
}

// Mean is a mean in milliseconds. vLLM's buckets are too coarse to give a percentile.
type Mean struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
}

// After returns one line for an interval and the one just before it, which may be nil. Gauges are the later one's.
func (r *Engine) After(before *Engine) *Engine {
	if before == nil {
		return r
	}
	both := *r
	both.Restarted, both.ClockSteps = r.Restarted || before.Restarted, added(r.ClockSteps, before.ClockSteps)
	var gaps Histogram
	gaps.Merge(r.EdgeITL.Histogram())
	gaps.Merge(before.EdgeITL.Histogram())
	both.EdgeITL = gaps.ITL()
	both.Interval, both.Steps, both.Preemptions = added(r.Interval, before.Interval), added(r.Steps, before.Steps), added(r.Preemptions, before.Preemptions)
	both.PrefixQueries, both.PrefixHits = added(r.PrefixQueries, before.PrefixQueries), added(r.PrefixHits, before.PrefixHits)
	both.ExternalQueries, both.ExternalHits = added(r.ExternalQueries, before.ExternalQueries), added(r.ExternalHits, before.ExternalHits)
	both.PromptTokens, both.OutputTokens = added(r.PromptTokens, before.PromptTokens), added(r.OutputTokens, before.OutputTokens)
	both.TTFT, both.ITL, both.Queue = r.TTFT.with(before.TTFT), r.ITL.with(before.ITL), r.Queue.with(before.Queue)
	both.Prefill, both.TPOT, both.E2E = r.Prefill.with(before.Prefill), r.TPOT.with(before.TPOT), r.E2E.with(before.E2E)
	if both.Interval != nil {
		both.Interval = new(round(*both.Interval))
	}
	return &both
}

func added[T int | float64](a, b *T) *T {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}

func (m *Mean) with(o *Mean) *Mean {
	if m == nil || o == nil {
		return cmp.Or(m, o)
	}
	count := m.Count + o.Count
	return &Mean{count, round((m.Mean*float64(m.Count) + o.Mean*float64(o.Count)) / float64(count))}
}

// Span is vLLM's account of one engine request. A negative time or count is unknown.
type Span struct {
	Key                               [24]byte // trace and span id, to know it again
	RequestID                         string
	Start                             time.Time
	TTFT, Queue, Prefill, Decode, E2E time.Duration
	PromptTokens, OutputTokens        int
}
