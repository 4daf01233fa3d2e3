package report

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/stats"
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

	data *Data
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

// Check returns an error if there is no request to analyse.
func (d *Data) Check() error {
	switch {
	case len(d.rows) > 0 && (d.filter.Model == "" || len(d.models) > 0 || d.filtered == 0):
		return nil
	case d.filtered > 0:
		return fmt.Errorf("none of the %d requests matches --since and --model; the latest is from %s", d.filtered+len(d.rows), d.latest.UTC().Format(time.RFC3339))
	default:
		return errors.New(strings.Join(append([]string{"there are no requests"}, d.Warnings...), "; "))
	}
}

func (d *Data) warnings() []string {
	warnings := append([]string{}, d.Warnings...)
	for _, kind := range slices.Sorted(maps.Keys(d.otherKinds)) {
		warnings = append(warnings, fmt.Sprintf("skipped %d lines of the kind %.40q, which this release does not know", d.otherKinds[kind], kind))
	}
	if nameless := len(d.rows) - d.models[d.filter.Model]; d.filter.Model != "" && nameless > 0 {
		warnings = append(warnings, fmt.Sprintf("%d requests failed before a reply named their model, and are counted for this one", nameless))
	}
	if d.twice > 0 {
		warnings = append(warnings, fmt.Sprintf("%d records were there twice, and are counted once", d.twice))
	}
	return warnings
}

// Analyze makes the report.
func Analyze(d *Data, slo SLO) *Report {
	d.order()
	r := &Report{
		Models: append([]string{}, slices.Sorted(maps.Keys(d.models))...), Requests: len(d.rows), Outcomes: d.outcomes,
		Findings: []Finding{}, Missing: []Missing{}, Warnings: d.warnings(), data: d,
	}
	if len(d.rows) == 0 {
		return r
	}
	from, to := d.span()
	r.From, r.To = fromUnixMillis(from), fromUnixMillis(to)
	r.Throughput, r.Goodput = d.throughput((to-from)/1e3), d.goodput(slo, (to-from)/1e3)
	r.TTFT = d.latency(stats.Summarize(d.column(ttftOf)), func(in *interval) mean { return in.ttft })
	r.TPOT = d.latency(stats.Summarize(d.column(tpotOf)), func(in *interval) mean { return in.tpot })
	r.E2E = d.latency(stats.Summarize(d.column(endToEndOf)), func(in *interval) mean { return in.e2e })
	r.ITL = d.latency(d.itl.Summary(), func(in *interval) mean { return in.itl })
	tail := d.quantile(0.95, ttftOf)
	if r.TTFT != nil {
		r.Waterfall = &Waterfalls{d.waterfall(0), d.waterfall(tail)}
	}
	r.Findings, r.Missing = append(r.Findings, diagnose(d, slo, tail)...), append(r.Missing, d.missing()...)
	if d.filter.Model != "" && d.filtered > 0 && len(d.intervals) > 0 {
		r.Warnings = append(r.Warnings, "vLLM's own figures are for all models: its metrics do not tell adapters apart")
	}
	return r
}

func (d *Data) span() (from, to float64) {
	for _, r := range d.rows {
		to = max(to, r.end())
	}
	return d.rows[0].start, to
}

func (d *Data) throughput(seconds float64) Throughput {
	t := Throughput{Requests: figure(float64(d.outcomes[timing.OK]) / seconds)}
	output, prompt := d.mean(func(r *row) value { return r.output }), d.mean(func(r *row) value { return r.prompt })
	if output.weight > 0 {
		t.OutputTokens = figure(output.sum / seconds)
	}
	if prompt.weight > 0 && prompt.weight >= float64(d.outcomes[timing.OK]) {
		t.TotalTokens = figure((output.sum + prompt.sum) / seconds)
	}
	return t
}

func (d *Data) latency(edge *stats.Summary, own func(*interval) mean) *Latency {
	if edge == nil {
		return nil
	}
	return &Latency{*edge, figure(d.engineMean(own).value())}
}

// waterfall covers the requests whose TTFT is at least that long.
func (d *Data) waterfall(atLeast float64) Waterfall {
	var ttft mean
	var phases stats.Waterfall
	for _, r := range d.rows {
		if float64(r.ttft) >= atLeast {
			ttft.add(r.ttft)
			var values [phaseCount]float64
			for i, ms := range r.phases {
				values[i] = float64(ms)
			}
			phases.AddValues(values)
		}
	}
	w := Waterfall{Requests: int(ttft.weight), Phases: phases.Means(), Coverage: phases.Coverage()}
	if ttft.weight > 0 {
		w.TTFT = stats.Round(ttft.value())
	}
	return w
}

// share is the part of the streams that have a figure.
func (d *Data) share(of func(*row) value) float64 {
	have := d.mean(func(r *row) value { return r.ttft + of(r) })
	return have.weight / d.mean(ttftOf).weight
}

func (d *Data) missing() (missing []Missing) {
	add := func(lacking bool, what, fix string) {
		if lacking {
			missing = append(missing, Missing{what, fix})
		}
	}
	add(math.IsNaN(d.share(ttftOf)) && d.outcomes[timing.OK] > 0, "TTFT, and so most causes, since no request streamed", `send "stream": true`)
	add(d.share(func(r *row) value { return r.phases[prefill] }) < 0.5, "each request's queue and prefill time",
		"start vLLM with --otlp-traces-endpoint pointing at the admin listener's /v1/traces (not with its Rust frontend), or (0.25 and later) --enable-per-request-metrics")
	add(d.share(func(r *row) value { return r.prompt }) < 0.5, "token counts; output was counted in chunks",
		"send stream_options.include_usage, or start vLLM with --enable-force-include-usage")
	// vLLM may leave out a count of zero, so none is missing if nothing was cached.
	add(d.share(func(r *row) value { return r.cached }) == 0 && d.engineHits().value() != 0, "each request's cached tokens", "start vLLM with --enable-prompt-tokens-details")
	add(len(d.intervals) == 0, "vLLM's queue, cache and means", "let the proxy read vLLM's /metrics (engine.metrics_url), and do not pass --disable-log-stats")
	if len(d.doubts) > 0 {
		reason := slices.MaxFunc(slices.Sorted(maps.Keys(d.doubts)), func(a, b string) int { return d.doubts[a] - d.doubts[b] })
		add(d.share(func(r *row) value { return r.phases[stepWait] }) < 0.5, "step_wait, mostly because of "+printable(reason), "see docs/step-clock.md")
	}
	return missing
}
