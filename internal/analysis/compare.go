package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// The verdicts.
const (
	Regression   = "regression"
	Improvement  = "improvement"
	NoChange     = "no_change"
	Inconclusive = "inconclusive"
	// With targets, a run that meets them has the first of these, and one that does not, and is no regression, the second.
	MeetsSLO  = "meets_slo"
	MissesSLO = "misses_slo"
)

const (
	// alpha is the chance that an interval misses. Only a miss to one side makes a false regression,
	// so four figures together make one in at most 5% of comparisons.
	alpha        = 0.025
	leastToJudge = 8
	fewRequests  = 30
)

// Comparison says how a second run differs from a first.
type Comparison struct {
	Verdict     string  `json:"verdict"`
	Phase       string  `json:"phase,omitempty"`
	Cause       string  `json:"cause,omitempty"` // the difference in workload that accounts for the change
	Explanation string  `json:"explanation"`
	Threshold   float64 `json:"threshold_percent"`
	// Filter says which requests of each run were compared, unless all were.
	Filter string `json:"filter,omitempty"`
	// Pairs is how many requests were matched with their like, if the runs had the same load.
	Pairs int `json:"pairs,omitempty"`
	// MoreRequests is about how many more each side needs, if the verdict is inconclusive for the lack of them.
	MoreRequests int           `json:"more_requests,omitempty"`
	Metrics      []Metric      `json:"metrics"`
	Groups       []GroupChange `json:"groups,omitempty"`
	Targets      []Reading     `json:"targets,omitempty"` // of the second run
	Failures     Failures      `json:"failures"`
	Phases       []PhaseChange `json:"phases"`
	Before       Workload      `json:"before"`
	After        Workload      `json:"after"`
	Warnings     []string      `json:"warnings"`

	lacking string // a figure that only one side has
}

// Metric is the change in one figure.
type Metric struct {
	Name    string   `json:"name"`
	Before  float64  `json:"before_ms"`
	After   float64  `json:"after_ms"`
	Change  float64  `json:"change_percent"`
	Low     *float64 `json:"low_percent,omitempty"`
	High    *float64 `json:"high_percent,omitempty"`
	Verdict string   `json:"verdict"`
	// ForInformation says that it has no part in the comparison's verdict.
	ForInformation bool `json:"for_information,omitempty"`

	// InChunks says of a TPOT that chunks were taken for tokens.
	InChunks bool `json:"in_chunks,omitempty"`

	shortfall float64 // how many times the requests it would take to decide it
}

// GroupChange is the change for one endpoint and set of labels.
type GroupChange struct {
	Name     string   `json:"name"`
	Requests [2]int   `json:"requests"`
	Metrics  []Metric `json:"metrics"`
}

// Titles are what the compared figures are called in words.
var Titles = map[string]string{
	"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2e": "End-to-end", "ttft_p99": "TTFT p99", "e2e_p99": "End-to-end p99",
	"prefill_per_1000": "Prefill of 1,000 tokens", "prefill": "A spell of prefill", "decode": "Decode step",
}

func newComparison(before, after *data, threshold float64) *Comparison {
	return &Comparison{
		Threshold: threshold, Filter: after.Query.Text(), Before: before.workload(), After: after.workload(), Metrics: []Metric{}, Phases: []PhaseChange{},
		Failures: compareFailures(before, after), Warnings: append(before.Notes(), after.Notes()...),
	}
}

// Compare judges the latencies of after against before's. threshold is the change, in percent, that matters.
func Compare(first, second *store.Selection, threshold float64) *Comparison {
	before, after := newData(first), newData(second)
	c := newComparison(before, after, threshold)
	c.Phases = comparePhases(before, after)
	runs := c.match(before, after)
	for _, f := range figures {
		if has := [2]bool{before.Rows.Average(f.of).Sum > 0, after.Rows.Average(f.of).Sum > 0}; has[0] != has[1] {
			c.lacking = cmp.Or(c.lacking, Titles[f.name])
			c.warn("only one side has %s, so it is not compared", Titles[f.name])
		}
	}
	c.Metrics = runs.metrics(threshold, alpha)
	if before.ofTool() && after.ofTool() {
		c.addPromptPrice(runs, threshold)
	}
	if tpot := find(c.Metrics, "tpot"); tpot != nil && tpot.ForInformation {
		c.warn("TPOT is not judged: tokens were counted in chunks, and the chunks in a reply changed; send stream_options.include_usage")
	}
	groups := runs.groups()
	for _, g := range groups {
		// A group has to be far clearer, so that all of them add little to the false regressions.
		metrics := g.metrics(threshold, alpha/float64(4*len(groups)))
		c.Groups = append(c.Groups, GroupChange{g.name, [2]int{len(g.rows[0]), len(g.rows[1])}, metrics})
	}
	if least := min(c.Before.Requests, c.After.Requests); least < fewRequests {
		c.warn("%d requests are too few to tell any but a large change; use 200 a side or more", least)
	}
	moved := c.conclude()
	c.explainPhase(moved)
	c.explainPrompts(moved, before, after)
	c.compareWorkloads()
	return c
}

// HoldTo judges the second run by some targets in place of the change. A rise in failures still fails it, since
// the targets see only the requests that were served.
func (c *Comparison) HoldTo(second *store.Selection, targets Targets) error {
	c.Targets = newData(second).readings(targets)
	if i := slices.IndexFunc(c.Targets, func(r Reading) bool { return r.Ms == nil }); i >= 0 {
		if c.Failures.Verdict == Regression {
			c.Targets = nil // that is why
			return nil
		}
		return fmt.Errorf("no request of the second run has a figure for the target %s", c.Targets[i].Name())
	}
	switch i := slices.IndexFunc(c.Targets, func(r Reading) bool { return !r.Met }); {
	case i >= 0:
		missed := c.Targets[i]
		c.Verdict, c.Explanation = MissesSLO, fmt.Sprintf("%s is %.1f ms, against a target of %g. ", missed.Name(), *missed.Ms, missed.Limit)+c.Explanation
	case len(c.Targets) > 0 && c.Failures.Verdict == NoChange:
		c.Verdict, c.Explanation, c.MoreRequests = MeetsSLO, "The second run meets every target. "+c.Explanation, 0
	}
	return nil
}

func (c *Comparison) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// judge gives a verdict on a change and its interval, which are shares. Without an interval they are NaN.
func judge(name string, before, after, low, high, threshold float64) Metric {
	m := Metric{
		Name: name, Before: stats.Round(before), After: stats.Round(after), Change: stats.Round(100 * (after/before - 1)),
		Low: stats.Figure(100 * max(low, -1)), High: stats.Figure(100 * high), Verdict: Inconclusive,
	}
	switch {
	case low > 0 && m.Change > threshold:
		m.Verdict = Regression
	case high < 0 && m.Change < -threshold:
		m.Verdict = Improvement
	case m.Change <= threshold && 100*high <= 2*threshold: // the mirror of a regression, about the threshold
		m.Verdict = NoChange
	default:
		// An interval as wide as the threshold always decides. A wider one will, if the change stays about where it is.
		enough := max(threshold, 0.1, 0.7*(threshold+math.Abs(m.Change-threshold)))
		tooWide := 50 * (high - low) / enough
		m.shortfall = tooWide * tooWide
	}
	return m
}

func first(metrics []Metric, verdict string) *Metric {
	if i := slices.IndexFunc(metrics, func(m Metric) bool { return m.Verdict == verdict && !m.ForInformation }); i >= 0 {
		return &metrics[i]
	}
	return nil
}

func find(metrics []Metric, name string) *Metric {
	if i := slices.IndexFunc(metrics, func(m Metric) bool { return m.Name == name }); i >= 0 {
		return &metrics[i]
	}
	return nil
}

func (m *Metric) sentence() string {
	title := Titles[m.Name]
	if m.InChunks {
		title += ", counted in chunks,"
	}
	return fmt.Sprintf("%s went from %.1f to %.1f ms (%+.1f%%).", title, m.Before, m.After, m.Change)
}

// inGroups tells of the first group with a verdict, or is empty.
func (c *Comparison) inGroups(verdict string) string {
	for _, g := range c.Groups {
		m := first(g.Metrics, verdict)
		if tail := find(g.Metrics, "ttft_p99"); tail != nil && tail.Verdict == verdict {
			m = tail
		}
		if m != nil {
			return fmt.Sprintf("For %s, %s", g.Name, m.sentence())
		}
	}
	return ""
}

// conclude gives the verdict, and returns the figure that it rests on, if that is one of all requests.
func (c *Comparison) conclude() (moved *Metric) {
	mayBeWorse := slices.ContainsFunc(c.Metrics, func(m Metric) bool {
		return m.Change > c.Threshold && m.Verdict != NoChange && !m.ForInformation
	})
	worse, better, open := first(c.Metrics, Regression), first(c.Metrics, Improvement), first(c.Metrics, Inconclusive)
	c.Verdict = Inconclusive
	switch {
	case c.Failures.Verdict == Regression:
		c.Verdict, c.Explanation = Regression, fmt.Sprintf("Failures went from %.1f%% to %.1f%% of requests.", 100*c.Failures.Before, 100*c.Failures.After)
	case worse != nil:
		c.Verdict, c.Explanation, moved = Regression, worse.sentence(), worse
	case c.inGroups(Regression) != "":
		c.Verdict, c.Explanation = Regression, c.inGroups(Regression)
	case c.Failures.Verdict == Inconclusive:
		c.Explanation = "More requests failed or were cancelled, and the latencies are only of the others."
		c.needs(4)
	case c.lacking != "":
		c.Explanation = "Only one side has " + c.lacking + "."
	case len(c.Metrics) == 0:
		c.Explanation = "The two sides have no figure in common."
	case better != nil && !mayBeWorse:
		c.Verdict, c.Explanation, moved = Improvement, better.sentence(), better
	case open != nil:
		c.Explanation = fmt.Sprintf("The requests are too few, or vary too much, to tell whether %s is more than %g%% worse.", Titles[open.Name], c.Threshold)
		c.needs(c.shortfall())
	default:
		c.Verdict, c.Explanation = NoChange, fmt.Sprintf("No mean is more than %g%% worse, and %g%% worse is ruled out.", c.Threshold, 2*c.Threshold)
		if slices.ContainsFunc(c.Metrics, func(m Metric) bool { return m.Low == nil && !strings.HasSuffix(m.Name, "_p99") }) {
			c.Explanation = "No mean is worse by more than two such runs may differ."
		}
	}
	if gain := c.inGroups(Improvement); gain != "" {
		c.Explanation += " " + gain
	}
	return moved
}

// shortfall is how many times the requests it would take to decide every figure.
func (c *Comparison) shortfall() (times float64) {
	for _, m := range c.Metrics {
		if m.Verdict == Inconclusive && !m.ForInformation {
			times = max(times, stats.Value(m.shortfall).Or(200/float64(max(1, min(c.Before.Requests, c.After.Requests)))))
		}
	}
	return times
}

// needs says how many more requests it takes, to two digits.
func (c *Comparison) needs(times float64) {
	more := min(max(10, (max(times, 1.25)-1)*float64(min(c.Before.Requests, c.After.Requests))), 1e9)
	unit := math.Pow(10, math.Floor(math.Log10(more))-1)
	c.MoreRequests = int(unit * math.Ceil(more/unit))
	c.Explanation += fmt.Sprintf(" It needs about %d more requests a side.", c.MoreRequests)
	if c.Pairs == 0 && find(c.Metrics, "decode") == nil {
		c.Explanation += " Far fewer do if both runs replay one file, or with --costs."
	}
}
