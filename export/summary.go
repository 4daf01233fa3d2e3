package export

import (
	"net/http"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/timing"
)

// summary is the reply of /api/summary.
type summary struct {
	Time      time.Time                `json:"time"`
	Window    float64                  `json:"window_ms"`
	Complete  bool                     `json:"complete"`
	StepClock string                   `json:"step_clock,omitempty"`
	Spans     bool                     `json:"spans"`
	All       *modelSummary            `json:"all"`
	Models    map[string]*modelSummary `json:"models"`
}

type modelSummary struct {
	Requests int                    `json:"requests"`
	Outcomes map[timing.Outcome]int `json:"outcomes"`
	Running  int                    `json:"running"`
	TTFT     *stats.Summary         `json:"ttft_ms,omitempty"`
	TPOT     *stats.Summary         `json:"tpot_ms,omitempty"`
	ITL      *stats.Summary         `json:"itl_ms,omitempty"`
	Duration *stats.Summary         `json:"duration_ms,omitempty"`
	Phases   map[string]float64     `json:"phases_ms,omitempty"`
	Coverage map[string]float64     `json:"phase_coverage,omitempty"`
	Waiting  waiting                `json:"waiting"`
	Engine   *engineSummary         `json:"engine,omitempty"`

	ttft, tpot, duration []float64
	itl                  stats.Pool
	phases               stats.Waterfall
}

// waiting describes the requests that have no first token yet.
type waiting struct {
	Streams    int      `json:"count"`
	Longest    *float64 `json:"longest_ms,omitempty"`
	Mean       *float64 `json:"mean_ms,omitempty"`
	Unanswered int      `json:"unanswered"` // no headers yet: still in the API server, or not streaming
}

type engineSummary struct {
	Up       bool     `json:"up"`
	Age      float64  `json:"age_ms"`
	Running  *float64 `json:"running,omitempty"`
	Waiting  *float64 `json:"waiting,omitempty"`
	KVUsage  *float64 `json:"kv_usage,omitempty"`
	Deferred *float64 `json:"deferred,omitempty"`
}

// SummaryHandler serves the figures of a recent window, for schedulers and routers. It asks vLLM nothing.
func (e *Exporter) SummaryHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if from, ok := e.windowStart(w, r, defaultWindow); ok {
			writeJSON(w, http.StatusOK, e.summarize(from))
		}
	})
}

func (e *Exporter) summarize(from time.Time) *summary {
	// In this order a request that ends meanwhile is missed for one poll, and never counted twice.
	records, complete := e.requests.since(from)
	running, totals, now := e.source.Running(), e.source.Stats(), e.opts.Now()
	s := &summary{
		Time: now.UTC(), Window: float64(now.Sub(from).Milliseconds()), Complete: complete,
		StepClock: totals.StepClockDoubt, Spans: totals.SpansArriving, All: newModelSummary(), Models: map[string]*modelSummary{},
	}
	model := func(name string) *modelSummary {
		if name = e.series.label(name); s.Models[name] == nil {
			s.Models[name] = newModelSummary()
		}
		return s.Models[name]
	}
	var engine *engineSummary
	if r := e.engine.Load(); r != nil {
		engine = &engineSummary{r.Up, millisSince(r.Time, now), r.Running, r.Waiting, r.KVUsage, r.Deferred}
		for _, name := range r.Models {
			model(name)
		}
	}
	for _, r := range append(records, running...) {
		if s.All.add(r, from); r.Model != "" {
			model(r.Model).add(r, from)
		}
	}
	// A request's model is known only from its reply, and all models wait in the engine's one queue.
	queue := waitingOf(running, now)
	s.All.finish(queue, engine)
	for _, m := range s.Models {
		m.finish(queue, engine)
	}
	return s
}

func newModelSummary() *modelSummary { return &modelSummary{Outcomes: map[timing.Outcome]int{}} }

func (m *modelSummary) add(r *timing.Record, from time.Time) {
	if r.Outcome == "" {
		m.Running++
	} else {
		m.Requests++
		m.Outcomes[r.Outcome]++
	}
	if r.Outcome == timing.OK {
		m.duration = append(m.duration, *r.Duration)
	}
	if r.TTFT != nil && !offset(r, r.TTFT).Before(from) {
		m.ttft = append(m.ttft, *r.TTFT)
		m.phases.Add(r.Phases)
	}
	if r.TPOT != nil {
		m.tpot = append(m.tpot, *r.TPOT)
	}
	m.itl.Add(r.ITL)
}

func (m *modelSummary) finish(queue waiting, engine *engineSummary) {
	m.TTFT, m.TPOT, m.Duration = stats.Summarize(m.ttft), stats.Summarize(m.tpot), stats.Summarize(m.duration)
	m.ITL, m.Phases, m.Waiting, m.Engine = m.itl.Summary(), m.phases.Means(), queue, engine
	m.Coverage = m.phases.Coverage()
}

func waitingOf(running []*timing.Record, now time.Time) (w waiting) {
	var ages []float64
	for _, r := range running {
		if r.Status == 0 {
			w.Unanswered++
		} else if r.Stream && r.TTFT == nil && r.Unmeasured == "" {
			ages = append(ages, millisSince(r.Time, now))
		}
	}
	if s := stats.Summarize(ages); s != nil {
		w.Streams, w.Longest, w.Mean = s.Count, &s.Max, &s.Mean
	}
	return w
}

func millisSince(then, now time.Time) float64 { return float64(now.Sub(then).Microseconds()) / 1e3 }
