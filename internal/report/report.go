// Package report shows an analysis to people: as text for a terminal, or in a file. It decides nothing.
package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
)

// Report is an analysis of one set of records, and the ways to show it. In JSON it is that analysis.
type Report struct {
	*analysis.Report
	Phases bool `json:"-"` // are shown beside the causes, and not just in their place
}

// WriteText prints the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	var out strings.Builder
	for _, fact := range r.overview() {
		fmt.Fprintf(&out, "%-12s%s\n", fact[0], fact[1])
	}
	writeTables(&out, r.latencies())
	r.WriteSplit(&out)
	writeTables(&out, r.costs())
	r.writeReplicas(&out)
	for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
		writeTables(&out, r.groups(name))
	}
	writeTables(&out, r.reuse())
	if len(r.Findings) == 0 && r.Untimed {
		out.WriteString("\nNo findings: this file does not show why requests waited.\n")
	} else if len(r.Findings) == 0 {
		out.WriteString("\nNo findings: nothing in these records stands out.\n")
	} else {
		out.WriteString("\nFindings, by the time they explain\n")
	}
	for i, f := range r.Findings {
		fmt.Fprintf(&out, "%d. %s: %s\n", i+1, f.Cause, weight(f))
		if r.isOneBenchmark() {
			f.CausedBy, f.SufferedBy = nil, nil
		}
		wrap(&out, "   ", "   ", printable(f.Summary)+" "+who(f.CausedBy, f.SufferedBy, f.Culprits, f.Events))
		wrap(&out, "   Try: ", "   ", printable(f.Try))
	}
	if len(r.Incidents) > 0 {
		out.WriteString("\nIncidents, the worst first\n")
	}
	for _, in := range r.Incidents {
		fmt.Fprintf(&out, "- %s\n", incidentTitle(withoutWorst(in)))
		wrap(&out, "  ", "  ", reachText(in)+incidentText(in))
	}
	if r.MoreIncidents > 0 {
		fmt.Fprintf(&out, "- and %d milder ones\n", r.MoreIncidents)
	}
	if len(r.Missing) > 0 {
		out.WriteString("\nNot in these records\n")
	}
	for _, m := range r.Missing {
		wrap(&out, "- ", "  ", printable(m.What+": "+m.Fix))
	}
	return finish(w, &out, r.Warnings)
}

// isOneBenchmark reports whether the labels are one run's settings, and so tell no senders apart.
func (r Report) isOneBenchmark() bool {
	return r.Tool != "" && !slices.ContainsFunc(slices.Collect(maps.Values(r.Groups)), func(groups []analysis.Group) bool { return len(groups) > 1 })
}

// overview returns the facts at the head of a report, each as a name and its value.
func (r Report) overview() table {
	var outcomes []string
	for _, outcome := range slices.Sorted(maps.Keys(r.Outcomes)) {
		outcomes = append(outcomes, fmt.Sprintf("%d %s", r.Outcomes[outcome], outcome))
	}
	if r.Running > 0 {
		outcomes = append(outcomes, fmt.Sprintf("%d running", r.Running))
	}
	throughput := show("%.2f requests/s", r.Throughput.Requests)
	if r.Throughput.OutputTokens != nil {
		throughput += show(", %.1f output tokens/s", r.Throughput.OutputTokens)
	}
	if r.Throughput.TotalTokens != nil {
		throughput += show(", %.1f total tokens/s", r.Throughput.TotalTokens)
	}
	t := table{
		{"Period", duration(r.To.Sub(r.From).Seconds()*1e3) + " from " + r.From.Format(time.RFC3339)},
		{"Requests", fmt.Sprintf("%d: %s", r.Requests+r.Running, printable(strings.Join(outcomes, ", ")))},
		{"Throughput", throughput},
	}
	if len(r.Models) > 0 {
		t = slices.Insert(t, 1, []string{"Models", printable(strings.Join(r.Models, ", "))})
	}
	if g := r.Goodput; g != nil {
		text := fmt.Sprintf("%s requests/s: %d of %d met the targets", show("%.2f", g.PerSecond), g.Met, g.Judged)
		if g.Judged < r.Requests {
			text += fmt.Sprintf("; no target applies to %d", r.Requests-g.Judged)
		}
		t = append(t, []string{"Goodput", text})
	}
	for _, target := range r.Targets {
		verdict := "not within"
		if target.Met {
			verdict = "within"
		}
		t = append(t, []string{"Target", printable(fmt.Sprintf("%s is %s ms%s, %s %g", target.Name(), show("%.1f", target.Ms), chunkMark(target.InChunks), verdict, target.Limit))})
	}
	if e := r.Explained; e != nil {
		t = append(t, []string{"Causes", fmt.Sprintf("known for %.0f%% of streams: %d of %d", 100*e.Share, e.Requests, e.Streams)})
	}
	return t
}

func (r Report) latencies() table {
	t := table{{"Latency, ms", "mean", "median", "p99", engine.OfKind(r.Dialect).Name + "'s mean"}}
	names := []string{"ttft", "tpot", "itl", "e2e"}
	for i, l := range []*analysis.Latency{r.TTFT, r.TPOT, r.ITL, r.E2E} {
		if l == nil {
			continue
		}
		row := []string{analysis.Titles[names[i]], show("%.1f", &l.Mean), show("%.1f", &l.P50), show("%.1f", &l.P99), show("%.1f", l.EngineMean)}
		if l.InChunks > 0 {
			row = append(row, fmt.Sprintf("counted in chunks for %d of %d", l.InChunks, l.Count))
		}
		t = append(t, row)
	}
	return t
}

// groups has a row for each value of a name that the requests are grouped by.
func (r Report) groups(name string) table {
	t := table{{"By " + printable(name), "requests", "TTFT median", "TTFT p99", "TPOT median", "delayed others", "was delayed"}}
	if r.Goodput != nil {
		t[0] = append(t[0], "met targets")
	}
	for _, g := range r.Groups[name] {
		t = append(t, groupCells(g))
	}
	return t
}

func groupCells(g analysis.Group) []string {
	cells := []string{cmp.Or(printable(g.Value), "(none)"), strconv.Itoa(g.Requests + g.Running), "–", "–", "–", "–", "–"}
	if g.TTFT != nil {
		cells[2], cells[3] = millis(g.TTFT.P50), millis(g.TTFT.P99)
	}
	if g.TPOT != nil {
		cells[4] = fmt.Sprintf("%.1f ms", g.TPOT.P50) + chunkMark(g.TPOT.InChunks > 0)
	}
	for i, ms := range []*float64{g.Caused, g.Suffered} {
		if ms != nil {
			cells[5+i] = duration(*ms)
		}
	}
	if g.Goodput != nil {
		cells = append(cells, fmt.Sprintf("%d of %d", g.Goodput.Met, g.Goodput.Judged))
	}
	return cells
}

// reuse has a row for all prompts, and one for each sender's.
func (r Report) reuse() table {
	t := table{{"Prompts (inferred)", "tokens"}}
	shown := record.FateCount
	if r.Reuse[record.Elsewhere.String()] == 0 {
		shown = record.Elsewhere
	}
	for fate := range shown {
		t[0] = append(t[0], fate.String())
	}
	add := func(name string, c analysis.Cache, place *record.Change) {
		var all float64
		for _, tokens := range c.Reuse {
			all += tokens
		}
		if all == 0 {
			return
		}
		row := []string{name, thousands(all)}
		for fate := range shown {
			row = append(row, fmt.Sprintf("%.0f%%", 100*c.Reuse[fate.String()]/all))
		}
		if place != nil {
			row = append(row, "changes "+printable(analysis.PlaceText(place)))
		}
		t = append(t, row)
	}
	add("all", r.Cache, nil)
	for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
		for _, g := range r.Groups[name] {
			add(printable(name)+" "+cmp.Or(printable(g.Value), "(none)"), g.Cache, g.ChangedAt)
		}
	}
	return t
}

func (r Report) costs() table {
	c := r.Costs
	if c == nil {
		return nil
	}
	row := func(name string, i plan.Interval, fitError float64, seen string) []string {
		interval := "poor fit"
		if i.Low != nil && i.High != nil {
			interval = fmt.Sprintf("%.1f to %.1f", *i.Low, *i.High)
		}
		return []string{name, fmt.Sprintf("%.1f", i.Value), interval, fmt.Sprintf("%.1f%%", fitError), seen}
	}
	heading := []string{"Costs (inferred)", "value", "95% interval", "fit error", "seen in a step"}
	if !c.OfSteps() {
		heading[0], heading[4] = "Costs (from first and last tokens)", "seen"
	}
	return table{
		heading,
		row("decode step, ms", c.DecodeStep, c.Error.Decode, "up to "+thousands(c.MostSequences)+" sequences"),
		row("prefill, µs a token", c.PrefillPerToken, c.Error.Prefill, "up to "+thousands(c.MostPromptTokens)+" tokens"),
	}
}
