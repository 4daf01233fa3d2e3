package plan

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/model"
	"ttftproxy/internal/store"
)

// fromTimes is the source of costs that were fitted without a ledger.
const fromTimes = "token_times"

// timedRequests bounds the requests that such a fit reads, of all servers together.
const timedRequests = 10_000

// fitTimes fits the costs to when the streams got their first and last tokens.
func fitTimes(t *store.Table, servers []*store.Server, rows map[*store.Server]store.Rows) (*Costs, error) {
	c := &Costs{From: fromTimes}
	var timelines []*model.Timeline
	for _, server := range servers {
		if err := checkOneEngine(t, server, rows[server]); err != nil {
			return nil, err
		}
		timeline := newTimeline(t, server, rows[server], max(timedRequests/len(servers), leastStreams))
		timelines, c.Streams = append(timelines, timeline), c.Streams+timeline.Streams()
	}
	if c.Streams < leastStreams {
		return nil, fmt.Errorf("a fit needs %d streams of known size with several tokens each, and there are %d", leastStreams, c.Streams)
	}
	c.Fitted = model.FitTimes(timelines)
	for _, timeline := range timelines {
		plain, prompts := timeline.Samples()
		c.Plain, c.Prompts = append(c.Plain, plain...), append(c.Prompts, prompts...)
		sequences, _ := timeline.Peaks()
		c.limits.sequences = max(c.limits.sequences, int(sequences))
	}
	c.describe(c.Estimate(func(m *model.Costs) float64 {
		return model.MedianOf(c.Plain, func(s model.Sample) float64 { return s.Of(m.Decode) })
	}))
	return c, nil
}

// checkOneEngine fails if it is not known which of a server's requests shared their steps.
func checkOneEngine(t *store.Table, server *store.Server, rows store.Rows) error {
	switch {
	case len(rows) > 0 && t.Kind(rows[0]).Untimed:
		return errors.New("the file has no start times, so it does not say which requests ran together")
	case server.Dialect.Kind == engine.OtherKind:
		return errors.New("the server is of no known kind, and may be many engines")
	case server.Engines > 1:
		return errors.New("there are too few steps in the ledger, without which nothing says which data-parallel engine had a request")
	default:
		return nil
	}
}

// newTimeline takes at most so many of a server's requests, the latest.
func newTimeline(t *store.Table, server *store.Server, rows store.Rows, most int) *model.Timeline {
	from, unknownUntil := max(0, len(rows)-most), math.Inf(-1)
	for _, r := range rows[:from].Each() {
		unknownUntil = max(unknownUntil, r.End())
	}
	var requests []model.Timed
	perStep := tokensPerStep([]*store.Server{server})
	for _, r := range slices.DeleteFunc(slices.Clone(rows[from:]), func(r *store.Row) bool { return !reachedEngine(r) || !possible(r) }) {
		timed := model.Timed{
			Start: r.Headers(), First: r.Chunk(), Last: r.End(), Computed: max(1, float64(t.Uncached(r))), Cached: float64(t.Hits(r)),
			Steps: max(1, r.Output.Or(1)/perStep), Beside: !r.TTFT.Known() || !r.OK || r.Start < unknownUntil,
		}
		if !r.TTFT.Known() {
			timed.First = r.Start
		} else if r.TPOT.Known() {
			timed.Last = timed.First + float64(r.TPOT)*tokenGaps(r)
		}
		timed.Last = max(timed.First, timed.Last)
		requests = append(requests, timed)
	}
	return model.NewTimeline(requests)
}
