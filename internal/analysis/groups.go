package analysis

import (
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Group is the requests with one value of a label. The value is empty for those that have none.
type Group struct {
	Value string `json:"value"`
	Summary
	Goodput *Goodput `json:"goodput,omitempty"`
}

func (d *data) groups(targets Targets, seconds float64) map[string][]Group {
	all := map[string][]Group{}
	for _, name := range d.Grouped() {
		groups := d.Groups(name)
		for _, value := range slices.Sorted(maps.Keys(groups)) {
			all[name] = append(all[name], Group{value, Summarize(groups[value]), d.goodput(groups[value].Rows, targets, seconds)})
		}
		slices.SortStableFunc(all[name], func(a, b Group) int { return cmp.Compare(b.Requests, a.Requests) })
	}
	return all
}

// Causes split the TTFT of some streams by why they waited. They add up to it.
type Causes struct {
	Requests int                `json:"requests"`
	TTFT     float64            `json:"ttft_ms"`
	Means    map[string]float64 `json:"causes_ms"`
}

// NoLedger stands among the causes for the TTFT of the streams whose steps the ledger has not seen, or not yet.
const NoLedger = "no_ledger"

// causes covers the streams whose TTFT is at least that long. It is nil if the ledger saw none.
func causes(rows store.Rows, atLeast float64) *Causes {
	var ttft stats.Average
	sums, explained := make([]float64, len(timing.CauseNames())), 0
	for i, r := range rows {
		polite.Each(i)
		if float64(r.TTFT) >= atLeast {
			ttft.Add(r.TTFT)
		}
		if r.Explained() && float64(r.TTFT) >= atLeast {
			explained++
			for i, ms := range r.Causes.Values() {
				sums[i] += ms.Or(0)
			}
		}
	}
	return newCauses(sums, ttft, explained)
}

func newCauses(sums []float64, ttft stats.Average, explained int) *Causes {
	if explained == 0 {
		return nil
	}
	c := &Causes{Requests: int(ttft.Weight), TTFT: stats.Round(ttft.Mean()), Means: map[string]float64{}}
	for i, name := range timing.CauseNames() {
		c.Means[name] = stats.Round(sums[i] / ttft.Weight)
	}
	if explained < c.Requests {
		c.Means[NoLedger] = stats.Round(max(0, ttft.Sum-stats.Sum(sums)) / ttft.Weight)
	}
	return c
}

// Explained counts the streams of whose TTFT the ledger left no more than a tenth, or 10 ms, unexplained.
// The loading of an adapter is an explanation.
type Explained struct {
	Requests int     `json:"requests"`
	Streams  int     `json:"streams"` // that have a TTFT
	Share    float64 `json:"share"`
}

func (g *diagnosis) explained() *Explained {
	var e Explained
	for i, r := range g.Rows {
		polite.Each(i)
		if r.TTFT.Known() {
			e.Streams++
		}
		loading := stats.Value(g.norms[g.Server(r)].adapterLoads.between(r.Headers(), r.Chunk()))
		if r.Explained() && r.Causes.Unexplained-loading <= max(10, r.TTFT/10) {
			e.Requests++
		}
	}
	if e.Streams == 0 {
		return nil
	}
	e.Share = stats.Round(float64(e.Requests) / float64(e.Streams))
	return &e
}
