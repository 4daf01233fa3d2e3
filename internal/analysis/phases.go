package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// PhaseChange is the change in one phase's mean.
type PhaseChange struct {
	Name   string  `json:"name"`
	Before float64 `json:"before_ms"`
	After  float64 `json:"after_ms"`
	Change float64 `json:"change_ms"`
}

// comparePhases returns the phases, those that moved most first. One that the two sides know for
// different shares of their requests is merged into engine, where it would otherwise seem to move.
func comparePhases(before, after *data) []PhaseChange {
	a, b, changes := Summarize(before.Total()), Summarize(after.Total()), []PhaseChange{}
	if len(a.Phases) == 0 || len(b.Phases) == 0 {
		return changes
	}
	differs := func(p record.Phase) bool { return math.Abs(a.Coverage[p.String()]-b.Coverage[p.String()]) > 0.1 }
	for _, side := range []map[string]float64{a.Phases, b.Phases} {
		if differs(record.Prefill) {
			move(side, record.InEngine, record.Queue, record.Prefill, record.RestOfEngine)
		}
		if _, split := side[record.RestOfEngine.String()]; differs(record.StepWait) && split {
			move(side, record.RestOfEngine, record.StepWait)
		} else if differs(record.StepWait) {
			move(side, record.InEngine, record.StepWait)
		}
	}
	for p := range record.PhaseCount {
		was, inBefore := a.Phases[p.String()]
		if is, inAfter := b.Phases[p.String()]; inBefore || inAfter {
			changes = append(changes, PhaseChange{p.String(), stats.Round(was), stats.Round(is), stats.Round(is - was)})
		}
	}
	slices.SortStableFunc(changes, func(a, b PhaseChange) int { return cmp.Compare(math.Abs(b.Change), math.Abs(a.Change)) })
	return changes
}

func move(phases map[string]float64, to record.Phase, from ...record.Phase) {
	for _, p := range from {
		if ms, ok := phases[p.String()]; ok {
			phases[to.String()] += ms
			delete(phases, p.String())
		}
	}
}

// explainPhase says where in a request the change is.
func (c *Comparison) explainPhase(moved *Metric) {
	if len(c.Phases) > 0 {
		c.Phase = c.Phases[0].Name
	}
	switch ttft := find(c.Metrics, "ttft"); {
	case moved == nil || ttft == nil:
	case math.Abs(ttft.Change) > c.Threshold && ttft.Change*moved.Change > 0 && len(c.Phases) > 0:
		phase := c.Phases[max(0, slices.IndexFunc(c.Phases, func(p PhaseChange) bool { return p.Change*moved.Change > 0 }))]
		c.Phase = phase.Name
		c.Explanation += fmt.Sprintf(" The phase of TTFT that moved most is %s, by %+.1f ms.", phase.Name, phase.Change)
	case moved.Name != "ttft" && moved.Name != "ttft_p99":
		c.Phase = "decode"
	}
}

// addPromptPrice settles a TTFT that rose too unevenly to tell, as a benchmark's few clients give, if the work on each prompt clearly did.
func (c *Comparison) addPromptPrice(r runs, threshold float64) {
	if ttft := find(c.Metrics, "ttft"); ttft == nil || ttft.Verdict != Inconclusive || ttft.Change <= threshold {
		return
	}
	price := figure{"prefill_per_1000", func(r *store.Row) stats.Value { return 1000 * r.Causes.Own / r.Prompt }, func(r *store.Row) stats.Value { return r.Prompt }}
	before, after, low, high := r.changeByKind(price, alpha)
	if m := judge(price.name, before, after, low, high, threshold); m.Verdict == Regression && 100*low > threshold {
		c.Metrics = append(c.Metrics, m)
	}
}

// explainPrompts names prefill in a benchmark's files, which have no such phase. With a ledger, prompts must make most of the change
// in TTFT, and a request's own must have changed. Without one, the quickest TTFTs must have changed, and a plain step not.
func (c *Comparison) explainPrompts(moved *Metric, before, after *data) {
	ttft := find(c.Metrics, "ttft")
	if moved == nil || ttft == nil || !after.ofTool() || math.Abs(ttft.Change) <= c.Threshold || ttft.Change*moved.Change < 0 {
		return
	}
	changed := func(was, is float64) bool { return 100*(is/was-1)*math.Copysign(1, ttft.Change) > c.Threshold }
	if a, b := Summarize(before.Total()).Causes, Summarize(after.Total()).Causes; a != nil && b != nil {
		own, others := record.OwnPrompt.String(), record.OtherPrompts.String()
		if changed(a[own], b[own]) && (b[own]+b[others]-a[own]-a[others])/(ttft.After-ttft.Before) > 0.5 {
			c.Phase = record.Prefill.String()
			c.Explanation += fmt.Sprintf(" Most of that is prefill: a request's own prompt went from %.1f to %.1f ms.", a[own], b[own])
		}
		return
	}
	step := func(d *data) float64 {
		return d.Rows.Quantile(0.25, func(r *store.Row) stats.Value { return stats.Value(r.ITLMedian.Or(float64(r.TPOT))) })
	}
	quickest := func(d *data) float64 { return d.Rows.Quantile(0.1, store.TTFT) }
	if a, b := step(before), step(after); changed(quickest(before), quickest(after)) && math.Abs(100*(b/a-1)) <= c.Threshold {
		c.Phase = record.Prefill.String()
		c.Explanation += fmt.Sprintf(" That points to prefill: even the quickest tenth of the TTFTs went from %.1f to %.1f ms, while a plain step stayed at %.0f ms.",
			quickest(before), quickest(after), b)
	}
}
