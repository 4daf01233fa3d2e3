package model

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestAFitFindsABentCostAndItsIntervalHoldsIt(t *testing.T) {
	const runs = 60
	held := 0
	for seed := range uint64(runs) {
		random := rand.New(rand.NewPCG(seed, 2))
		sample := func(tokens float64) Sample {
			n := float64(2 + random.IntN(20))
			w := Work{Sequences: n, Context: n * (200 + 600*random.Float64())}
			ms := 13 + 0.1*w.Sequences + 2e-4*w.Context
			if w.AddChunk(tokens, 0); tokens > 0 {
				ms += a40(tokens)
			}
			if ms = ms*(1+0.03*random.NormFloat64()) + 0.3*random.NormFloat64(); random.IntN(15) == 0 {
				ms += 100 * random.Float64() // work that the ledger did not see
			}
			return Sample{Steps: []Work{w}, Ms: []float64{ms}}
		}
		var plain, prompts []Sample
		for i := range 600 {
			if plain = append(plain, sample(0)); i%6 == 0 {
				prompts = append(prompts, sample(math.Round(8*math.Pow(256, random.Float64()))))
			}
		}
		f := FitSteps(plain, prompts)
		prefill := func(tokens float64) func(*Costs) float64 {
			return func(m *Costs) float64 {
				w := Work{Sequences: 12}
				w.AddChunk(tokens, 0)
				return m.Prefill(w)
			}
		}
		for _, tokens := range []float64{20, 150, 600, 1500} {
			if got := prefill(tokens)(&f.Costs); math.Abs(got/a40(tokens)-1) > 0.07 {
				t.Errorf("seed %d: %v tokens cost %.1f, want %.1f", seed, tokens, got, a40(tokens))
			}
		}
		if got := f.Decode(Work{Sequences: 60, Context: 30_000}); math.Abs(got/25-1) > 0.06 {
			t.Errorf("seed %d: three times the most sequences take %.1f, want 25", seed, got)
		}
		if variance, _ := f.Variance(prefill(600)); math.Abs(prefill(600)(&f.Costs)-a40(600)) < 2.13*math.Sqrt(variance) {
			held++
		}
	}
	if held < runs*8/10 {
		t.Errorf("the 95%% interval held the truth in %d of %d runs", held, runs)
	}
}

func TestPromptsOfOneSizeGiveACostInProportion(t *testing.T) {
	var plain, prompts []Sample
	for range LeastPlain {
		w := Work{Sequences: 4}
		plain = append(plain, Sample{Steps: []Work{w}, Ms: []float64{12}})
		w.AddChunk(1000, 0)
		prompts = append(prompts, Sample{Steps: []Work{w}, Ms: []float64{42}})
	}
	double := Work{Sequences: 4}
	double.AddChunk(1000, 0)
	double.AddChunk(1000, 0)
	if got := FitSteps(plain, prompts).Step(double); math.Abs(got-72) > 1 {
		t.Errorf("two of them take %v, want 72", got)
	}
}

func TestPromptsAloneGiveABentCostThroughNoiseAndStraySamples(t *testing.T) {
	withAttention := func(tokens, cached float64) float64 { return a40(tokens) + 2e-6*tokens*(cached+tokens/2) }
	random := rand.New(rand.NewPCG(1, 1))
	var samples []Sample
	for i := range 250 {
		tokens, cached := math.Exp(2+7*random.Float64()), float64(i%2*30_000)
		ms := withAttention(tokens, cached) * (1 + 0.03*random.NormFloat64())
		if i%10 == 0 {
			ms *= 0.05
		}
		samples = append(samples, Sample{Steps: []Work{PromptWork(tokens, cached)}, Ms: []float64{ms}})
	}
	costs := FitPrompts(samples, 1)
	for _, prompt := range [][2]float64{{20, 0}, {300, 0}, {300, 30_000}, {7000, 0}, {20_000, 0}} {
		if got, want := costs.Prompt(prompt[0], prompt[1]), withAttention(prompt[0], prompt[1]); math.Abs(got/want-1) > 0.06 {
			t.Errorf("%v: %.1f ms, want %.1f", prompt, got, want)
		}
	}
}

// a40 is a real GPU's time for a prompt.
func a40(tokens float64) float64 { return 9 + 0.085*min(tokens, 200) + 0.113*max(0, tokens-200) }
