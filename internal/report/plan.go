package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
)

// Plan is a prediction, and the way to show it. In JSON it is that prediction.
type Plan struct{ *plan.Plan }

// WriteText prints the plan for a terminal.
func (p Plan) WriteText(w io.Writer) error {
	var out strings.Builder
	check := fmt.Sprintf("Simulated as it was, the recording's mean TTFT is off by %+.1f%%", p.Error.TTFT)
	if p.Error.TPOT != nil {
		check += fmt.Sprintf(" and its mean TPOT by %+.1f%%", *p.Error.TPOT)
	}
	wrap(&out, "", "", check+". "+cmp.Or(p.Declined, p.headline()))
	writeTables(&out, p.latencies())
	for _, name := range slices.Sorted(maps.Keys(p.Groups)) {
		writeTables(&out, p.groups(name))
	}
	writeTables(&out, p.loads(), p.settings())
	return finish(w, &out, p.Warnings)
}

func (p Plan) headline() string {
	load := fmt.Sprintf("%g times its", p.Load)
	if p.Load == 1 {
		load = "the same"
	}
	text := fmt.Sprintf("The prediction is for %s load, %.1f requests/s", load, p.Load*p.Rate)
	for _, s := range p.Settings {
		if s.Was != nil {
			text += ", with " + s.Flag + " " + settingText(s.Flag, s.Value)
		}
	}
	switch c := p.Capacity; {
	case c == nil:
		return text + "."
	case c.MaxLoad == 0:
		return text + ". No load meets the targets."
	case c.Range.Low >= 64:
		return text + ". The targets are still met at 64 times the load, where the recording is too short to tell more."
	default:
		return text + fmt.Sprintf(". The targets are met up to load %g (%g to %g), or %.1f requests/s.", c.MaxLoad, c.Range.Low, c.Range.High, c.MaxLoad*p.Rate)
	}
}

// cells gives one figure of each of some summaries.
func cells(of func(*stats.Summary) float64, summaries ...*stats.Summary) (cells []string) {
	for _, s := range summaries {
		if s == nil {
			cells = append(cells, "–")
		} else {
			cells = append(cells, fmt.Sprintf("%.1f", of(s)))
		}
	}
	return cells
}

func mean(s *stats.Summary) float64   { return s.Mean }
func median(s *stats.Summary) float64 { return s.P50 }
func p99(s *stats.Summary) float64    { return s.P99 }

func (p Plan) tpotMark() string {
	return chunkMark(p.Recorded.TPOT != nil && p.Recorded.TPOT.InChunks > 0)
}

func (p Plan) latencies() table {
	a, b, c := p.Recorded, p.Simulated, cmp.Or(p.Predicted, new(plan.Latencies))
	row := func(name string, of func(*stats.Summary) float64, summaries ...*stats.Summary) []string {
		return append([]string{name}, cells(of, summaries...)...)
	}
	t := table{
		{"Latency, ms", "recorded", "simulated", "predicted"},
		row("TTFT mean", mean, a.TTFT, b.TTFT, c.TTFT), row("TTFT median", median, a.TTFT, b.TTFT, c.TTFT), row("TTFT p99", p99, a.TTFT, b.TTFT, c.TTFT),
		row("TPOT mean"+p.tpotMark(), mean, a.TPOT, b.TPOT, c.TPOT), row("TPOT p99"+p.tpotMark(), p99, a.TPOT, b.TPOT, c.TPOT), row("End-to-end mean", mean, a.E2E, b.E2E, c.E2E),
	}
	if a.CachedShare == nil {
		return t
	}
	percent := func(share *float64) string { return show("%.1f", stats.Figure(100*float64(stats.ValueOf(share)))) }
	return append(t, []string{"Cached, % of prompts", percent(a.CachedShare), percent(b.CachedShare), percent(c.CachedShare)})
}

func (p Plan) groups(name string) table {
	t := table{{"By " + printable(name) + ", ms", "TTFT mean", "predicted", "TTFT p99", "predicted", "TPOT mean" + p.tpotMark(), "predicted"}}
	for _, g := range p.Groups[name] {
		a, b := g.Recorded, cmp.Or(g.Predicted, new(plan.Latencies))
		t = append(t, slices.Concat([]string{cmp.Or(printable(g.Value), "(none)")}, cells(mean, a.TTFT, b.TTFT), cells(p99, a.TTFT, b.TTFT), cells(mean, a.TPOT, b.TPOT)))
	}
	return t
}

func (p Plan) loads() table {
	if p.Capacity == nil {
		return nil
	}
	t := table{{"Load", "requests/s", "TTFT mean", "TPOT mean" + p.tpotMark()}}
	for _, target := range p.Targets {
		t[0] = append(t[0], printable(target.Name()))
	}
	t[0] = append(t[0], "meets")
	for _, l := range p.Loads {
		row := append([]string{fmt.Sprint(l.Load), fmt.Sprintf("%.1f", l.Load*p.Rate)}, cells(mean, l.TTFT, l.TPOT)...)
		for _, ms := range l.Figures {
			row = append(row, fmt.Sprintf("%.1f", ms))
		}
		meets := "no"
		if l.Meets {
			meets = "yes"
		}
		t = append(t, append(row, meets))
	}
	return t
}

func (p Plan) settings() table {
	t := table{{"Setting", "value", "from"}}
	for _, s := range p.Settings {
		from := s.Source
		if s.Was != nil {
			from = "--set; was " + settingText(s.Flag, *s.Was)
		}
		t = append(t, []string{s.Flag, settingText(s.Flag, s.Value), from})
	}
	return t
}

func settingText(flag string, value int) string {
	switch {
	case flag == plan.Async && value == 0:
		return "off"
	case flag == plan.Async:
		return "on"
	case value == 0:
		return "none"
	default:
		return strconv.Itoa(value)
	}
}
