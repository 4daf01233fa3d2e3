package model

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"ttftproxy/internal/budget"
)

// This file fits the costs where no step was seen, from when each stream got its first and last tokens. Two kinds of stretch have known work:
//
//   - from a stream's first token to its last: its steps, with the sequences and the prompts that shared them;
//   - from a start at which no prompt was pending, to the first token after which none is: exactly the prompts between.
//
// How much of a prompt lies before another's first token depends on its cost, so the work is placed and the costs are fitted in turn.

// Timed is a request of which only three instants are known, in milliseconds.
type Timed struct {
	Start, First, Last float64
	Computed, Cached   float64 // its prompt's tokens
	Steps              float64 // that gave it output
	// Beside says that its instants are guessed, or that not all its neighbours are known. It is then only work beside the others.
	Beside bool
}

func (r Timed) pace() float64 { return (r.Steps - 1) / max(r.Last-r.First, 1e-3) }

// Timeline is one engine's requests, cut at every first and last token.
type Timeline struct {
	requests []Timed // in order of their starts
	moments  []moment
}

// moment is an instant at which something changed, and the time since the one before.
type moment struct {
	at                 float64
	sequences, context float64 // that ran until it
	prompts            terms   // that ended at it
	soFar              terms   // all the work that is placed before it
}

// NewTimeline takes requests in order of their starts.
func NewTimeline(requests []Timed) *Timeline {
	var instants []float64
	for _, r := range requests {
		instants = append(instants, r.First, r.Last)
	}
	slices.Sort(instants)
	t := &Timeline{requests: requests}
	for _, at := range slices.Compact(instants) {
		t.moments = append(t.moments, moment{at: at})
	}
	// The context is a line in time, whose height and slope change at each moment.
	type change struct{ sequences, context, slope float64 }
	changes := make([]change, len(t.moments))
	for _, r := range budget.Paced(requests) {
		first, last, tokens := &changes[t.place(r.First)], &changes[t.place(r.Last)], r.Computed+r.Cached
		if first != last {
			*first = change{first.sequences + 1, first.context + tokens, first.slope + r.pace()}
			*last = change{last.sequences - 1, last.context - tokens - r.pace()*(r.Last-r.First), last.slope - r.pace()}
		}
	}
	var now change
	for i := 1; i < len(t.moments); i++ {
		m, c := &t.moments[i], changes[i-1]
		now = change{now.sequences + c.sequences, now.context + c.context, now.slope + c.slope}
		grown := now.slope * (m.at - t.moments[i-1].at)
		m.sequences, m.context, now.context = now.sequences, max(0, now.context+grown/2), now.context+grown
	}
	for _, r := range budget.Paced(requests) {
		t.moments[t.place(r.First)].prompts.add(t.promptWork(r).promptAmounts())
	}
	return t
}

func (t *Timeline) place(at float64) int {
	return sort.Search(len(t.moments)-1, func(i int) bool { return t.moments[i].at >= at })
}

func (t *Timeline) promptWork(r Timed) Work {
	w, m := PromptWork(r.Computed, r.Cached), &t.moments[t.place(r.First)]
	w.Sequences, w.Context = m.sequences+1, m.context
	return w
}

// Peaks returns the most sequences that ran, and the most tokens that they held, just after a prompt was taken in.
// At other times some may have been preempted.
func (t *Timeline) Peaks() (sequences, tokens float64) {
	for _, r := range t.requests {
		if next := t.place(r.First) + 1; next < len(t.moments) && !r.Beside {
			sequences, tokens = max(sequences, t.moments[next].sequences), max(tokens, t.moments[next].context)
		}
	}
	return sequences, tokens
}

// placeWork puts each prompt as late as it fits before its first token, and fills the rest of the time with steps.
func (t *Timeline) placeWork(c *Costs) {
	var pending terms
	for i := len(t.moments) - 1; i > 0; i-- {
		m := &t.moments[i]
		plain := Work{Sequences: m.sequences, Context: m.context}
		length, step := m.at-t.moments[i-1].at, max(c.Decode(plain), 1e-3)
		pending.add(m.prompts)
		prefill := max(c.factors.times(pending), 1e-9)
		share := min(1, max(0, length-step)/prefill)
		m.soFar, pending = pending.scaled(share), pending.scaled(1-share)
		m.soFar.add(plain.decodeAmounts().scaled((length - share*prefill) / step))
	}
	for i := 1; i < len(t.moments); i++ {
		t.moments[i].soFar.add(t.moments[i-1].soFar)
	}
}

// between is the work from a stream's first token to its last, with the number of steps that it is known to have had.
func (t *Timeline) between(r Timed) terms {
	work := t.moments[t.place(r.Last)].soFar
	work.add(t.moments[t.place(r.First)].soFar.scaled(-1))
	decoding := work.scaled((r.Steps - 1) / work[perStep])
	copy(work[:perPromptStep], decoding[:])
	return work
}

func (r Timed) decodes() bool { return !r.Beside && r.Steps > 1 && r.Last > r.First }

// Streams counts those whose steps can be timed.
func (t *Timeline) Streams() (count int) {
	for _, r := range t.requests {
		if r.decodes() {
			count++
		}
	}
	return count
}

// Samples returns the work of each stream's mean step, and of each prompt. They have no times.
func (t *Timeline) Samples() (plain, prompts []Sample) {
	for _, r := range t.requests {
		if r.decodes() {
			mean := t.between(r).scaled(1 / (r.Steps - 1))
			plain = append(plain, Sample{Steps: []Work{{Sequences: mean[perSequence], Context: mean[perContextToken]}}})
		}
		if !r.Beside {
			prompts = append(prompts, Sample{Steps: []Work{t.promptWork(r)}})
		}
	}
	return plain, prompts
}

const (
	// A longer run of prompts has probably waited for room, which is no work.
	longestBurst = 16
	// longSteps is how many steps a prompt must take for those beside it to matter little.
	longSteps = 8
	// usualChunk is how many of a burst's tokens are taken to share a step. Budgets are from half to four times that.
	usualChunk = 4096
	// timesError is the share by which a stretch's time is expected to be off, and modelError that by which all may be.
	timesError, modelError = 0.01, 0.03
	// promptsError is the same for its prompts' part, which may be misplaced.
	promptsError = 0.1
)

// equations returns those of the streams, and those of the bursts of prompts.
func (t *Timeline) equations(step float64) (streams, bursts []equation) {
	for _, r := range budget.Paced(t.requests) {
		if r.decodes() {
			work := t.between(r)
			beside := max(0, work[perSequence]/work[perStep]-1)
			streams = append(streams, equation{amounts: work, ms: r.Last - r.First, fixedError: step, errorShare: timesError, alike: beside})
		}
	}
	for rest := t.requests; len(rest) > 0; {
		count, end := 1, rest[0].First
		for ; count < len(rest) && rest[count].Start < end; count++ {
			end = max(end, rest[count].First)
		}
		// Several short prompts take as long as their arrivals do, and not as their work does.
		byWork := count == 1 || (count <= longestBurst && end-rest[0].Start > longSteps*step*float64(count))
		if burst := rest[:count]; byWork && !slices.ContainsFunc(burst, func(r Timed) bool { return r.Beside }) {
			bursts = append(bursts, t.burstEquation(burst, end, step))
		}
		rest = rest[count:]
	}
	return streams, bursts
}

func (t *Timeline) burstEquation(burst []Timed, end, step float64) equation {
	e := equation{amounts: terms{perWaking: 1}, ms: end - burst[0].Start, errorShare: timesError}
	var tokens float64
	for _, r := range burst {
		e.amounts.add(t.promptWork(r).promptAmounts())
		tokens += r.Computed
	}
	beside := t.promptWork(burst[0])
	steps, doubt := max(1, float64(len(burst))/2, tokens/usualChunk), 0.1+tokens/usualChunk+float64(len(burst)-1)/2
	if beside.Sequences > 1 { // it waited for the running step, and perhaps for one that was planned ahead
		e.amounts[perWaiting], doubt = 1, doubt+0.5
	}
	e.amounts.add(beside.decodeAmounts().scaled(steps))
	e.fixedError = 1 + doubt*step
	return e
}

// FitTimes fits one model to some engines' timelines. At least one of their streams must have had several tokens.
func FitTimes(timelines []*Timeline) *Fitted {
	const rounds = 10
	step, rate := firstGuess(timelines)
	// It begins well below the price. From above, prompts would fill whatever time there is, which fits any stream.
	f := &Fitted{Costs: Rates{Step: step, PromptToken: rate / 8}.Costs()}
	// Where the times say nothing, the terms are about as on a GPU whose steps are that long.
	assumed := append(straightness(rate, 0), about(terms{perWaking: 1}, 5, 20),
		about(terms{perStep: 1}, step, step), about(terms{perWaiting: 1}, step, step/2), about(terms{firstPiece: 1}, rate, 2*rate),
		about(terms{perSequence: 1}, step/300, step/100), about(terms{perContextToken: 1}, step/200_000, step/100_000))
	var streams, bursts, all []equation
	for round := range rounds {
		streams, bursts = nil, nil
		for _, t := range timelines {
			t.placeWork(&f.Costs)
			s, b := t.equations(step)
			streams, bursts = append(streams, s...), append(bursts, b...)
		}
		all = slices.Concat(streams, bursts)
		// At first the prompts' part may be anything up to the guess, or the few stretches with long ones would be taken for strays.
		doubt := f.Scaled(0, promptsError)
		if round < rounds/2 {
			doubt = Rates{PromptToken: rate / 2}.Costs()
		}
		for i, e := range all {
			all[i].fixedError = math.Hypot(e.fixedError, doubt.factors.times(e.amounts))
		}
		settle(all, &f.factors, assumed, 0.5)
	}
	if f.DecodeError = MedianOf(streams, f.factors.relativeError); len(bursts) > 0 {
		f.PrefillError = MedianOf(bursts, f.factors.relativeError)
	}
	f.PrefillMisfit = f.promptsMisfit(all)
	f.others = []Costs{f.Scaled(1+modelError, 1+modelError)}
	for _, way := range newSystem(append(all, assumed...), blocks).deviations() {
		way.add(f.factors)
		f.others = append(f.others, Costs{way})
	}
	return f
}

// firstGuess is a step and a token's price from the quickest requests, which waited for little else.
func firstGuess(timelines []*Timeline) (step, rate float64) {
	var steps, rates []float64
	for _, t := range timelines {
		for _, r := range t.requests {
			if r.decodes() {
				steps, rates = append(steps, 1/r.pace()), append(rates, (r.First-r.Start)/max(1, r.Computed))
			}
		}
	}
	quick := func(values []float64) float64 {
		slices.SortFunc(values, cmp.Compare)
		return max(1e-6, values[len(values)/50])
	}
	return quick(steps), quick(rates)
}

// promptsMisfit is the share of the prompts' time in some equations by which the fit misses those, beyond their noise.
func (f *Fitted) promptsMisfit(equations []equation) float64 {
	var missed, all float64
	prompts := f.Scaled(0, 1)
	for _, e := range equations {
		ms := prompts.factors.times(e.amounts)
		missed, all = missed+min(max(0, math.Abs(e.ms-f.factors.times(e.amounts))-2*e.fixedError), ms), all+ms
	}
	return missed / max(all, 1e-6)
}
