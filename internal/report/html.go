package report

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
)

//go:embed comparison.html
var comparisonHTML string

// WriteHTML writes the comparison as one file that loads nothing else.
func (c Comparison) WriteHTML(w io.Writer) error {
	page := template.Must(template.New("").Funcs(template.FuncMap{"words": words}).Parse(comparisonHTML))
	tables := slices.DeleteFunc(append(c.metrics(), c.phases(), c.workloads()), func(t table) bool { return len(t) < 2 })
	return page.Execute(w, struct {
		Comparison
		Tables []table
	}{c, tables})
}

// words puts a phase's or a verdict's name as the page does.
func words(code string) string {
	return cmp.Or(map[string]string{
		"receive": "Upload", "forward": "Forwarding", "frontend": "API server", "step_wait (inferred)": "The running step (inferred)",
		"engine": "In the engine", "queue": "Queue", "prefill": "Prefill", "other": "Rest of the engine",
		"withheld": "Held back by a parser", "deliver": "Delivery",
	}[code], strings.ReplaceAll(code, "_", " "))
}
