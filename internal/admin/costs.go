package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// plannedRequests bounds the traffic that headroom is simulated on.
const plannedRequests = 50_000

// costs is the reply of /api/costs.
type costs struct {
	Costs *plan.Costs `json:"costs,omitempty"`
	// PromptSteps and PlainSteps are a sample of the steps that the costs were fitted to.
	PromptSteps []step `json:"prompt_steps,omitempty"`
	PlainSteps  []step `json:"plain_steps,omitempty"`
	// Advice is the findings that name a flag, each with a simulated value.
	Advice []analysis.Finding `json:"advice"`
	SLO    string             `json:"slo,omitempty"`
	BadSLO string             `json:"slo_error,omitempty"` // the plan is then without one
	Plan   *plan.Plan         `json:"plan,omitempty"`
	// Lacking says why there are no costs, or no plan.
	Lacking string   `json:"lacking,omitempty"`
	Ignored []string `json:"ignored_parameters,omitempty"`
}

// step is a step's prompt tokens or sequences, its length, and what the fit makes of it.
type step struct {
	Work float64 `json:"work"`
	Ms   float64 `json:"ms"`
	Fit  float64 `json:"fit_ms"`
}

func (p *Routes) costs(q question) (*costs, error) {
	table, _, err := p.selection(q)
	if err != nil {
		return nil, err
	}
	// It takes the latest of the window's requests, of a time from which none is missing.
	whole := table.Unbroken(table.All).StartedBetween(store.Millis(q.from)-1e-3, store.Millis(q.to))
	var cut []string
	if n := len(whole); n > plannedRequests || (n > 0 && table.Older.Ended > 0) {
		q.Since = store.Time(whole[max(0, n-plannedRequests)].Start)
		table, cut = table.Select(q.Query), []string{"this is of the traffic since " + q.Since.Format(time.RFC3339) + " alone"}
	}
	r := analysis.Analyze(table, p.reader.Targets)
	c := &costs{Costs: r.Costs, SLO: cmp.Or(q.parameters.Get("slo"), roundTarget(r.TTFT)), Advice: []analysis.Finding{}, Ignored: q.ignored}
	targets, err := plan.ParseTargets(c.SLO)
	if err != nil {
		c.BadSLO = err.Error()
	}
	for _, f := range r.Findings {
		if f.Advice != nil {
			c.Advice = append(c.Advice, f)
		}
	}
	if c.Costs != nil && c.Costs.OfSteps() {
		c.PromptSteps, c.PlainSteps = stepsOf(c.Costs)
	}
	if c.Plan, err = plan.Make(table, plan.Question{Load: 1, Targets: targets}); err != nil {
		c.Plan, c.Lacking = nil, err.Error()
	} else {
		c.Plan.Warnings = append(c.Plan.Warnings, cut...)
	}
	return c, nil
}

// roundTarget is the lowest round limit on TTFT that the traffic meets with room to spare.
func roundTarget(ttft *analysis.Latency) string {
	limits := []time.Duration{250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second}
	for ttft != nil && len(limits) > 1 && float64(limits[0].Milliseconds()) < 1.25*ttft.P99 {
		limits = limits[1:]
	}
	return fmt.Sprint("ttft.p99=", limits[0])
}

func stepsOf(c *plan.Costs) (prompts, plain []step) {
	for _, s := range c.Plain {
		plain = append(plain, step{stats.Round(s.Steps[0].Sequences), stats.Round(s.Ms[0]), stats.Round(s.Of(c.Step))})
	}
	for _, s := range c.Prompts {
		for i, w := range s.Steps {
			if w.Prompt > 0 {
				prompts = append(prompts, step{stats.Round(w.Prompt), stats.Round(s.Ms[i]), stats.Round(c.Step(w))})
			}
		}
	}
	return thinned(prompts), thinned(plain)
}

// thinned keeps an even sample in the order of their work, and all of the largest, which are few.
func thinned(steps []step) (kept []step) {
	const most = 400
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.Work, b.Work) })
	for i, s := range steps {
		if i%(len(steps)/most+1) == 0 || i >= len(steps)-most/10 {
			kept = append(kept, s)
		}
	}
	return kept
}
