// Package report shows an analysis to people: as text for a terminal, or in a file. It decides nothing.
package report

import "ttftproxy/internal/analysis"

// Report is an analysis of one set of records, and the ways to show it. In JSON it is that analysis.
type Report struct{ *analysis.Report }

// Comparison is a comparison of two, and the ways to show it. In JSON it is that comparison.
type Comparison struct {
	*analysis.Comparison
	Names [2]string `json:"-"` // of the two sides
}
