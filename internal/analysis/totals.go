package analysis

import (
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// useTotals corrects the report of a table that has only the slow requests of some of its time. Each figure
// is taken from the totals of all, or left out. judged is the sum of the TTFTs that the findings are of.
func (r *Report) useTotals(all *store.Trend, judged float64) {
	total := summaryOfTally(&all.Total)
	latency := func(s *stats.Summary) *Latency {
		if s == nil {
			return nil
		}
		return &Latency{Summary: *s}
	}
	r.Requests, r.Outcomes, r.TTFT, r.TPOT = total.Requests, all.Outcomes, latency(total.TTFT), latency(total.TPOT)
	r.Throughput, r.ITL, r.E2E, r.Goodput, r.Waterfall, r.Explained = Throughput{}, nil, nil, nil, nil, nil
	r.Causes, r.SlowestCauses, r.Groups = causesOfTally(&all.Total), nil, map[string][]Group{}
	for name, groups := range all.Groups {
		for _, value := range slices.Sorted(maps.Keys(groups)) {
			r.Groups[name] = append(r.Groups[name], Group{Value: value, Summary: summaryOfTally(groups[value])})
		}
		slices.SortStableFunc(r.Groups[name], func(a, b Group) int { return cmp.Compare(b.Requests, a.Requests) })
	}
	for i := range r.Findings {
		f := &r.Findings[i]
		f.TTFTShare = stats.Round(f.TTFTShare * judged / max(judged, all.Total.TTFT.Sum(), 1))
	}
}

func summaryOfTally(t *store.Tally) Summary {
	s := Summary{Requests: t.Ended, TTFT: t.TTFT.Summary(), TPOT: t.TPOT.Summary().Marked(t.InChunks)}
	if c := causesOfTally(t); c != nil {
		s.Causes, s.Suffered = c.Means, stats.Figure(t.Causes[1])
	}
	if t.Caused > 0 || s.Causes != nil {
		s.Caused = stats.Figure(t.Caused)
	}
	return s
}

func causesOfTally(t *store.Tally) *Causes {
	if t.Explained == 0 {
		return nil
	}
	return newCauses(t.Causes[:], stats.Average{Sum: t.TTFT.Sum(), Weight: float64(t.TTFT.Count())}, t.Explained)
}

// ended is the number of the selected requests that have, held or not.
func (g *diagnosis) ended() int {
	if g.Totals != nil {
		return g.Totals.Total.Ended
	}
	return len(g.Rows)
}

// countFailuresOfAll counts those that are no longer held too. Whether a client left for want of a token
// only its record says.
func (g *diagnosis) countFailuresOfAll() {
	for outcome, n := range g.Totals.Outcomes {
		if outcome.Failed() && n > g.failed[outcome] {
			g.causes[failures].requests += n - g.failed[outcome]
			g.failed[outcome] = n
		}
	}
}
