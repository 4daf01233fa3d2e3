// Package model is an engine in virtual time: what its steps cost, how those costs are fitted, and its scheduler.
package model

// Work is what one step did, or several together.
type Work struct {
	Sequences float64 // that got a token
	Context   float64 // the tokens that those attended to
	Prompt    float64 // tokens computed
	Attention float64 // summed over those: how far into its prompt each lay
}

// AddChunk adds some tokens of a prompt, of which depth were computed or cached before.
func (w *Work) AddChunk(tokens, depth float64) {
	w.Prompt, w.Attention = w.Prompt+tokens, w.Attention+tokens*(depth+tokens/2)
}

// PromptWork is that of one prompt, taken as one chunk.
func PromptWork(computed, cached float64) (w Work) {
	w.AddChunk(computed, cached)
	return w
}

// bends are the tokens in a step at which the price of one more may change. A GPU computes the first
// ones while it waits for the weights, and the decoding sequences take those before any prompt does.
var bends = [...]float64{64, 128, 256, 512, 1024}

// The places of a cost's terms, and of the amounts that they multiply.
const (
	perStep = iota
	perSequence
	perContextToken
	perPromptStep // the charge for having any prompt in a step. The terms before it are those of decoding
	firstPiece
	perAttention = firstPiece + len(bends) + 1
	perWaking    = perAttention + 1 // in a sample from an idle engine, and in no step
	perWaiting   = perWaking + 1    // for the steps under way, in a stretch that begins at an arrival
	termCount    = perWaiting + 1
)

// terms are the factors of a sum, or the amounts that they multiply.
type terms [termCount]float64

func (t *terms) times(amounts terms) (sum float64) {
	for i, factor := range t {
		sum += factor * amounts[i]
	}
	return sum
}

func (t *terms) add(o terms) {
	for i := range t {
		t[i] += o[i]
	}
}

func (t terms) scaled(by float64) terms {
	for i := range t {
		t[i] *= by
	}
	return t
}

func (w Work) decodeAmounts() terms {
	return terms{perStep: 1, perSequence: w.Sequences, perContextToken: w.Context}
}

func (w Work) promptAmounts() (amounts terms) {
	if w.Prompt <= 0 {
		return amounts
	}
	amounts[perPromptStep], amounts[perAttention] = 1, w.Attention
	from, first, last := 0.0, w.Sequences, w.Sequences+w.Prompt
	for i, to := range bends {
		amounts[firstPiece+i], from = max(0, min(last, to)-max(first, from)), to
	}
	amounts[firstPiece+len(bends)] = max(0, last-max(first, from))
	return amounts
}

// Costs is the length of a step, in milliseconds. No factor is negative, so more work never takes less.
type Costs struct{ factors terms }

// Rates make Costs in which every prompt token has one price. All are in milliseconds.
type Rates struct{ Step, Sequence, ContextToken, PromptStep, PromptToken, Attention float64 }

// Costs returns the model with those rates.
func (r Rates) Costs() (m Costs) {
	m.factors = terms{perStep: r.Step, perSequence: r.Sequence, perContextToken: r.ContextToken, perPromptStep: r.PromptStep, perAttention: r.Attention}
	for i := firstPiece; i < perAttention; i++ {
		m.factors[i] = r.PromptToken
	}
	return m
}

// Decode is what a step takes without its prompt work.
func (m *Costs) Decode(w Work) float64 { return m.factors.times(w.decodeAmounts()) }

// Prefill is what its prompt work adds.
func (m *Costs) Prefill(w Work) float64 { return m.factors.times(w.promptAmounts()) }

// Prompt is what one prompt adds to its steps, given the tokens to compute and those that are cached before them.
func (m *Costs) Prompt(computed, cached float64) float64 {
	return m.Prefill(PromptWork(computed, cached))
}

// Step is the whole.
func (m *Costs) Step(w Work) float64 { return m.Decode(w) + m.Prefill(w) }

// Scaled returns the model of an engine whose decoding and prefill take that many times as long.
func (m Costs) Scaled(decode, prefill float64) Costs {
	decoding := m.factors.scaled(decode)
	m.factors = m.factors.scaled(prefill)
	copy(m.factors[:perPromptStep], decoding[:])
	return m
}

// Waking is what a request to an idle engine takes beyond its steps.
func (m *Costs) Waking() float64 { return m.factors[perWaking] }
