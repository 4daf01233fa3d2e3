package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"ttftproxy/timing"
)

// A chart's plot, in the units of its SVG.
const (
	chartPoints = 60
	plotLeft    = 48.0
	plotWidth   = 440.0
	plotTop     = 10.0
	plotHeight  = 140.0
)

// shortestSlot, in milliseconds, is vLLM's usual interval, so that both sides are averaged alike.
const shortestSlot = 2000

type chart struct {
	Title    string
	Lines    []line
	Ticks    []tick
	From, To string
}

type line struct{ Name, Path, Dots string }

type tick struct {
	Y     float64
	Label string
}

// trace is one line's values, as a mean for each slice of time.
type trace struct {
	name   string
	points [chartPoints]mean
}

func (r *Report) charts() (charts []chart) {
	d := r.data
	from, to := d.span()
	slots := min(max(int((to-from)/shortestSlot), 1), chartPoints)
	slot := func(t float64) int { return min(max(int((t-from)/max(to-from, 1)*float64(slots)), 0), slots-1) }
	edge := func(name string, of func(*row) (at float64, m mean)) (t trace) {
		for _, row := range d.rows {
			if at, m := of(row); !math.IsNaN(m.sum) {
				// With vLLM's interval, or the two lines would show gaps that are only of alignment.
				if in := d.intervalAt(at); in != nil {
					at = in.end - in.length/2
				}
				t.points[slot(at)].merge(m)
			}
		}
		t.name = name
		return t
	}
	own := func(name string, of func(*interval) mean) (t trace) {
		for i := range d.intervals {
			if in := &d.intervals[i]; in.end >= from && in.end-in.length <= to && !math.IsNaN(of(in).sum) {
				t.points[slot(in.end-in.length/2)].merge(of(in))
			}
		}
		t.name = name
		return t
	}
	add := func(title string, leastTop float64, traces ...trace) {
		if c := plot(traces, slots, leastTop); len(c.Lines) > 0 {
			layout := time.TimeOnly
			if r.To.Sub(r.From) > 12*time.Hour {
				layout = "Jan 2 15:04"
			}
			c.Title, c.From, c.To = title, r.From.Format(layout), r.To.Format(layout)+" UTC"
			charts = append(charts, c)
		}
	}
	add("Mean TTFT, ms", 1,
		edge("edge", func(r *row) (float64, mean) { return r.start + r.ttft.or(0), mean{float64(r.ttft), 1} }),
		own("vLLM", func(in *interval) mean { return in.ttft }))
	add("Mean ITL, ms", 1,
		edge("edge", func(r *row) (float64, mean) {
			return (r.chunk() + r.end()) / 2, mean{float64(r.itlMean * r.itlCount), float64(r.itlCount)}
		}),
		own("vLLM", func(in *interval) mean { return in.itl }))
	add("Requests in the engine", 4,
		own("running", func(in *interval) mean { return mean{float64(in.running), 1} }),
		own("waiting", func(in *interval) mean { return mean{float64(in.waiting), 1} }))
	add("KV cache in use, %", 100, own("used", func(in *interval) mean { return mean{100 * float64(in.kvUsage), 1} }))
	return charts
}

func plot(traces []trace, slots int, top float64) (c chart) {
	for _, t := range traces {
		for _, p := range t.points {
			if p.weight > 0 {
				top = max(top, p.value())
			}
		}
	}
	unit := math.Pow(10, math.Floor(math.Log10(top)))
	top = unit * math.Ceil(top/unit)
	y := func(v float64) float64 { return plotTop + plotHeight*(1-v/top) }
	for _, v := range []float64{0, top / 2, top} {
		c.Ticks = append(c.Ticks, tick{y(v), fmt.Sprintf("%.6g", v)})
	}
	for _, t := range traces {
		var path, dots strings.Builder
		last := -chartPoints
		for i, p := range t.points {
			if p.weight == 0 {
				continue
			}
			point := fmt.Sprintf("%.1f %.1f", plotLeft+plotWidth*(float64(i)+0.5)/float64(slots), y(p.value()))
			// No line is drawn across a long stretch without data.
			if i-last > chartPoints/6 {
				path.WriteString("M" + point)
			} else {
				path.WriteString("L" + point)
			}
			dots.WriteString("M" + point + "h0")
			last = i
		}
		if last >= 0 {
			c.Lines = append(c.Lines, line{t.name, path.String(), dots.String()})
		}
	}
	return c
}

// bar is one TTFT, cut into its phases.
type bar struct {
	Label, ID, Model, Outcome, TTFT string
	Parts                           []part
}

type part struct {
	Phase, Title string
	X, Width     float64 // in percent
}

func newBar(label string, phases map[string]float64, ttft, full float64) bar {
	b, x := bar{Label: label, TTFT: fmt.Sprintf("%.1f", ttft)}, 0.0
	for _, name := range timing.PhaseNames() {
		if ms := phases[name]; ms > 0 && full > 0 {
			b.Parts = append(b.Parts, part{name, fmt.Sprintf("%s: %.1f ms", phaseTitle(name), ms), math.Round(1e4*x/full) / 100, math.Round(1e4*ms/full) / 100})
			x += ms
		}
	}
	return b
}

func requestBars(records []*timing.Record) (bars []bar) {
	var full float64
	for _, r := range records {
		full = max(full, valueOf(r.TTFT).or(0))
	}
	for _, r := range records {
		phases := map[string]float64{}
		for name, ms := range r.Phases.All {
			phases[name] = ms
		}
		b := newBar(r.Time.UTC().Format(time.TimeOnly), phases, 0, full)
		b.ID, b.Model, b.Outcome, b.TTFT = printable(r.ID), printable(r.Model), printable(string(r.Outcome)), show("%.1f", r.TTFT)
		bars = append(bars, b)
	}
	return bars
}
