//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ttftproxy/internal/stats"
)

const (
	cpuPerEvent     = "CPU per event, µs: "
	delayP99        = "Delay p99, ms: "
	cpuPerRequest   = "CPU per short request, µs"
	ttftP50         = "TTFT p50 of short requests, ms"
	memoryPerStream = "Memory per open stream, KB"
	addedByWatchers = "Delay p99 added by watchers, ms: 500 × 40/s"
)

// results hold one value for each round, by row and target.
type results map[[2]string][]float64

func (r results) add(row, target string, v float64) {
	r[[2]string{row, target}] = append(r[[2]string{row, target}], v)
}

// row says how ttftproxy is judged: as a ratio to a rival, by what it adds to the direct
// connection, or on its own.
type row struct {
	name, against  string
	required, goal float64
}

func rows() (all []row) {
	for _, w := range workloads {
		all = append(all, row{cpuPerEvent + w.name(false), "nginx", 1.1, 0.95}, row{cpuPerEvent + w.name(true), "nginx", 1.1, 0.95})
	}
	all = append(all, row{cpuPerRequest, "nginx", 1.6, 1}, row{ttftP50, "direct", 0.5, 0.1})
	for _, w := range workloads {
		all = append(all, row{delayP99 + w.name(false), "direct", 0.5, 0.1}, row{delayP99 + w.name(true), "nginx", 1.25, 1})
	}
	return append(all, row{addedByWatchers, "", 2, 0.5}, row{memoryPerStream, "", 20, 12})
}

// print returns an error that names the required figures that were missed.
func (r results) print() error {
	var missed []error
	fmt.Printf("| | %s | Judged (range) | Required | Goal |\n|%s\n", strings.Join(targets, " | "), strings.Repeat("---|", len(targets)+4))
	for _, row := range rows() {
		cells := []string{row.name}
		for _, target := range targets {
			cell := "–"
			if s := summarize(slices.Clone(r[[2]string{row.name, target}])); s != nil && (target != "direct" || s.Max > 0) {
				cell = number(s.P50)
			}
			cells = append(cells, cell)
		}
		judged, met := r.judge(row)
		if !met {
			missed, judged = append(missed, fmt.Errorf("missed: %s is %s, and %v is required", row.name, judged, row.required)), "**"+judged+"**"
		}
		fmt.Printf("| %s | %s | %v | %v |\n", strings.Join(cells, " | "), judged, row.required, row.goal)
	}
	return errors.Join(missed...)
}

// judge compares within each round, since the machine's speed drifts between them.
func (r results) judge(row row) (text string, met bool) {
	own, other := slices.Clone(r[[2]string{row.name, "ttftproxy"}]), r[[2]string{row.name, row.against}]
	if len(own) == 0 || (row.against != "" && len(other) == 0) {
		return "–", true
	}
	format := "%s"
	for i := range other {
		if row.against == "direct" {
			own[i], format = own[i]-other[i], "+%s"
		} else {
			own[i], format = own[i]/other[i], "%s× "+row.against
		}
	}
	s := summarize(own)
	return fmt.Sprintf(format+" (%s to %s)", number(s.P50), number(own[0]), number(s.Max)), s.P50 <= row.required
}

func number(v float64) string {
	if v >= 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

// summarize returns nil for no times.
func summarize(ms []float64) *stats.Summary {
	var times stats.Times
	for _, v := range ms {
		times.Add(stats.Value(v))
	}
	return times.Summary()
}
