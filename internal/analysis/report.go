package analysis

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Report is the analysis of one set of records. Times are in milliseconds.
type Report struct {
	From       time.Time              `json:"from"`
	To         time.Time              `json:"to"`
	Dialect    string                 `json:"dialect,omitempty"` // the kind of the engine, unless it is vLLM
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
	// Causes and SlowestCauses split TTFT by why the streams waited: all of them, and the slowest 5%.
	Causes        *Causes            `json:"causes,omitempty"`
	SlowestCauses *Causes            `json:"slowest_causes,omitempty"`
	Explained     *Explained         `json:"explained,omitempty"`
	Costs         *plan.Costs        `json:"costs,omitempty"`
	Running       int                `json:"running,omitempty"`
	Groups        map[string][]Group `json:"groups,omitempty"`
	Incidents     []Incident         `json:"incidents"`
	Findings      []Finding          `json:"findings"`
	Missing       []Missing          `json:"missing"`
	Warnings      []string           `json:"warnings"`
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

// Analyze makes the report of a finished table.
func Analyze(t *store.Table, targets Targets) *Report { return analyze(t, targets, true) }

// Diagnose is Analyze without the engine's costs and the simulated advice, which take most of its time.
func Diagnose(t *store.Table, targets Targets) *Report { return analyze(t, targets, false) }

func analyze(t *store.Table, targets Targets, withCosts bool) *Report {
	d, rows := newData(t), t.WithRunning()
	r := &Report{
		Models: append([]string{}, slices.Sorted(maps.Keys(d.Models))...), Requests: len(d.Rows), Running: len(d.Running), Outcomes: d.Outcomes,
		Findings: []Finding{}, Incidents: []Incident{}, Missing: []Missing{}, Warnings: d.Notes(),
	}
	if len(rows) == 0 {
		return r
	}
	r.Dialect = d.dialect.InRecords()
	from, to := rows.Span()
	if !d.Query.Until.IsZero() { // the last requests run on, among others that are not selected
		to = min(to, store.Millis(d.Query.Until))
	}
	seconds := (to - from) / 1e3
	r.From, r.To = store.Time(from), store.Time(to)
	// The figures and the diagnosis only read the table, and of a large one each takes seconds.
	var figuring sync.WaitGroup
	tail := rows.Quantile(0.95, store.TTFT)
	figuring.Go(func() {
		r.Throughput, r.Goodput, r.Groups = d.throughput(seconds), d.goodput(d.Rows, targets, seconds), d.groups(targets, seconds)
		if r.addLatencies(d); r.TTFT != nil {
			r.Waterfall = &Waterfalls{waterfall(rows, 0), waterfall(rows, tail)}
			r.Causes, r.SlowestCauses = causes(rows, 0), causes(rows, tail)
		}
		r.Missing = append(r.Missing, d.missing()...)
	})
	g := newDiagnosis(d, targets)
	r.Findings, r.Incidents, r.Explained = g.findings(tail), g.incidents(), g.explained()
	var noFit error
	if withCosts {
		r.Costs, noFit = plan.FitCosts(t)
		g.addValues(r.Findings, r.Costs)
	}
	figuring.Wait()
	if noFit != nil && r.Causes != nil {
		r.Missing = append(r.Missing, Missing{"the engine's costs, since " + noFit.Error(), "record more streams"})
	}
	if t.Totals != nil {
		r.useTotals(t.Totals, g.ttft.Sum)
	}
	return r
}

// addLatencies sets vLLM's own means beside the edge's, and says when they are of other requests.
func (r *Report) addLatencies(d *data) {
	own, name := d.intervals, d.dialect.Name
	covered := d.Rows.Average(func(row *store.Row) stats.Value {
		if d.intervalAt(row, row.Chunk()) == nil && d.intervalAt(row, row.End()) == nil {
			return 0
		}
		return 1
	})
	counted := own.Average(func(in *store.Interval) stats.Average { return in.TTFT }).Weight
	switch ours := float64(len(d.Rows)); {
	case counted == 0 || d.Totals != nil:
	case covered.Mean() < 0.8 && covered.Weight-covered.Sum > 20:
		own = nil
		r.warn("%s's means are left out: its figures cover the time of only %.0f%% of these requests", name, 100*covered.Mean())
	case (len(d.Query.Where) > 0 || d.Query.Outcome != "") && len(d.Rows) < len(d.All) && d.Query.Where[store.ByInstance] == "":
		r.warn("%s's own figures are for all models and labels: its metrics do not tell them apart", name)
	case counted > 1.25*ours+10 && d.Latest.After(d.Query.Until) && !d.Query.Until.IsZero():
		own = nil
		r.warn("%s's means are left out: these requests ran on after --until, and its figures for that time are of later ones too", name)
	case counted > 1.25*ours+10:
		r.warn("%s's means are of %.0f requests, and the edge's of %.0f: some went around the proxy, had several choices, or are no longer in these records", name, counted, ours)
	}
	latency := func(edge *stats.Summary, of func(*store.Interval) stats.Average) *Latency {
		if edge == nil {
			return nil
		}
		return &Latency{*edge, stats.Figure(own.Average(of).Mean())}
	}
	summary := Summarize(&d.Selection)
	r.TTFT = latency(summary.TTFT, func(in *store.Interval) stats.Average { return in.TTFT })
	r.TPOT = latency(summary.TPOT, func(in *store.Interval) stats.Average { return in.TPOT })
	r.E2E = latency(summary.Duration, func(in *store.Interval) stats.Average { return in.E2E })
	r.ITL = latency(summary.ITL, func(in *store.Interval) stats.Average { return in.ITL })
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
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

// waterfall covers the requests whose TTFT is at least that long.
func waterfall(rows store.Rows, atLeast float64) Waterfall {
	var ttft stats.Average
	var phases stats.Waterfall
	for i, r := range rows {
		polite.Each(i)
		if float64(r.TTFT) >= atLeast {
			ttft.Add(r.TTFT)
			phases.Add(r.Phases)
		}
	}
	return Waterfall{
		Requests: int(ttft.Weight), TTFT: stats.Round(ttft.Sum / max(ttft.Weight, 1)), Phases: phases.Means(), Coverage: phases.Coverage(),
	}
}
