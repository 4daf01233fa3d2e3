package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// The verdicts.
const (
	Regression   = "regression"
	Improvement  = "improvement"
	NoChange     = "no_change"
	Inconclusive = "inconclusive"
)

const (
	// alpha is the chance that an interval misses. Only a miss to one side makes a false regression,
	// so the four together make one in at most 5% of comparisons.
	alpha        = 0.025
	leastToJudge = 8
	fewRequests  = 30
)

// Comparison says how a second run differs from a first.
type Comparison struct {
	Verdict     string        `json:"verdict"`
	Phase       string        `json:"phase,omitempty"`
	Cause       string        `json:"cause,omitempty"` // the difference in workload that accounts for the change
	Explanation string        `json:"explanation"`
	Threshold   float64       `json:"threshold_percent"`
	Metrics     []Metric      `json:"metrics"`
	Phases      []PhaseChange `json:"phases"`
	Before      Workload      `json:"before"`
	After       Workload      `json:"after"`
	Warnings    []string      `json:"warnings"`

	lacking string // a figure that only one side has
}

// Metric is the change in one mean.
type Metric struct {
	Name    string   `json:"name"`
	Before  float64  `json:"before_ms"`
	After   float64  `json:"after_ms"`
	Change  float64  `json:"change_percent"`
	Low     *float64 `json:"low_percent,omitempty"`
	High    *float64 `json:"high_percent,omitempty"`
	Verdict string   `json:"verdict"`
}

// PhaseChange is the change in one phase's mean.
type PhaseChange struct {
	Name   string  `json:"name"`
	Before float64 `json:"before_ms"`
	After  float64 `json:"after_ms"`
	Change float64 `json:"change_ms"`
}

// Compare judges after against before. threshold is the change, in percent, that matters.
func Compare(first, second *store.Table, threshold float64) *Comparison {
	before, after := newData(first), newData(second)
	c := &Comparison{
		Threshold: threshold, Before: before.workload(), After: after.workload(), Metrics: []Metric{},
		Phases: comparePhases(before, after), Warnings: append(before.Notes(), after.Notes()...),
	}
	for _, m := range []struct {
		name       string
		of, weight func(*store.Row) stats.Value
	}{
		{"ttft", store.TTFT, nil},
		{"tpot", store.TPOT, nil},
		{"itl", func(r *store.Row) stats.Value { return r.ITLMean }, func(r *store.Row) stats.Value { return r.ITLCount }},
		{"e2e", store.EndToEnd, nil},
	} {
		a, b := before.estimate(m.of, m.weight), after.estimate(m.of, m.weight)
		if a.Mean > 0 && b.Mean > 0 {
			c.Metrics = append(c.Metrics, judge(m.name, a, b, threshold))
		} else if a.Mean > 0 || b.Mean > 0 {
			c.lacking = cmp.Or(c.lacking, Titles[m.name])
			c.warn("only one side has %s, so it is not compared", Titles[m.name])
		}
	}
	if least := min(c.Before.Requests, c.After.Requests); least < fewRequests {
		c.warn("%d requests are too few to tell any but a large change; use 200 a side or more", least)
	}
	c.conclude()
	return c
}

func (c *Comparison) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (d *data) estimate(of, weight func(*store.Row) stats.Value) stats.Estimate {
	weights := d.Rows.Column(func(r *store.Row) stats.Value {
		switch {
		case !of(r).Known():
			return stats.Unknown
		case weight == nil:
			return 1
		default:
			return weight(r)
		}
	})
	return stats.EstimateMean(d.Rows.Column(of), weights)
}

func judge(name string, before, after stats.Estimate, threshold float64) Metric {
	m := Metric{
		Name: name, Before: stats.Round(before.Mean), After: stats.Round(after.Mean),
		Change: stats.Round(100 * (after.Mean/before.Mean - 1)), Verdict: Inconclusive,
	}
	if min(before.Count, after.Count) < leastToJudge {
		return m
	}
	_, low, high := stats.Change(before, after, alpha)
	m.Low, m.High = stats.Figure(100*low), stats.Figure(100*high)
	switch {
	case low > 0 && m.Change > threshold:
		m.Verdict = Regression
	case high < 0 && m.Change < -threshold:
		m.Verdict = Improvement
	case m.Change <= threshold && 100*high <= 2*threshold: // the mirror of a regression, about the threshold
		m.Verdict = NoChange
	}
	return m
}

// comparePhases returns the phases, those that moved most first. One that the two sides know for
// different shares of their requests is merged into engine, where it would otherwise seem to move.
func comparePhases(before, after *data) []PhaseChange {
	sides, changes := [2]map[string]float64{waterfall(before.Rows, 0).Phases, waterfall(after.Rows, 0).Phases}, []PhaseChange{}
	if len(sides[0]) == 0 || len(sides[1]) == 0 {
		return changes
	}
	differs := func(p phase.Phase) bool {
		of := func(r *store.Row) stats.Value { return r.Phases[p] }
		return math.Abs(before.share(of)-after.share(of)) > 0.1
	}
	var merged []string
	if differs(phase.Prefill) {
		merged = []string{"queue", "prefill", "other"}
	}
	for _, side := range sides {
		for _, name := range merged {
			move(side, name, "engine")
		}
		if _, split := side["other"]; differs(phase.StepWait) && split {
			move(side, "step_wait", "other")
		} else if differs(phase.StepWait) {
			move(side, "step_wait", "engine")
		}
	}
	for _, name := range timing.PhaseNames() {
		a, inBefore := sides[0][name]
		if b, inAfter := sides[1][name]; inBefore || inAfter {
			changes = append(changes, PhaseChange{name, stats.Round(a), stats.Round(b), stats.Round(b - a)})
		}
	}
	slices.SortStableFunc(changes, func(a, b PhaseChange) int { return cmp.Compare(math.Abs(b.Change), math.Abs(a.Change)) })
	return changes
}

func move(phases map[string]float64, from, to string) {
	if ms, ok := phases[from]; ok {
		phases[to] += ms
		delete(phases, from)
	}
}

func (c *Comparison) first(verdict string) *Metric {
	if i := slices.IndexFunc(c.Metrics, func(m Metric) bool { return m.Verdict == verdict }); i >= 0 {
		return &c.Metrics[i]
	}
	return nil
}

func (c *Comparison) metric(name string) *Metric {
	if i := slices.IndexFunc(c.Metrics, func(m Metric) bool { return m.Name == name }); i >= 0 {
		return &c.Metrics[i]
	}
	return nil
}

func (c *Comparison) conclude() {
	mayBeWorse := slices.ContainsFunc(c.Metrics, func(m Metric) bool { return m.Change > c.Threshold })
	var moved *Metric
	switch {
	case c.first(Regression) != nil:
		c.Verdict, moved = Regression, c.first(Regression)
	case c.After.Failed-c.Before.Failed > 0.05:
		c.Verdict, c.Explanation = Inconclusive, "Many more requests failed, and the latencies are only of those that did not."
	case c.lacking != "":
		c.Verdict, c.Explanation = Inconclusive, "Only one side has "+c.lacking+"."
	case len(c.Metrics) == 0:
		c.Verdict, c.Explanation = Inconclusive, "The two sides have no figure in common."
	case c.first(Improvement) != nil && !mayBeWorse:
		c.Verdict, moved = Improvement, c.first(Improvement)
	case c.first(Inconclusive) != nil:
		c.Verdict = Inconclusive
		c.Explanation = fmt.Sprintf("The requests are too few, or vary too much, to tell whether %s is more than %g%% worse.", Titles[c.first(Inconclusive).Name], c.Threshold)
	default:
		c.Verdict, c.Explanation = NoChange, fmt.Sprintf("No mean is more than %g%% worse, and %g%% worse is ruled out.", c.Threshold, 2*c.Threshold)
	}
	if len(c.Phases) > 0 {
		c.Phase = c.Phases[0].Name
	}
	if moved != nil {
		c.Explanation = fmt.Sprintf("%s went from %.1f to %.1f ms (%+.1f%%).", Titles[moved.Name], moved.Before, moved.After, moved.Change)
		if ttft := c.metric("ttft"); ttft != nil && math.Abs(ttft.Change) > c.Threshold && ttft.Change*moved.Change > 0 && len(c.Phases) > 0 {
			phase := c.Phases[max(0, slices.IndexFunc(c.Phases, func(p PhaseChange) bool { return p.Change*moved.Change > 0 }))]
			c.Phase = phase.Name
			c.Explanation += fmt.Sprintf(" The phase of TTFT that moved most is %s, by %+.1f ms.", phase.Name, phase.Change)
		} else if moved.Name != "ttft" && ttft != nil {
			c.Phase = "decode"
		}
	}
	c.compareWorkloads()
}

// Titles are what the compared figures are called in words.
var Titles = map[string]string{"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "End-to-end"}
