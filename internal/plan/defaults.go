package plan

import (
	"math"
	"slices"

	"ttftproxy/internal/stats"
)

// defaults are the limits that vLLM sets by the GPU's memory. No metric shows them.
type defaults struct{ budget, sequences int }

// vllmDefaults are for under 70 GiB and the A100, for 70 GiB or more, and for 160 GiB or more.
var vllmDefaults = []defaults{{2048, 256}, {8192, 1024}, {16384, 1024}}

// usualDefaults are those of a prediction. It gives the others beside it.
var usualDefaults = vllmDefaults[1]

// assuming takes some defaults for the limits that the recording did not reach, unless it went beyond them.
func (m *simulation) assuming(s Settings, d defaults) Settings {
	if s.find(TokenBudget).Source == assumed {
		s = s.with(TokenBudget, max(d.budget, powerOfTwoAbove(0.9*m.costs.limits.stepTokens), 2*s.Get(LongPrefill)), assumed)
	}
	if s.find(MaxSequences).Source == assumed {
		s = s.with(MaxSequences, max(d.sequences, powerOfTwoAbove(float64(m.mostSequences))), assumed)
	}
	return s
}

// Alternative is the answer under other values of the limits that are assumed.
type Alternative struct {
	TokenBudget  int `json:"max_num_batched_tokens"`
	MaxSequences int `json:"max_num_seqs"`
	Latencies
	Limits
}

// addAlternatives repeats the answer under each of vLLM's defaults, the plan's own among them. It keeps them if they differ.
func (p *Plan) addAlternatives(m *simulation, s search, used usage) {
	for _, d := range vllmDefaults {
		settings := m.assuming(p.Settings, d)
		a := Alternative{settings.Get(TokenBudget), settings.Get(MaxSequences), *p.Predicted, p.Limits}
		if slices.ContainsFunc(p.Alternatives, func(b Alternative) bool { return a.TokenBudget == b.TokenBudget && a.MaxSequences == b.MaxSequences }) {
			continue
		}
		if !slices.Equal(settings, p.Settings) {
			fleet := p.Fleet.of(m.workload, settings.server(m.costs.Costs))
			if a.Limits = s.limits(fleet); used.reaches(settings) || used.reaches(p.Settings) {
				a.Latencies = m.summarize(m.simulate(fleet, p.pace, 1), nil)
			}
		}
		p.Alternatives = append(p.Alternatives, a)
	}
	const slight = 1.02
	for _, figure := range []func(Alternative) float64{Alternative.MeanTTFT, Alternative.MeanTPOT, Alternative.Highest} {
		if low, high := p.Span(figure); high > slight*low {
			return
		}
	}
	p.Alternatives = nil
}

// MeanTTFT is NaN if there is none.
func (a Alternative) MeanTTFT() float64 { return meanTTFT.Of(a.Latencies) }

// MeanTPOT is the same.
func (a Alternative) MeanTPOT() float64 { return Figure{TPOT, Mean}.Of(a.Latencies) }

// Highest is the load or the number of clients that was searched for, or NaN.
func (a Alternative) Highest() float64 {
	if a.MaxConcurrency != nil {
		return float64(*a.MaxConcurrency)
	}
	return float64(stats.ValueOf(a.SustainedRate))
}

// Span returns the lowest and the highest of a figure among the alternatives.
func (p *Plan) Span(figure func(Alternative) float64) (low, high float64) {
	low, high = math.Inf(1), math.Inf(-1)
	for _, a := range p.Alternatives {
		low, high = min(low, figure(a)), max(high, figure(a))
	}
	return low, high
}
