package export

import (
	"cmp"

	"ttftproxy/internal/record"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// costSeries is the sink of the counters from which a fleet's costs are divided out. Each time has beside it
// what it was for, so that a rule can tell a slower engine from a heavier load.
type costSeries struct {
	record.Discard
	steps, stepSeconds, stepSequences    prometheus.Counter
	prompts, promptSeconds, promptTokens prometheus.Counter
}

func newCostSeries(registry *prometheus.Registry) *costSeries {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: Prefix + name, Help: help + " Inferred."})
	}
	return &costSeries{
		steps:         counter("plain_steps_total", "Engine steps without prompt work that were seen whole."),
		stepSeconds:   counter("plain_step_seconds_total", "The length of those steps."),
		stepSequences: counter("plain_step_sequences_total", "The sequences in those steps."),
		prompts:       counter("timed_prompts_total", "Prompts whose work the ledger has timed."),
		promptSeconds: counter("timed_prompt_seconds_total", "The work on those prompts."),
		promptTokens:  counter(computedName, "The tokens of those prompts, less those that were cached."),
	}
}

func (c *costSeries) Ledger(r *record.Ledger) {
	hadWork := make([]bool, len(r.Steps))
	for _, parts := range [][]record.StepPart{r.Prompts, r.Unexplained} {
		for _, part := range parts {
			hadWork[part.Step] = true
		}
	}
	for i, ms := range r.Steps {
		if r.Kinds[i] == record.SeenStep && !hadWork[i] {
			c.steps.Inc()
			c.stepSeconds.Add(max(0, ms) / 1e3)
			c.stepSequences.Add(float64(r.Sequences[i]))
		}
	}
}

func (c *costSeries) Settled(r *record.Request) {
	if r.Causes == nil || r.Causes.OwnPrompt == nil || r.Tokens == nil {
		return
	}
	cached := *cmp.Or(r.Tokens.Cached, new(0))
	if r.Reuse != nil {
		cached = r.Reuse.Cached
	}
	if tokens := *cmp.Or(r.Tokens.Prompt, r.Tokens.PromptEstimate, new(0)) - cached; tokens > 0 {
		c.prompts.Inc()
		c.promptSeconds.Add(*r.Causes.OwnPrompt / 1e3)
		c.promptTokens.Add(float64(tokens))
	}
}
