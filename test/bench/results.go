//go:build linux

package main

import (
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
	allocations     = "Allocations per event"
)

// results hold one value for each round, by row and target.
type results map[[2]string][]float64

func (r results) add(row, target string, v float64) {
	r[[2]string{row, target}] = append(r[[2]string{row, target}], v)
}

// row says how ttftproxy is judged: as a ratio to a rival, by what it adds to the direct
// connection, or on its own.
type row struct {
	name, against string
	must, goal    float64
}

func rows() (all []row) {
	for _, w := range workloads {
		all = append(all, row{cpuPerEvent + w.name(false), "nginx", 1.3, 1}, row{cpuPerEvent + w.name(true), "nginx", 1.3, 1})
	}
	all = append(all, row{cpuPerRequest, "httputil", 1, 0.6}, row{ttftP50, "direct", 0.5, 0.1})
	for _, w := range workloads {
		all = append(all, row{delayP99 + w.name(false), "direct", 0.5, 0.1}, row{delayP99 + w.name(true), "nginx", 1.5, 1})
	}
	return append(all, row{memoryPerStream, "", 32, 18}, row{allocations, "", 0.005, 0.005})
}

func (r results) print() {
	fmt.Printf("| | %s | Judged by (range) | Must | Goal | Meets |\n|%s\n", strings.Join(targets, " | "), strings.Repeat("---|", len(targets)+5))
	for _, row := range rows() {
		cells := []string{row.name}
		for _, target := range targets {
			cell := "–"
			if s := stats.Summarize(slices.Clone(r[[2]string{row.name, target}])); s != nil && (target != "direct" || s.Max > 0) {
				cell = number(s.P50)
			}
			cells = append(cells, cell)
		}
		fmt.Printf("| %s |\n", strings.Join(append(cells, r.judge(row)...), " | "))
	}
}

// judge compares within each round, since the machine's speed drifts between them.
func (r results) judge(row row) []string {
	own, other := slices.Clone(r[[2]string{row.name, "ttftproxy"}]), r[[2]string{row.name, row.against}]
	if len(own) == 0 || (row.against != "" && len(other) == 0) {
		return []string{"–", "–", "–", "–"}
	}
	format := "%s"
	for i := range other {
		if row.against == "direct" {
			own[i], format = own[i]-other[i], "+%s"
		} else {
			own[i], format = own[i]/other[i], "%s× "+row.against
		}
	}
	s, verdict := stats.Summarize(own), "**neither**"
	if s.P50 <= row.goal {
		verdict = "goal"
	} else if s.P50 <= row.must {
		verdict = "must"
	}
	return []string{fmt.Sprintf(format+" (%s to %s)", number(s.P50), number(own[0]), number(s.Max)), fmt.Sprint(row.must), fmt.Sprint(row.goal), verdict}
}

func number(v float64) string {
	if v >= 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}
