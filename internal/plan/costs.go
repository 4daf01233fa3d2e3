// Package plan reads from records what an engine's steps cost and how it is set, and runs their traffic
// through the simulated scheduler to say what another load or flag would do.
package plan

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Costs are what an engine's steps take, by its ledger.
type Costs struct {
	*model.Fitted `json:"-"`
	// Plain and Prompts are what the model was fitted to.
	Plain   []model.Sample `json:"-"`
	Prompts []model.Sample `json:"-"`

	DecodeStep      Interval `json:"decode_step_ms"`       // the median step without prompt work
	PrefillPerToken Interval `json:"prefill_us_per_token"` // over the recorded prompts
	// Error is the median distance of a step, or of a prompt's work, from the fit.
	Error struct {
		Decode  float64 `json:"decode"`
		Prefill float64 `json:"prefill"`
	} `json:"fit_error_percent"`
	Steps       int `json:"plain_steps"`
	PromptSteps int `json:"prompt_steps"`
	// The most that one step was seen to hold. Beyond that the fit is a guess.
	MostSequences    float64 `json:"most_sequences"`
	MostPromptTokens float64 `json:"most_prompt_tokens"`

	limits limits
}

// Interval is a figure, and bounds that hold the true one 19 times in 20. A poor fit has no bounds.
type Interval struct {
	Value float64  `json:"value"`
	Low   *float64 `json:"low,omitempty"`
	High  *float64 `json:"high,omitempty"`
}

// mostMisfit is the share of the prompts' time that a fit may miss. Beyond it the prompts' sizes are wrong, as when
// cached ones are taken for work, and the samples' spread says nothing of the fit's error.
const mostMisfit = 0.25

// PoorFit reports whether the prompts' times do not follow from their sizes.
func (c *Costs) PoorFit() bool { return c.PrefillMisfit > mostMisfit }

func newInterval(e stats.Estimate) Interval {
	low, high := e.Interval(0.05)
	return Interval{stats.Round(e.Mean), stats.Figure(max(0, low)), stats.Figure(high)}
}

// FitCosts fits one model to the servers of a table's selected requests, from all their traffic.
func FitCosts(t *store.Selection) (*Costs, error) { return fitCosts(t, selectedServers(t)) }

func fitCosts(t *store.Selection, servers []*store.Server) (*Costs, error) {
	c, rows, lines := new(Costs), t.ByServer(t.Worked), 0
	for _, server := range servers {
		sample := t.LedgerSample(server)
		s := newSampler(t.Table, server, rows[server], sample)
		if len(s.seen) < len(s.estimated)/4 { // few are seen whole under --stream-interval
			s.seen = s.estimated
		}
		c.Plain, c.Prompts = append(c.Plain, s.seen...), append(c.Prompts, s.worked...)
		c.limits.merge(s.limits)
		lines += len(sample)
	}
	switch {
	case lines == 0 && len(servers) > 0 && !servers[0].Dialect.Ledger:
		return nil, errors.New("the records have no ledger, which is kept only of vLLM and llama.cpp")
	case lines == 0:
		return nil, errors.New("the records have no ledger: it takes streaming requests, the engine's metrics, and a release that keeps one")
	case len(c.Plain) < model.LeastPlain || len(c.Prompts) < model.LeastPrompts:
		return nil, fmt.Errorf("a fit needs %d plain steps and %d prompts of known size, and the ledger has %d and %d",
			model.LeastPlain, model.LeastPrompts, len(c.Plain), len(c.Prompts))
	}
	c.Fitted = model.FitSteps(c.Plain, c.Prompts)
	c.describe()
	return c, nil
}

// OfWholePrompts fits again as if each sample's prompts had been one chunk.
func (c *Costs) OfWholePrompts() *Costs {
	whole := *c
	whole.Prompts = slices.Clone(c.Prompts)
	for i, s := range c.Prompts {
		work := model.Work{Prompt: s.Tokens(), Attention: s.Of(func(w model.Work) float64 { return w.Attention })}
		work.Sequences = s.Steps[0].Sequences
		whole.Prompts[i].Steps, whole.Prompts[i].Ms = []model.Work{work}, []float64{stats.Sum(s.Ms) - s.Of(c.Decode) + c.Decode(work)}
	}
	whole.Fitted = model.FitSteps(whole.Plain, whole.Prompts)
	return &whole
}

func (c *Costs) describe() {
	var tokens float64
	for _, s := range slices.Concat(c.Plain, c.Prompts) {
		tokens += s.Tokens()
		for _, w := range s.Steps {
			c.MostSequences, c.MostPromptTokens = max(c.MostSequences, w.Sequences), max(c.MostPromptTokens, math.Round(w.Prompt))
			if w.Prompt != 0 {
				c.PromptSteps++
			}
		}
	}
	c.Steps, c.Error.Decode, c.Error.Prefill = len(c.Plain), stats.Round(100*c.DecodeError), stats.Round(100*c.PrefillError)
	c.DecodeStep = newInterval(medianStep(c.Plain))
	c.PrefillPerToken = newInterval(c.Estimate(func(m *model.Costs) float64 { return 1e3 * Price(c.Prompts, m.Prefill) / tokens }))
	if c.PoorFit() {
		c.PrefillPerToken.Low, c.PrefillPerToken.High = nil, nil
	}
}

// Estimate returns a figure of the model's, with how well it is known.
func (c *Costs) Estimate(of func(*model.Costs) float64) stats.Estimate {
	variance, free := c.Variance(of)
	return stats.Estimate{Count: len(c.Prompts), Mean: of(&c.Costs), Variance: variance, Free: free}
}

// Price is what all of some samples take by one of a model's methods.
func Price(samples []model.Sample, cost func(model.Work) float64) (ms float64) {
	for _, s := range samples {
		ms += s.Of(cost)
	}
	return ms
}

// medianStep takes its spread from the medians of consecutive parts, since the load drifts.
func medianStep(plain []model.Sample) stats.Estimate {
	const parts = 10
	length := func(s model.Sample) float64 { return s.Ms[0] }
	var medians []float64
	for i := range parts {
		medians = append(medians, model.MedianOf(plain[i*len(plain)/parts:(i+1)*len(plain)/parts], length))
	}
	e := stats.EstimateMean(medians, slices.Repeat([]float64{1}, parts))
	e.Mean = model.MedianOf(plain, length)
	return e
}
