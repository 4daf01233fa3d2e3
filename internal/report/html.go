package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"slices"
	"sync"

	"ttftproxy/internal/analysis"
	"ttftproxy/timing"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string

	pageTemplate = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("page").Funcs(template.FuncMap{
			"weight": weight, "who": whoOfFinding, "incidentTitle": incidentTitle, "incidentText": incidentText,
		}).Parse(pageHTML))
	})
)

// page is what the template draws: a report, live or not, or a comparison.
type page struct {
	Title      string
	Live       *Live
	Report     *analysis.Report
	Comparison *analysis.Comparison
	Overview   table
	Tables     []table
	Further    []table // the causes and the costs
	Groups     []table
	Waterfall  []bar
	Legend     []string
	Charts     []chart
	Recent     []bar
	Slowest    []bar
	Warnings   []string

	Style  template.CSS
	Script template.JS
	Policy string
}

// Live is what only the live page shows.
type Live struct {
	BaseURL  string // where clients connect
	Model    string // one that the engine serves, if known
	Window   string
	InFlight int
	EngineUp bool
}

func (p page) write(w io.Writer) error {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	p.Style, p.Script = template.CSS(pageCSS), template.JS(pageJS)
	p.Policy = "default-src 'none'; img-src data:; connect-src 'self'; style-src " + hash(pageCSS) + "; script-src " + hash(pageJS)
	for _, name := range timing.PhaseNames() {
		if usesPhase(name, p.Waterfall, p.Recent, p.Slowest) {
			p.Legend = append(p.Legend, name)
		}
	}
	return pageTemplate().Execute(w, p)
}

func usesPhase(name string, lists ...[]bar) bool {
	for _, bars := range lists {
		for _, b := range bars {
			for _, p := range b.Parts {
				if p.Phase == name {
					return true
				}
			}
		}
	}
	return false
}

// WriteHTML writes the report as one file that loads nothing else.
func (r Report) WriteHTML(w io.Writer) error { return r.page().write(w) }

// WriteLive writes the same page, made to refresh itself.
func (r Report) WriteLive(w io.Writer, live Live) error {
	p := r.page()
	p.Title, p.Live = "ttftproxy", &live
	return p.write(w)
}

func (r Report) page() page {
	p := page{Title: "ttftproxy report", Report: r.Report, Warnings: r.Warnings}
	if r.Requests+r.Running == 0 {
		return p
	}
	p.Overview, p.Tables, p.Charts = r.overview(), []table{r.latencies()}, append(r.charts(), r.costCharts()...)
	p.Further = slices.DeleteFunc([]table{r.causes(), r.costs()}, func(t table) bool { return t == nil })
	p.Groups = r.groups()
	p.Recent, p.Slowest = requestBars(r.Table.Recent), requestBars(r.Table.Slowest)
	if w := r.Waterfall; w != nil {
		p.Tables = append(p.Tables, waterfallTable(w))
		p.Waterfall = []bar{newBar("Mean", w.Mean.Phases, w.Mean.TTFT, w.Slowest.TTFT), newBar("Slowest 5%", w.Slowest.Phases, w.Slowest.TTFT, w.Slowest.TTFT)}
	}
	return p
}

// WriteHTML writes the comparison as one file that loads nothing else.
func (c Comparison) WriteHTML(w io.Writer) error {
	p := page{Title: "ttftproxy compare", Comparison: c.Comparison, Warnings: c.Warnings, Tables: append(c.metrics(), c.workloads())}
	before, after := map[string]float64{}, map[string]float64{}
	var a, b float64
	for _, phase := range c.Phases {
		before[phase.Name], after[phase.Name], a, b = phase.Before, phase.After, a+phase.Before, b+phase.After
	}
	if len(c.Phases) > 0 {
		p.Tables = append(p.Tables, c.phases())
		p.Waterfall = []bar{newBar("Before", before, a, max(a, b)), newBar("After", after, b, max(a, b))}
	}
	return p.write(w)
}
