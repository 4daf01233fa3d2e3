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
	cpuPerToken        = "CPU for a token, µs: 200 streams at 40 a second, evenly"
	cpuPerBurstToken   = "the same, with all streams' tokens at once"
	cpuPerRequest      = "CPU for a 1 KB request with one token, µs"
	cpuPerAgentRequest = "CPU for a 400 KB request with 300 tokens, ms"
	ttftP50            = "median TTFT of the 1 KB request, ms"
	delayP99           = "p99 delay of a token, ms: evenly"
	burstDelayP99      = "the same, all at once"
	addedByWatchers    = "p99 delay that watchers add to 500 streams, ms"
	memoryPerStream    = "memory for an open stream, KB"
	scrapeShare        = "% of a core for 20 scrapes a second, with 32 senders"
	adminScrapeShare   = "the same on the admin listener, with each sender's series"
	fullCoreScrape     = "slowest `/metrics` on a core that requests fill, s"
	fullCoreProbe      = "slowest health probe there, s"
	reportSeconds      = "`report` on a million records with a ledger, s"
	reportMegabytes    = "its peak memory, MB"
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

var rows = []row{
	{cpuPerToken, "nginx", 1.1, 0.95}, {cpuPerBurstToken, "nginx", 1.15, 0.95},
	{cpuPerRequest, "nginx", 1.5, 1}, {cpuPerAgentRequest, "nginx", 1.5, 1},
	{ttftP50, "direct", 0.5, 0.1}, {delayP99, "direct", 0.5, 0.1}, {burstDelayP99, "nginx", 1.25, 1},
	{addedByWatchers, "", 2, 0.5}, {memoryPerStream, "", 20, 12},
	{scrapeShare, "", 10, 2}, {adminScrapeShare, "", 10, 2}, {fullCoreScrape, "", 1, 0.1}, {fullCoreProbe, "", 1, 0.1},
	{reportSeconds, "jq", 0.2, 0.1}, {reportMegabytes, "", 400, 400},
}

// print returns an error that names the required figures that were missed.
func (r results) print() error {
	var missed []error
	fmt.Println("| | Rival | ttftproxy | Judged (range) | With the store | Required | Goal |\n|---|---|---|---|---|---|---|")
	for _, row := range rows {
		if r[[2]string{row.name, "ttftproxy"}] == nil && r[[2]string{row.name, "stored"}] == nil {
			continue
		}
		cells := []string{row.name, strings.TrimSpace(row.against + " " + r.median(row.name, row.against)), r.median(row.name, "ttftproxy")}
		for _, target := range []string{"ttftproxy", "stored"} {
			judged, met := r.judge(row, target)
			if !met {
				missed, judged = append(missed, fmt.Errorf("missed by %s: %s is %s, and %v is required", target, row.name, judged, row.required)), "**"+judged+"**"
			}
			cells = append(cells, judged)
		}
		fmt.Printf("| %s | %v | %v |\n", strings.Join(cells, " | "), row.required, row.goal)
	}
	return errors.Join(missed...)
}

func (r results) median(row, target string) string {
	if s := summarize(r[[2]string{row, target}]); s != nil {
		return number(s.P50)
	}
	return ""
}

// judge compares within each round, since the machine's speed drifts between them.
func (r results) judge(row row, target string) (text string, met bool) {
	own, other := slices.Clone(r[[2]string{row.name, target}]), r[[2]string{row.name, row.against}]
	if len(own) == 0 || (row.against != "" && len(other) == 0) {
		return "", true
	}
	format := "%s"
	for i := range other {
		if row.against == "direct" {
			own[i], format = own[i]-other[i], "+%s"
		} else {
			own[i], format = own[i]/other[i], "%s×"
		}
	}
	median := summarize(own).P50
	return fmt.Sprintf(format+" (%s to %s)", number(median), number(slices.Min(own)), number(slices.Max(own))), median <= row.required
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
