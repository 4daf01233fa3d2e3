package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"ttftproxy/internal/analysis"
)

const lineWidth = 100

// WriteText prints the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	var out strings.Builder
	for _, fact := range r.overview() {
		fmt.Fprintf(&out, "%-12s%s\n", fact[0], fact[1])
	}
	r.latencies().write(&out, func(name string) string {
		if name != "TPOT" || r.TPOT.InChunks == 0 {
			return ""
		}
		return fmt.Sprintf("counted in chunks for %d of %d", r.TPOT.InChunks, r.TPOT.Count)
	})
	if r.Waterfall != nil {
		WriteWaterfall(&out, r.Waterfall)
	}
	r.causes().write(&out, nil)
	r.costs().write(&out, nil)
	for _, t := range r.groups() {
		t.write(&out, nil)
	}
	if len(r.Findings) == 0 {
		out.WriteString("\nNo findings: nothing in these records stands out.\n")
	} else {
		out.WriteString("\nFindings, by the time they explain\n")
	}
	for i, f := range r.Findings {
		fmt.Fprintf(&out, "%d. %s: %s\n", i+1, f.Cause, weight(f))
		wrap(&out, "   ", "   ", printable(f.Summary)+" "+whoOfFinding(f))
		wrap(&out, "   Try: ", "   ", printable(f.Try))
	}
	if len(r.Incidents) > 0 {
		out.WriteString("\nIncidents, the worst first\n")
	}
	for _, in := range r.Incidents {
		fmt.Fprintf(&out, "- %s\n", incidentTitle(in))
		wrap(&out, "  ", "  ", incidentText(in))
	}
	if len(r.Missing) > 0 {
		out.WriteString("\nNot in these records\n")
	}
	for _, m := range r.Missing {
		wrap(&out, "- ", "  ", printable(m.What+": "+m.Fix))
	}
	return finish(w, &out, r.Warnings)
}

// WriteWaterfall prints the phases, with a bar for the mean.
func WriteWaterfall(out io.Writer, w *analysis.Waterfalls) {
	waterfallTable(w).write(out, func(name string) string {
		name, _, _ = strings.Cut(name, " ")
		return strings.Repeat("█", int(30*min(1, w.Mean.Phases[name]/max(w.Mean.TTFT, 1e-3))+0.5))
	})
}

// WriteText prints the comparison for a terminal.
func (c Comparison) WriteText(w io.Writer) error {
	var out strings.Builder
	wrap(&out, "", "", c.Verdict+": "+printable(c.Explanation))
	for _, t := range append(c.metrics(), c.phases(), c.workloads()) {
		t.write(&out, nil)
	}
	return finish(w, &out, c.Warnings)
}

func finish(w io.Writer, out *strings.Builder, warnings []string) error {
	for i, warning := range warnings {
		if i == 0 {
			out.WriteString("\n")
		}
		wrap(out, "Warning: ", "  ", printable(warning))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// write prints a table that has rows, after a blank line. suffix, if set, gives what follows a row.
func (t table) write(out io.Writer, suffix func(name string) string) {
	if len(t) < 2 {
		return
	}
	widths := make([]int, len(t[0]))
	for _, cells := range t {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	fmt.Fprintln(out)
	for _, cells := range t {
		line := fmt.Sprintf("%-*s", max(widths[0], 20), cells[0])
		for i := 1; i < len(cells); i++ {
			line += fmt.Sprintf("  %*s", max(widths[i], 7), cells[i])
		}
		if suffix != nil {
			line += "  " + suffix(cells[0])
		}
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
}

func wrap(out io.Writer, line, indent, text string) {
	for i, word := range strings.Fields(text) {
		if i > 0 && utf8.RuneCountInString(line+" "+word) > lineWidth {
			fmt.Fprintln(out, line)
			line = indent
		} else if i > 0 {
			line += " "
		}
		line += word
	}
	fmt.Fprintln(out, line)
}
