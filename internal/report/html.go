package report

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"

	"ttftproxy/internal/record"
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
	for _, term := range record.PhaseTerms {
		if phaseTitle(term.Name) == code {
			return strings.Replace(code, term.Name, term.Title, 1)
		}
	}
	return strings.ReplaceAll(code, "_", " ")
}
