package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const lineWidth = 100

// table is a heading row and its rows, as text.
type table [][]string

func finish(w io.Writer, out *strings.Builder, warnings []string) error {
	if len(warnings) > 0 {
		out.WriteString("\n")
	}
	for _, warning := range warnings {
		wrap(out, "Warning: ", "  ", printable(warning))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func writeTables(out io.Writer, tables ...table) {
	for _, t := range tables {
		t.write(out, nil)
	}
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
