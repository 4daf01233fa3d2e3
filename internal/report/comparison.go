package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strconv"
	"strings"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
)

// Comparison is a comparison of two, and the ways to show it. In JSON it is that comparison.
type Comparison struct {
	*analysis.Comparison
	Names [2]string `json:"-"` // of the two sides
}

// WriteText prints the comparison for a terminal.
func (c Comparison) WriteText(w io.Writer) error {
	var out strings.Builder
	wrap(&out, "", "", c.Verdict+": "+printable(c.Explanation))
	if c.Filter != "" {
		wrap(&out, "", "", "Only these requests are compared: "+printable(c.Filter)+".")
	}
	writeTables(&out, c.tables()...)
	return finish(w, &out, c.Warnings)
}

//go:embed comparison.html
var comparisonHTML string

// WriteHTML writes the comparison as one file that loads nothing else.
func (c Comparison) WriteHTML(w io.Writer) error {
	page := template.Must(template.New("").Funcs(template.FuncMap{"words": words}).Parse(comparisonHTML))
	tables := slices.DeleteFunc(c.tables(), func(t table) bool { return len(t) < 2 })
	return page.Execute(w, struct {
		Comparison
		Tables []table
	}{c, tables})
}

// words puts a phase's or a verdict's name as the page does.
func words(code string) string {
	for _, term := range record.PhaseTerms {
		if phaseTitle(term.Name) == code {
			return strings.Replace(code, term.Name, term.Title, 1)
		}
	}
	return strings.ReplaceAll(code, "_", " ")
}

// tables are the figures of all requests, those of each group, the phases and the workloads.
func (c Comparison) tables() []table {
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
	targets := table{{"Target, ms", "limit", "after", "met"}}
	for _, t := range c.Targets {
		targets = append(targets, []string{printable(t.Name()) + chunkMark(t.InChunks), show("%.1f", &t.Limit), show("%.1f", t.Ms), map[bool]string{true: "yes", false: "no"}[t.Met]})
	}
	return append(tables, targets, c.phases(), c.workloads())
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
