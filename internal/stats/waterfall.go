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

// Means gives each phase's mean over all the requests, so that the means add up to their TTFT. A request that lacks
// a phase has that time in another.
func (w *Waterfall) Means() map[string]float64 {
	means := map[string]float64{}
	for p, ms := range w.phases {
		if ms.Weight > 0 {
			means[phase.Phase(p).String()] = Round(ms.Sum / w.count)
		}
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
