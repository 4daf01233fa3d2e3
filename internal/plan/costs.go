// Package plan reads from records what an engine's steps cost and how it is set, and runs their traffic
// through the simulated scheduler to say what another load or flag would do.
package plan

import (
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Costs are what an engine's steps take.
type Costs struct {
	*model.Fitted `json:"-"`
	From          string `json:"from"` // ledger or token_times
	// Plain and Prompts are what the model was fitted to. Without a ledger they have no times, and Plain is each stream's mean step.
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
	Streams     int `json:"streams,omitempty"` // in place of those, without a ledger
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

// fitCosts falls back on the times of the first and last tokens.
func fitCosts(t *store.Selection, servers []*store.Server) (*Costs, error) {
	c, rows := &Costs{From: fromLedger}, t.ByServer(t.Worked)
	for _, server := range servers {
		s := newSampler(t.Table, server, rows[server], t.LedgerSample(server))
		if len(s.seen) < len(s.estimated)/4 { // few are seen whole under --stream-interval
			s.seen = s.estimated
		}
		c.Plain, c.Prompts = append(c.Plain, s.seen...), append(c.Prompts, s.worked...)
		c.limits.merge(s.limits)
	}
	if len(c.Plain) < model.LeastPlain || len(c.Prompts) < model.LeastPrompts {
		return fitTimes(t.Table, servers, rows)
	}
	c.Fitted = model.FitSteps(c.Plain, c.Prompts)
	c.describe(medianStep(c.Plain))
	c.Steps = len(c.Plain)
	for _, s := range c.Prompts {
		for _, w := range s.Steps {
			if w.Prompt != 0 {
				c.PromptSteps++
			}
		}
	}
	return c, nil
}

// OfSteps reports whether they were fitted to steps that were seen.
func (c *Costs) OfSteps() bool { return c.From == fromLedger }

// OfWholePrompts fits again as if each sample's prompts had been one chunk.
func (c *Costs) OfWholePrompts() *Costs {
	if !c.OfSteps() {
		return c
	}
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

func (c *Costs) describe(step stats.Estimate) {
	var tokens float64
	for _, s := range slices.Concat(c.Plain, c.Prompts) {
		tokens += s.Tokens()
		for _, w := range s.Steps {
			c.MostSequences, c.MostPromptTokens = max(c.MostSequences, w.Sequences), max(c.MostPromptTokens, math.Round(w.Prompt))
		}
	}
	c.Error.Decode, c.Error.Prefill = stats.Round(100*c.DecodeError), stats.Round(100*c.PrefillError)
	c.DecodeStep = newInterval(step)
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
