package ledger

import "slices"

const keptMisses = 128

// assumedMisses stand in until there are real ones, and count for less with each.
var assumedMisses = []float64{0.8, 0.9, 0.95, 1, 1, 1, 1.05, 1.15, 1.3, 1.5}

// misses are the latest TTFTs, each over its guess. They hold all that a guess leaves out, such as
// prompts that come later and share a step with it.
type misses struct {
	ratios []float64 // a ring
	next   int
}

func (m *misses) add(ratio float64) {
	if len(m.ratios) < keptMisses {
		m.ratios = append(m.ratios, ratio)
	} else {
		m.ratios[m.next], m.next = ratio, (m.next+1)%keptMisses
	}
}

func (m *misses) quantiles() (p50, p90 float64) {
	sorted := slices.Concat(m.ratios, assumedMisses)
	slices.Sort(sorted)
	return sorted[len(sorted)/2], sorted[len(sorted)*9/10]
}
