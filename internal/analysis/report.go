package analysis

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Report is the analysis of one set of records. Times are in milliseconds.
type Report struct {
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Dialect string    `json:"dialect,omitempty"` // the kind of the engine, unless it is vLLM
	// Tool is the benchmark whose file this is of, and Untimed says that it has no starts, and so no causes.
	Tool       string                 `json:"tool,omitempty"`
	Untimed    bool                   `json:"untimed,omitempty"`
	Models     []string               `json:"models"`
	Requests   int                    `json:"requests"`
	Outcomes   map[record.Outcome]int `json:"outcomes"`
	Throughput Throughput             `json:"throughput"`
	TTFT       *Latency               `json:"ttft_ms,omitempty"`
	TPOT       *Latency               `json:"tpot_ms,omitempty"`
	ITL        *Latency               `json:"itl_ms,omitempty"`
	E2E        *Latency               `json:"e2e_ms,omitempty"`
	Goodput    *Goodput               `json:"goodput,omitempty"`
	Targets    []Reading              `json:"targets,omitempty"`
	Waterfall  *Waterfalls            `json:"waterfall,omitempty"`
	// Causes and SlowestCauses split TTFT by why the streams waited: all of them, and the slowest 5%.
	Causes        *Causes    `json:"causes,omitempty"`
	SlowestCauses *Causes    `json:"slowest_causes,omitempty"`
	Explained     *Explained `json:"explained,omitempty"`
	Cache
	Costs         *plan.Costs        `json:"costs,omitempty"`
	Running       int                `json:"running,omitempty"`
	Groups        map[string][]Group `json:"groups,omitempty"`
	Replicas      []Replica          `json:"replicas,omitempty"`
	Incidents     []Incident         `json:"incidents"`
	MoreIncidents int                `json:"more_incidents,omitempty"` // milder ones, counted on each replica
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
	Mean    *Waterfall `json:"mean"`
	Slowest *Waterfall `json:"slowest_5_percent,omitempty"`
}

// Analyze makes the report of a selection.
func Analyze(t *store.Selection, targets Targets) *Report { return analyze(t, targets, true) }

// Diagnose is Analyze without the engine's costs and the simulated advice, which take most of its time.
func Diagnose(t *store.Selection, targets Targets) *Report { return analyze(t, targets, false) }

// analyze makes the figures beside the diagnosis. Both only read the table, and of a large one each takes seconds.
func analyze(s *store.Selection, targets Targets, withCosts bool) *Report {
	d := newData(s)
	r := &Report{Findings: []Finding{}, Incidents: []Incident{}, Missing: []Missing{}, Warnings: d.Notes()}
	totalled := sync.OnceValues(func() (total *store.Tally, tail float64) {
		total = s.Total()
		return total, total.TTFT.Quantile(0.95)
	})
	figured := alongside(func() {
		total, tail := totalled()
		r.addFigures(d, targets, total, tail)
	})
	g := newDiagnosis(d, targets)
	total, tail := totalled()
	if total.Ended+total.Running == 0 {
		figured()
		return r
	}
	r.Findings = g.findings(tail)
	var noFit error
	priced := alongside(func() {
		if withCosts {
			r.Costs, noFit = plan.FitCosts(s)
			g.addValues(r.Findings, r.Costs)
		}
	})
	r.Incidents, r.MoreIncidents = g.incidents()
	r.Explained = g.explained()
	figured()
	if priced(); noFit != nil && r.Causes != nil {
		r.Missing = append(r.Missing, Missing{"the engine's costs, since " + noFit.Error(), "record more streams"})
	}
	return r
}

// alongside begins some work, and returns a function that waits for it. A panic comes out there, where a server survives it.
func alongside(work func()) (wait func()) {
	once := sync.OnceFunc(work)
	go func() {
		defer func() { _ = recover() }() // once repeats it
		once()
	}()
	return once
}

func (r *Report) addFigures(d *data, targets Targets, total *store.Tally, tail float64) {
	summary := Summarize(total)
	r.Models = append([]string{}, slices.Sorted(maps.Keys(d.Count(func(k *store.Kind) string { return k.Model })))...)
	if r.Requests, r.Running, r.Outcomes, r.Cache = summary.Requests, summary.Running, summary.Outcomes, summary.Cache; r.Requests+r.Running == 0 {
		return
	}
	if r.Dialect = d.dialect.InRecords(); d.ofTool() {
		r.Tool, r.Untimed = d.Kind(d.Rows[0]).Tool, d.Kind(d.Rows[0]).Untimed
	}
	if !d.Query.Until.IsZero() { // the last requests run on, among others that are not selected
		total.To = min(total.To, store.Millis(d.Query.Until))
	}
	r.From, r.To = store.Time(total.From), store.Time(total.To)
	seconds := (total.To - total.From) / 1e3
	if !r.Untimed || d.isOneRun() { // the time between two such runs is unknown
		r.Throughput = throughput(total, seconds)
	}
	r.Groups, r.Missing = d.groups(targets, seconds), append(r.Missing, d.missing()...)
	r.Goodput, r.Targets = d.goodput(targets, seconds, func(*store.Row) string { return "" })[""], d.readings(targets)
	r.Replicas = d.replicas(total)
	r.addLatencies(d, summary)
	r.addParts(d, summary, tail)
}

// addParts splits the mean TTFT, and that of the streams from tail on if every one of those still has its row.
func (r *Report) addParts(d *data, all Summary, tail float64) {
	if all.TTFT == nil {
		return
	}
	r.Waterfall = new(Waterfalls)
	r.Waterfall.Mean, r.Causes = all.parts()
	if d.Older.TTFT.Rough.Max < tail {
		r.Waterfall.Slowest, r.SlowestCauses = Summarize(d.TotalOf(func(r *store.Row) bool { return float64(r.TTFT) >= tail })).parts()
	}
}

// addLatencies sets vLLM's own means beside the edge's, and says when they are of other requests.
func (r *Report) addLatencies(d *data, summary Summary) {
	own, name := d.intervals, d.dialect.Name
	ended := float64(d.ended())
	covered := d.count(func(row *store.Row) bool {
		return d.Server(row).IntervalAt(row.Chunk()) != nil || d.Server(row).IntervalAt(row.End()) != nil
	})
	counted := own.TTFT().Weight
	switch ours := float64(summary.Requests); {
	case counted == 0:
	case covered/ended < 0.8 && ended-covered > 20:
		own = nil
		r.warn("%s's means are left out: its figures cover the time of only %.0f%% of these requests", name, 100*(covered/ended))
	case (len(d.Query.Where) > 0 || d.Query.Outcome != "") && len(d.Rows) < len(d.All) && d.Query.Where[store.ByInstance] == "":
		r.warn("%s's own figures are for all models and labels: its metrics do not tell them apart", name)
	case counted > 1.25*ours+10 && !d.Query.Until.IsZero() && len(d.All.StartedBetween(store.Millis(d.Query.Until), math.Inf(1))) > 0:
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
	r.TTFT = latency(summary.TTFT, func(in *store.Interval) stats.Average { return in.TTFT.Average() })
	r.TPOT = latency(summary.TPOT, func(in *store.Interval) stats.Average { return in.TPOT.Average() })
	r.E2E = latency(summary.Duration, func(in *store.Interval) stats.Average { return in.E2E.Average() })
	r.ITL = latency(summary.ITL, func(in *store.Interval) stats.Average { return in.ITL.Average() })
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func throughput(total *store.Tally, seconds float64) Throughput {
	succeeded := float64(total.Outcomes[record.OK])
	t := Throughput{Requests: stats.Figure(succeeded / seconds)}
	if total.Output.Weight > 0 {
		t.OutputTokens = stats.Figure(total.Output.Sum / seconds)
	}
	if total.Prompt.Weight > 0 && total.Prompt.Weight >= succeeded {
		t.TotalTokens = stats.Figure((total.Output.Sum + total.Prompt.Sum) / seconds)
	}
	return t
}
