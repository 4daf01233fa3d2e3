package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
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
	points [chartPoints]stats.Average
}

func (r Report) charts() (charts []chart) {
	d := r.Table
	from, to := d.WithRunning().Span()
	intervals := d.Intervals()
	slots := min(max(int((to-from)/shortestSlot), 1), chartPoints)
	slot := func(t float64) int { return min(max(int((t-from)/max(to-from, 1)*float64(slots)), 0), slots-1) }
	edge := func(name string, of func(*store.Row) (at float64, m stats.Average)) (t trace) {
		for _, row := range d.Rows {
			if at, m := of(row); !math.IsNaN(m.Sum) {
				// With vLLM's interval, or the two lines would show gaps that are only of alignment.
				if in := d.Server(row).IntervalAt(at); in != nil {
					at = in.End - in.Length/2
				}
				t.points[slot(at)].Merge(m)
			}
		}
		t.name = name
		return t
	}
	own := func(name string, of func(*store.Interval) stats.Average) (t trace) {
		for _, in := range intervals {
			if !math.IsNaN(of(in).Sum) {
				t.points[slot(in.End-in.Length/2)].Merge(of(in))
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
		edge("edge", func(r *store.Row) (float64, stats.Average) {
			return r.Start + r.TTFT.Or(0), stats.Average{Sum: float64(r.TTFT), Weight: 1}
		}),
		own("vLLM", func(in *store.Interval) stats.Average { return in.TTFT }))
	add("Mean ITL, ms", 1,
		edge("edge", func(r *store.Row) (float64, stats.Average) {
			return (r.Chunk() + r.End()) / 2, stats.Average{Sum: float64(r.ITLMean * r.ITLCount), Weight: float64(r.ITLCount)}
		}),
		own("vLLM", func(in *store.Interval) stats.Average { return in.ITL }))
	add("Requests in the engine", 4,
		own("running", func(in *store.Interval) stats.Average { return stats.Average{Sum: float64(in.Running), Weight: 1} }),
		own("waiting", func(in *store.Interval) stats.Average { return stats.Average{Sum: float64(in.Waiting), Weight: 1} }))
	add("KV cache in use, %", 100, own("used", func(in *store.Interval) stats.Average {
		return stats.Average{Sum: 100 * float64(in.KVUsage), Weight: 1}
	}))
	return charts
}

// addTicks gives a chart a round scale that reaches a value, and returns how it places one.
func (c *chart) addTicks(top float64) (y func(float64) float64) {
	unit := math.Pow(10, math.Floor(math.Log10(top)))
	top = unit * math.Ceil(top/unit)
	y = func(v float64) float64 { return plotTop + plotHeight*(1-v/top) }
	for _, v := range []float64{0, top / 2, top} {
		c.Ticks = append(c.Ticks, tick{y(v), fmt.Sprintf("%.6g", v)})
	}
	return y
}

func plot(traces []trace, slots int, top float64) (c chart) {
	for _, t := range traces {
		for _, p := range t.points {
			if p.Weight > 0 {
				top = max(top, p.Mean())
			}
		}
	}
	y := c.addTicks(top)
	for _, t := range traces {
		var path, dots strings.Builder
		last := -chartPoints
		for i, p := range t.points {
			if p.Weight == 0 {
				continue
			}
			point := fmt.Sprintf("%.1f %.1f", plotLeft+plotWidth*(float64(i)+0.5)/float64(slots), y(p.Mean()))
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
		full = max(full, stats.ValueOf(r.TTFT).Or(0))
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
