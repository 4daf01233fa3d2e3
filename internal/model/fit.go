package model

import (
	"math"
)

// Sample is one step without prompt work, or the steps that some prompts took from their first to their last.
type Sample struct {
	Steps []Work
	Ms    []float64 // for each step
	// Doubt is a further error in the time that is to be expected, and SizeDoubt one in the prompts' sizes, as a share.
	Doubt, SizeDoubt float64
	// Woken says that the engine was idle before. The first step then has the time that it took to wake, which is no step's.
	Woken bool
}

// Tokens is the number of prompt tokens in a sample.
func (s Sample) Tokens() float64 { return s.Of(func(w Work) float64 { return w.Prompt }) }

// Of adds up a figure of each step, such as what it takes by one of a model's methods.
func (s Sample) Of(figure func(Work) float64) (sum float64) {
	for _, w := range s.Steps {
		sum += figure(w)
	}
	return sum
}

// The fewest samples that a fit needs.
const (
	LeastPlain   = 20
	LeastPrompts = 5
)

// leastScale bounds how much more exact than stated the samples are taken to be.
const leastScale = 0.05

// blocks is how many parts the samples are cut into, to see how much the fit depends on each.
const blocks = 16

// Fitted is a model, and how well it is known.
type Fitted struct {
	Costs
	// others are fits whose distances from it add up to its uncertainty, such as those that each leave out one block of the samples.
	others []Costs
	// DecodeError and PrefillError are the median distance of a sample from the fit, as a share of it.
	DecodeError, PrefillError float64
	// PrefillMisfit is the share of all the prompts' time by which the fit misses them, beyond the steps' noise.
	PrefillMisfit float64
}

// FitSteps fits a model to enough samples of each kind, in order of time. Those far from the fit get no
// say in it: the ledger can miss a prompt, or take a cached one for a long one.
func FitSteps(plain, prompts []Sample) *Fitted {
	f := &Fitted{others: make([]Costs, blocks)}
	decode := make([]equation, len(plain))
	for i, s := range plain {
		decode[i] = equation{amounts: s.Steps[0].decodeAmounts(), ms: s.Ms[0], fixedError: 1, block: i * blocks / len(plain)}
	}
	f.factors = terms{perStep: MedianOf(decode, func(e equation) float64 { return e.ms })}
	noise := settle(decode, &f.factors, nil, leastScale)
	f.DecodeError = MedianOf(decode, f.factors.relativeError)

	prefill := f.fitPrefill(prompts, noise)
	for block := range f.others {
		f.others[block].factors = newSystem(prefill, block).solve(newSystem(decode, block).solve(f.factors))
	}
	return f
}

// FitPrompts fits only what prompts add to steps. The samples' times are without the plain steps', to within some noise.
func FitPrompts(prompts []Sample, noise float64) Costs {
	f := new(Fitted)
	f.fitPrefill(prompts, noise)
	return f.Costs
}

// fitPrefill returns the equations that it fitted.
func (f *Fitted) fitPrefill(prompts []Sample, noise float64) []equation {
	// A prompt's samples are dealt out in turn, or a burst of long ones would all be in one block.
	prefill := make([]equation, len(prompts))
	for i, s := range prompts {
		e := equation{ms: -s.Of(f.Decode), fixedError: math.Hypot(noise, s.Doubt), errorShare: math.Hypot(0.03, s.SizeDoubt), block: i % blocks}
		for step, w := range s.Steps {
			e.amounts.add(w.promptAmounts())
			e.ms += s.Ms[step]
		}
		if s.Woken {
			e.amounts[perWaking] = 1
		}
		prefill[i] = e
	}
	rate := firstRate(prompts, prefill)
	f.factors.add(Rates{PromptToken: rate}.Costs().factors)
	straight := append(straightness(rate, noise), about(terms{perWaking: 1}, 0, 3+noise))
	settle(prefill, &f.factors, straight, leastScale)
	f.PrefillError = MedianOf(prefill, f.factors.relativeError)
	var missed, all float64
	for _, e := range prefill { // no one sample can be missed by more than all its time
		missed, all = missed+min(max(0, math.Abs(e.ms-f.factors.times(e.amounts))-2*e.fixedError), math.Abs(e.ms)), all+math.Abs(e.ms)
	}
	f.PrefillMisfit = missed / max(all, 1e-6)
	return append(prefill, straight...)
}

// Variance is that of a figure of the model's, by the jackknife. free is its degrees of freedom.
func (f *Fitted) Variance(of func(*Costs) float64) (variance, free float64) {
	n, whole := float64(len(f.others)), of(&f.Costs)
	for i := range f.others {
		variance += math.Pow(of(&f.others[i])-whole, 2)
	}
	return variance * (n - 1) / n, n - 1
}

// firstRate is a first price of a token: the median, among the larger half of the prompts.
func firstRate(prompts []Sample, equations []equation) float64 {
	var rates []float64
	middle := MedianOf(prompts, Sample.Tokens)
	for i, s := range prompts {
		if s.Tokens() >= middle {
			rates = append(rates, equations[i].ms/s.Tokens())
		}
	}
	return max(1e-6, Median(rates))
}

// straightness is what is assumed where the samples say nothing: each piece has the price of the next,
// and there is no fixed charge and none for attention. A few samples outweigh it.
func straightness(rate, noise float64) (assumed []equation) {
	for i := firstPiece; i+1 < perAttention; i++ {
		var difference terms
		difference[i], difference[i+1] = 1, -1
		assumed = append(assumed, about(difference, 0, 0.3*rate))
	}
	return append(assumed, about(terms{perPromptStep: 1}, 0, 3+noise), about(terms{perAttention: 1}, 0, rate/20_000))
}
