package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const lineWidth = 100

// table is a heading row and its rows, as text. A cell beyond the heading's is a note on its row, and is not aligned.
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

// writeTables prints each table that has rows, after a blank line.
func writeTables(out io.Writer, tables ...table) {
	for _, t := range tables {
		if len(t) < 2 {
			continue
		}
		widths := make([]int, len(t[0]))
		for _, cells := range t {
			for i := range widths {
				widths[i] = max(widths[i], utf8.RuneCountInString(cells[i]))
			}
		}
		fmt.Fprintln(out)
		for _, cells := range t {
			line := fmt.Sprintf("%-*s", max(widths[0], 20), cells[0])
			for i := 1; i < len(widths); i++ {
				line += fmt.Sprintf("  %*s", max(widths[i], 7), cells[i])
			}
			for _, note := range cells[len(widths):] {
				line += "  " + note
			}
			fmt.Fprintln(out, strings.TrimRight(line, " "))
		}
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
