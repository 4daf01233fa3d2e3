package stats

import (
	"math"

	"ttftproxy/timing"
)

// Waterfall adds up the phases of many requests.
type Waterfall struct {
	sums   [10]float64
	counts [10]int
	count  int
}

// Add takes the phases of one request that has a TTFT.
func (w *Waterfall) Add(p *timing.Phases) {
	if p == nil {
		return
	}
	var phases [10]float64
	for i, ms := range p.Values() {
		phases[i] = math.NaN()
		if ms != nil {
			phases[i] = *ms
		}
	}
	w.AddValues(phases)
}

// AddValues takes one request's phases in the order of timing.PhaseNames, with NaN for those it lacks.
func (w *Waterfall) AddValues(phases [10]float64) {
	w.count++
	for i, ms := range phases {
		if !math.IsNaN(ms) {
			w.sums[i] += ms
			w.counts[i]++
		}
	}
}

// Means gives each phase's mean over the requests that have it. A request that lacks a phase has that
// time in engine, or in other. So that the means add up to the mean TTFT, that phase is what the rest leave.
func (w *Waterfall) Means() map[string]float64 {
	means := map[string]float64{}
	var countedTwice float64
	for i, name := range timing.PhaseNames() {
		if w.counts[i] > 0 {
			means[name] = w.sums[i] / float64(w.counts[i])
			countedTwice += means[name] - w.sums[i]/float64(w.count)
		}
	}
	for _, name := range []string{"engine", "other"} {
		if mean, ok := means[name]; ok {
			taken := min(mean, countedTwice)
			means[name], countedTwice = mean-taken, countedTwice-taken
		}
	}
	for name, mean := range means {
		means[name] = Round(mean)
	}
	return means
}

// Coverage gives the share of the requests that have each phase, from 0 to 1.
func (w *Waterfall) Coverage() map[string]float64 {
	shares := map[string]float64{}
	for i, name := range timing.PhaseNames() {
		if w.counts[i] > 0 {
			shares[name] = Round(float64(w.counts[i]) / float64(w.count))
		}
	}
	return shares
}
