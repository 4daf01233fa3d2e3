package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
)

// table is a heading row and its rows, as text.
type table [][]string

// printable writes out control and direction characters, so that a name cannot drive a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, c := range text {
		if unicode.IsGraphic(c) {
			out.WriteRune(c)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))
		}
	}
	return out.String()
}

func show(format string, v *float64) string {
	if v == nil {
		return "–"
	}
	text := fmt.Sprintf(format, *v)
	if rest, negative := strings.CutPrefix(text, "-"); negative && !strings.ContainsAny(rest, "123456789") {
		return fmt.Sprintf(format, 0.0)
	}
	return text
}

func duration(ms float64) string {
	switch {
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 120_000:
		return fmt.Sprintf("%.1f s", ms/1e3)
	default:
		return (time.Duration(ms/1e3) * time.Second).String()
	}
}

// overview returns the facts at the head of a report, each as a name and its value.
func (r Report) overview() table {
	var outcomes []string
	for _, outcome := range slices.Sorted(maps.Keys(r.Outcomes)) {
		outcomes = append(outcomes, fmt.Sprintf("%d %s", r.Outcomes[outcome], outcome))
	}
	if r.Running > 0 {
		outcomes = append(outcomes, fmt.Sprintf("%d running", r.Running))
	}
	throughput := show("%.2f requests/s", r.Throughput.Requests)
	if r.Throughput.OutputTokens != nil {
		throughput += show(", %.1f output tokens/s", r.Throughput.OutputTokens)
	}
	if r.Throughput.TotalTokens != nil {
		throughput += show(", %.1f total tokens/s", r.Throughput.TotalTokens)
	}
	t := table{
		{"Period", duration(r.To.Sub(r.From).Seconds()*1e3) + " from " + r.From.Format(time.RFC3339)},
		{"Requests", fmt.Sprintf("%d: %s", r.Requests+r.Running, printable(strings.Join(outcomes, ", ")))},
		{"Throughput", throughput},
	}
	if len(r.Models) > 0 {
		t = slices.Insert(t, 1, []string{"Models", printable(strings.Join(r.Models, ", "))})
	}
	if g := r.Goodput; g != nil {
		text := fmt.Sprintf("%s requests/s: %d of %d met the targets", show("%.2f", g.PerSecond), g.Met, g.Judged)
		if g.Judged < r.Requests {
			text += fmt.Sprintf("; no target applies to %d", r.Requests-g.Judged)
		}
		t = append(t, []string{"Goodput", text})
	}
	for _, target := range r.Targets {
		verdict := map[bool]string{true: "within", false: "not within"}[target.Met]
		t = append(t, []string{"Target", printable(fmt.Sprintf("%s is %s ms, %s %g", target.Name(), show("%.1f", target.Ms), verdict, target.Limit))})
	}
	if e := r.Explained; e != nil {
		t = append(t, []string{"Explained", fmt.Sprintf("%.0f%% of streams: %d of %d", 100*e.Share, e.Requests, e.Streams)})
	}
	return t
}

func (r Report) latencies() table {
	t := table{{"Latency, ms", "mean", "median", "p99", engine.OfKind(r.Dialect).Name + "'s mean"}}
	for i, l := range []*analysis.Latency{r.TTFT, r.TPOT, r.ITL, r.E2E} {
		if l != nil {
			t = append(t, []string{
				analysis.Titles[[]string{"ttft", "tpot", "itl", "e2e"}[i]],
				show("%.1f", &l.Mean), show("%.1f", &l.P50), show("%.1f", &l.P99), show("%.1f", l.EngineMean),
			})
		}
	}
	return t
}

func waterfallTable(w *analysis.Waterfalls) table {
	t, slowest := table{{"Where TTFT goes, ms", "mean", "slowest 5%", "known for"}}, cmp.Or(w.Slowest, new(analysis.Waterfall))
	for p := range record.PhaseCount {
		if name := p.String(); partOf(w.Mean.Phases, name) != nil {
			known := fmt.Sprintf("%.0f%%", 100*w.Mean.Coverage[name])
			t = append(t, []string{phaseTitle(name), show("%.1f", partOf(w.Mean.Phases, name)), show("%.1f", partOf(slowest.Phases, name)), known})
		}
	}
	return append(t, []string{"TTFT", show("%.1f", &w.Mean.TTFT), show("%.1f", &slowest.TTFT), ""})
}

func partOf(parts map[string]float64, name string) *float64 {
	if ms, known := parts[name]; known {
		return &ms
	}
	return nil
}

func (r Report) causes() table {
	if r.Causes == nil {
		return nil
	}
	t, slowest := table{{"Why, ms (inferred)", "mean", "slowest 5%"}}, cmp.Or(r.SlowestCauses, new(analysis.Causes))
	for _, cause := range record.CauseTerms {
		if mean := partOf(r.Causes.Means, cause.Name); mean != nil {
			t = append(t, []string{cause.Name, show("%.1f", mean), show("%.1f", partOf(slowest.Means, cause.Name))})
		}
	}
	return t
}

// groups returns a table for each name that the requests are grouped by.
func (r Report) groups() (tables []table) {
	for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
		t := table{{"By " + printable(name), "requests", "TTFT median", "TTFT p99", "TPOT median", "delayed others", "was delayed"}}
		if r.Goodput != nil {
			t[0] = append(t[0], "met targets")
		}
		for _, g := range r.Groups[name] {
			t = append(t, groupCells(g))
		}
		tables = append(tables, t)
	}
	return tables
}

func groupCells(g analysis.Group) []string {
	cells := []string{cmp.Or(printable(g.Value), "(none)"), strconv.Itoa(g.Requests + g.Running), "–", "–", "–", "–", "–"}
	if g.TTFT != nil {
		cells[2], cells[3] = millis(g.TTFT.P50), millis(g.TTFT.P99)
	}
	if g.TPOT != nil {
		cells[4] = fmt.Sprintf("%.1f ms", g.TPOT.P50) + chunkMark(g.TPOT.InChunks > 0)
	}
	for i, ms := range []*float64{g.Caused, g.Suffered} {
		if ms != nil {
			cells[5+i] = duration(*ms)
		}
	}
	if g.Goodput != nil {
		cells = append(cells, fmt.Sprintf("%d of %d", g.Goodput.Met, g.Goodput.Judged))
	}
	return cells
}

// chunkMark follows a TPOT for which chunks were taken as tokens.
func chunkMark(inChunks bool) string {
	if inChunks {
		return " (chunks)"
	}
	return ""
}

func phaseTitle(name string) string {
	if name == "step_wait" {
		return name + " (inferred)"
	}
	return name
}

// metrics returns a table for all requests, and one for each group.
func (c Comparison) metrics() []table {
	title := "All requests, ms"
	if c.Pairs > 0 {
		title = fmt.Sprintf("%d pairs, ms", c.Pairs)
	} else if len(c.Metrics) > 0 && c.Metrics[0].Name == "prefill" {
		title = "The same work, ms"
	}
	tables := []table{metricsTable(title, "97.5% interval", c.Metrics)}
	for _, g := range c.Groups {
		tables = append(tables, metricsTable(printable(g.Name), "interval", g.Metrics))
	}
	return tables
}

func metricsTable(title, intervalTitle string, metrics []analysis.Metric) table {
	t := table{{title, "before", "after", "change", intervalTitle, "verdict"}}
	for _, m := range metrics {
		interval, verdict := "–", m.Verdict
		if m.Low != nil && m.High != nil {
			interval = fmt.Sprintf("%+.1f%% to %+.1f%%", *m.Low, *m.High)
		}
		if m.ForInformation {
			verdict = "(" + verdict + ")"
		}
		t = append(t, []string{analysis.Titles[m.Name] + chunkMark(m.InChunks), show("%.1f", &m.Before), show("%.1f", &m.After), show("%+.1f%%", &m.Change), interval, verdict})
	}
	return t
}

func (c Comparison) phases() table {
	t := table{{"Phase, ms", "before", "after", "change"}}
	for _, p := range c.Phases {
		t = append(t, []string{phaseTitle(p.Name), show("%.1f", &p.Before), show("%.1f", &p.After), show("%+.1f", &p.Change)})
	}
	return t
}

func (c Comparison) workloads() table {
	a, b := &c.Before, &c.After
	return table{
		{"Workload", "before", "after"},
		{"requests", strconv.Itoa(a.Requests), strconv.Itoa(b.Requests)},
		{"failed", fmt.Sprintf("%.1f%%", 100*c.Failures.Before), fmt.Sprintf("%.1f%%", 100*c.Failures.After)},
		{"prompt tokens", show("%.0f", a.PromptTokens), show("%.0f", b.PromptTokens)},
		{"output tokens", show("%.0f", a.OutputTokens), show("%.0f", b.OutputTokens)},
		{"cache hit rate", show("%.2f", a.CacheHitRate), show("%.2f", b.CacheHitRate)},
		{"concurrency", show("%.1f", a.Concurrency), show("%.1f", b.Concurrency)},
	}
}
