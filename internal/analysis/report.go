package analysis

import (
	"maps"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Report is the analysis of one set of records. Times are in milliseconds.
type Report struct {
	From       time.Time              `json:"from"`
	To         time.Time              `json:"to"`
	Models     []string               `json:"models"`
	Requests   int                    `json:"requests"`
	Outcomes   map[timing.Outcome]int `json:"outcomes"`
	Throughput Throughput             `json:"throughput"`
	TTFT       *Latency               `json:"ttft_ms,omitempty"`
	TPOT       *Latency               `json:"tpot_ms,omitempty"`
	ITL        *Latency               `json:"itl_ms,omitempty"`
	E2E        *Latency               `json:"e2e_ms,omitempty"`
	Goodput    *Goodput               `json:"goodput,omitempty"`
	Waterfall  *Waterfalls            `json:"waterfall,omitempty"`
	Findings   []Finding              `json:"findings"`
	Missing    []Missing              `json:"missing"`
	Warnings   []string               `json:"warnings"`

	// Table is what the report was made from, for charts and lists.
	Table *store.Table `json:"-"`
}

// Throughput is over the whole span of the records.
type Throughput struct {
	Requests     *float64 `json:"requests_per_s,omitempty"`
	OutputTokens *float64 `json:"output_tokens_per_s,omitempty"`
	TotalTokens  *float64 `json:"total_tokens_per_s,omitempty"`
}

// Latency is a figure at the edge, with vLLM's own mean beside it.
type Latency struct {
	stats.Summary
	EngineMean *float64 `json:"engine_mean,omitempty"`
}

// Waterfalls split TTFT into its phases.
type Waterfalls struct {
	Mean    Waterfall `json:"mean"`
	Slowest Waterfall `json:"slowest_5_percent"`
}

// Waterfall holds the mean phases of some requests.
type Waterfall struct {
	Requests int                `json:"requests"`
	TTFT     float64            `json:"ttft_ms"`
	Phases   map[string]float64 `json:"phases_ms"`
	Coverage map[string]float64 `json:"phase_coverage"`
}

// Missing is data that would sharpen the report, and how to get it.
type Missing struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
}

// Analyze makes the report of a finished table.
func Analyze(t *store.Table, slo SLO) *Report {
	d := newData(t)
	r := &Report{
		Models: append([]string{}, slices.Sorted(maps.Keys(d.Models))...), Requests: len(d.Rows), Outcomes: d.Outcomes,
		Findings: []Finding{}, Missing: []Missing{}, Warnings: d.Notes(), Table: t,
	}
	if len(d.Rows) == 0 {
		return r
	}
	from, to := d.Rows.Span()
	r.From, r.To = store.Time(from), store.Time(to)
	r.Throughput, r.Goodput = d.throughput((to-from)/1e3), d.goodput(slo, (to-from)/1e3)
	summary := Summarize(&t.Selection)
	r.TTFT = d.latency(summary.TTFT, func(in *store.Interval) stats.Average { return in.TTFT })
	r.TPOT = d.latency(summary.TPOT, func(in *store.Interval) stats.Average { return in.TPOT })
	r.E2E = d.latency(summary.Duration, func(in *store.Interval) stats.Average { return in.E2E })
	r.ITL = d.latency(summary.ITL, func(in *store.Interval) stats.Average { return in.ITL })
	tail := d.Rows.Quantile(0.95, store.TTFT)
	if !math.IsNaN(tail) {
		r.Waterfall = &Waterfalls{waterfall(withRunning(&t.Selection), 0), waterfall(d.Rows, tail)}
	}
	r.Findings, r.Missing = append(r.Findings, diagnose(d, slo, tail)...), append(r.Missing, d.missing()...)
	if len(t.Query.Where) > 0 && len(d.Rows) < len(d.All) && len(d.intervals) > 0 {
		r.Warnings = append(r.Warnings, "vLLM's own figures are for all models: its metrics do not tell adapters apart")
	}
	return r
}

func (d *data) throughput(seconds float64) Throughput {
	t := Throughput{Requests: stats.Figure(float64(d.Outcomes[timing.OK]) / seconds)}
	output, prompt := d.Rows.Average(func(r *store.Row) stats.Value { return r.Output }), d.Rows.Average(func(r *store.Row) stats.Value { return r.Prompt })
	if output.Weight > 0 {
		t.OutputTokens = stats.Figure(output.Sum / seconds)
	}
	if prompt.Weight > 0 && prompt.Weight >= float64(d.Outcomes[timing.OK]) {
		t.TotalTokens = stats.Figure((output.Sum + prompt.Sum) / seconds)
	}
	return t
}

func (d *data) latency(edge *stats.Summary, own func(*store.Interval) stats.Average) *Latency {
	if edge == nil {
		return nil
	}
	return &Latency{*edge, stats.Figure(d.intervals.Average(own).Mean())}
}

// waterfall covers the requests whose TTFT is at least that long.
func waterfall(rows store.Rows, atLeast float64) Waterfall {
	var ttft stats.Average
	var phases stats.Waterfall
	for _, r := range rows {
		if float64(r.TTFT) >= atLeast {
			ttft.Add(r.TTFT)
			phases.Add(r.Phases)
		}
	}
	return Waterfall{
		Requests: int(ttft.Weight), TTFT: stats.Round(ttft.Sum / max(ttft.Weight, 1)), Phases: phases.Means(), Coverage: phases.Coverage(),
	}
}

func (d *data) missing() (missing []Missing) {
	add := func(lacking bool, what, fix string) {
		if lacking {
			missing = append(missing, Missing{what, fix})
		}
	}
	add(math.IsNaN(d.share(store.TTFT)) && d.Outcomes[timing.OK] > 0, "TTFT, and so most causes, since no request streamed", `send "stream": true`)
	add(d.share(func(r *store.Row) stats.Value { return r.Phases[phase.Prefill] }) < 0.5, "each request's queue and prefill time",
		d.advice.RequestTimings)
	add(d.share(func(r *store.Row) stats.Value { return r.Prompt }) < 0.5, "token counts; output was counted in chunks",
		d.advice.TokenCounts)
	// vLLM may leave out a count of zero, so none is missing if nothing was cached.
	add(d.share(func(r *store.Row) stats.Value { return r.Cached }) == 0 && d.engineHits().Mean() != 0, "each request's cached tokens", d.advice.CachedTokenCounts)
	add(len(d.intervals) == 0, "vLLM's queue, cache and means", d.advice.Metrics)
	if len(d.Doubts) > 0 {
		reason := slices.MaxFunc(slices.Sorted(maps.Keys(d.Doubts)), func(a, b string) int { return d.Doubts[a] - d.Doubts[b] })
		add(d.share(func(r *store.Row) stats.Value { return r.Phases[phase.StepWait] }) < 0.5, "step_wait, mostly because of "+reason, "see docs/step-clock.md")
	}
	return missing
}
