package report

import (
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
	words := func(code string) string { return strings.ReplaceAll(code, "_", " ") }
	page := template.Must(template.New("").Funcs(template.FuncMap{"words": words}).Parse(comparisonHTML))
	tables := slices.DeleteFunc(append(c.metrics(), c.phases(), c.workloads()), func(t table) bool { return len(t) < 2 })
	return page.Execute(w, struct {
		Comparison
		Tables []table
	}{c, tables})
}
