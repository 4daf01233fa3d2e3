package stats

import (
	"ttftproxy/internal/phase"
	"ttftproxy/timing"
)

// Phases are one request's, by their place in the list.
type Phases [phase.Count]Value

// PhasesOf converts a record's phases, which may be nil.
func PhasesOf(p *timing.Phases) (phases Phases) {
	if p == nil {
		p = new(timing.Phases)
	}
	for i, ms := range p.Values() {
		phases[i] = ValueOf(ms)
	}
	return phases
}

// Waterfall adds up the phases of many requests.
type Waterfall struct {
	phases [phase.Count]Average
	count  float64
}

// Add takes the phases of one request that has a TTFT.
func (w *Waterfall) Add(phases Phases) {
	w.count++
	for i, ms := range phases {
		w.phases[i].Add(ms)
	}
}

// Means gives each phase's mean over the requests that have it. A request that lacks a phase has that
// time in engine, or in other, or without that in queue. So that the means add up to the mean TTFT, that phase is what the rest leave.
func (w *Waterfall) Means() map[string]float64 {
	var countedTwice float64
	for _, p := range w.phases {
		if p.Weight > 0 {
			countedTwice += p.Mean() - p.Sum/w.count
		}
	}
	means := map[string]float64{}
	for p := range phase.Count {
		if w.phases[p].Weight == 0 {
			continue
		}
		mean := w.phases[p].Mean()
		if p == phase.Engine || p == phase.Other || (p == phase.Queue && w.phases[phase.Other].Weight == 0) {
			taken := min(mean, countedTwice)
			mean, countedTwice = mean-taken, countedTwice-taken
		}
		means[p.String()] = Round(mean)
	}
	return means
}

// Coverage gives the share of the requests that have each phase, from 0 to 1.
func (w *Waterfall) Coverage() map[string]float64 {
	shares := map[string]float64{}
	for p := range phase.Count {
		if known := w.phases[p].Weight; known > 0 {
			shares[p.String()] = Round(known / w.count)
		}
	}
	return shares
}
