package report

import (
	"fmt"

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
