package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/plan"
)

func (r Report) costs() table {
	c := r.Costs
	if c == nil {
		return nil
	}
	row := func(name string, i plan.Interval, fitError float64, seen string) []string {
		return []string{name, fmt.Sprintf("%.1f", i.Value), fmt.Sprintf("%.1f to %.1f", i.Low, i.High), fmt.Sprintf("%.1f%%", fitError), seen}
	}
	return table{
		{"Costs (inferred)", "value", "95% interval", "fit error", "seen in a step"},
		row("decode step, ms", c.DecodeStep, c.Error.Decode, "up to "+thousands(c.MostSequences)+" sequences"),
		row("prefill, µs a token", c.PrefillPerToken, c.Error.Prefill, "up to "+thousands(c.MostPromptTokens)+" tokens"),
	}
}

// dot is a step's work, its length, and what the fit makes of it.
type dot struct{ work, ms, fit float64 }

// costCharts plot the length of a step against its work.
func (r Report) costCharts() []chart {
	if r.Costs == nil {
		return nil
	}
	var plain, prompts []dot
	for _, s := range r.Costs.Plain {
		plain = append(plain, dot{s.Steps[0].Sequences, s.Ms[0], s.Of(r.Costs.Step)})
	}
	for _, s := range r.Costs.Prompts {
		for i, w := range s.Steps {
			if w.Prompt > 0 {
				prompts = append(prompts, dot{w.Prompt, s.Ms[i], r.Costs.Step(w)})
			}
		}
	}
	return []chart{scatter("Step length by prompt tokens, ms", "tokens", prompts), scatter("Plain step by sequences, ms", "sequences", plain)}
}

func scatter(title, unit string, dots []dot) chart {
	const mostDots, pieces = 600, 24
	slices.SortStableFunc(dots, func(a, b dot) int { return cmp.Compare(a.work, b.work) })
	right, top := max(1, math.Round(dots[len(dots)-1].work)), 1.0
	for _, d := range dots {
		top = max(top, 1.15*d.fit)
	}
	c := chart{Title: title, From: "0", To: thousands(right) + " " + unit}
	y := c.addTicks(top)
	point := func(work, ms float64) string {
		return fmt.Sprintf("%.1f %.1f", plotLeft+plotWidth*work/right, max(plotTop, y(max(0, ms))))
	}
	var seen strings.Builder
	var fitted [pieces + 1][]dot
	for i, d := range dots {
		// The long steps are few, and none of them is left out.
		if i%(len(dots)/mostDots+1) == 0 || i >= len(dots)-mostDots/10 {
			seen.WriteString("M" + point(d.work, d.ms) + "h0")
		}
		piece := min(pieces, int(pieces*d.work/right))
		fitted[piece] = append(fitted[piece], d)
	}
	var path []string
	for _, piece := range fitted {
		var sum dot
		for _, d := range piece {
			sum.work, sum.fit = sum.work+d.work/float64(len(piece)), sum.fit+d.fit/float64(len(piece))
		}
		if len(piece) > 0 {
			path = append(path, point(sum.work, sum.fit))
		}
	}
	c.Lines = []line{{Name: "seen", Dots: seen.String()}, {Name: "fit", Path: "M" + strings.Join(path, "L")}}
	return c
}
