package stats

import "ttftproxy/timing"

// Waterfall adds up the phases of many requests.
type Waterfall struct {
	sums  [10]float64
	known [10]bool
	count int
}

// Add takes the phases of one request that has a TTFT.
func (w *Waterfall) Add(p *timing.Phases) {
	if p == nil {
		return
	}
	w.count++
	for i, ms := range p.Values() {
		if ms != nil {
			w.sums[i], w.known[i] = w.sums[i]+*ms, true
		}
	}
}

// Means divides each phase's sum by all requests, so that the means add up to the mean TTFT.
// A request that lacks a phase has that time in another one.
func (w *Waterfall) Means() map[string]float64 {
	means := map[string]float64{}
	for i, name := range timing.PhaseNames() {
		if w.known[i] {
			means[name] = Round(w.sums[i] / float64(w.count))
		}
	}
	return means
}
