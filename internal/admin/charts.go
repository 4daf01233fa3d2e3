package admin

import (
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

type charts struct {
	Length float64 `json:"slot_ms"`
	Slots  []slot  `json:"slots"`
}

// slot is the requests that started in it.
type slot struct {
	Time time.Time `json:"time"`
	// Watched is how much of it the requests are known for.
	Watched float64        `json:"watched_ms"`
	Ended   int            `json:"ended"`
	Running int            `json:"running"`
	Failed  int            `json:"failed"`
	TTFT    *stats.Summary `json:"ttft_ms,omitempty"`
	TPOT    *stats.Summary `json:"tpot_ms,omitempty"`
	ITL     *stats.Summary `json:"itl_ms,omitempty"`
	Engine  engineMeans    `json:"engine"`
}

type engineMeans struct {
	TTFT    *float64 `json:"ttft_ms,omitempty"`
	ITL     *float64 `json:"itl_ms,omitempty"`
	Running *float64 `json:"running,omitempty"`
	Waiting *float64 `json:"waiting,omitempty"`
	KVUsage *float64 `json:"kv_usage,omitempty"`
}

func chartsOf(s *store.Selection, from, to time.Time) charts {
	slots, length := s.Slots(from, to)
	c := charts{Length: float64(length.Milliseconds())}
	mean := func(a stats.Average) *float64 { return stats.Figure(a.Mean()) }
	for i := range slots {
		figures, engine := analysis.Summarize(&slots[i].Tally), &slots[i].Engine
		c.Slots = append(c.Slots, slot{
			Time: slots[i].Start, Ended: figures.Requests, Running: figures.Running, Failed: slots[i].Failed(),
			TTFT: figures.TTFT, TPOT: figures.TPOT, ITL: new(stats.Times{Rough: engine.EdgeITL}).Summary(),
			Engine: engineMeans{mean(engine.TTFT), mean(engine.ITL), mean(engine.Running), mean(engine.Waiting), mean(engine.KVUsage)},
		})
	}
	return c
}

// markWatched leaves out of each slot the time outside the window, and that of which the requests are not known. Counts
// would there look like a lull.
func (p *Routes) markWatched(o *overview, q question) error {
	slots, length := o.Charts.Slots, o.Charts.Length
	from, to := store.Millis(q.from), min(store.Millis(q.to), store.Millis(p.reader.present())-p.lag(o.Report))
	gapFrom, gapTo, err := p.unwatched(slots, q)
	overlap := func(s slot, from, to float64) float64 {
		return max(0, min(store.Millis(s.Time)+length, to)-max(store.Millis(s.Time), from))
	}
	for i, s := range slots {
		slots[i].Watched = stats.Round(overlap(s, from, to) - overlap(s, max(from, gapFrom), min(to, gapTo)))
	}
	return err
}

// lag is how many milliseconds a live source is behind. A store has a request only once it has ended, and been sent.
func (p *Routes) lag(r *analysis.Report) float64 {
	const polling, batching = 2000, 10_000
	switch {
	case p.proxy != nil || !p.reader.live():
		return 0
	case p.reader.Followed != nil:
		return polling
	case r.E2E != nil:
		return batching + r.E2E.P90
	default:
		return batching
	}
}

// unwatched is the time from the last request before a proxy's start, or else all the time before a source's first request.
func (p *Routes) unwatched(slots []slot, q question) (from, to float64, _ error) {
	var began time.Time
	if first := slices.IndexFunc(slots, func(s slot) bool { return s.Ended+s.Running > 0 }); p.proxy != nil {
		began = p.proxy.Started
	} else if first > 0 && p.reader.live() {
		began = slots[first].Time
	}
	if !began.After(q.from) {
		return 0, 0, nil
	}
	last, _, err := p.reader.Source.List(q.ctx, store.Query{Until: began}, store.Listing{Sort: "time", Limit: 1})
	switch {
	case len(last) == 0:
		return 0, store.Millis(began), unanswered(err)
	case p.proxy != nil:
		return store.Millis(last[0].Time), store.Millis(began), nil
	default:
		return 0, 0, nil
	}
}
