package plan

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/sim"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// These bound the time that one record can make a simulation take. No model has such lengths.
const longestPrompt, longestOutput = 1 << 24, 1 << 19

// workload is recorded traffic as the simulator takes it.
type workload struct {
	table   *store.Table
	entries []entry // in order of their starts
	skipped int     // requests whose size is unknown, or cannot be
}

// entry is one request. Its times are milliseconds.
type entry struct {
	row           *store.Row
	request       sim.Request
	start         float64 // since the first request's
	before, after float64 // outside the engine: on the way in, and on the way out
	selected      bool
}

// newWorkload takes rows of one server. step is the length of a plain one.
func newWorkload(t *store.Table, rows store.Rows, step float64) *workload {
	w := &workload{table: t}
	if len(rows) == 0 {
		return w
	}
	wayIn := func(r *store.Row) stats.Value { return stats.Value(r.Headers() - r.Start).If(r.TTFT) }
	wayOut := func(r *store.Row) stats.Value { return (r.Causes.Outside - wayIn(r)).If(r.Causes.Own) }
	usualIn, usualOut := stats.Value(rows.Quantile(0.5, wayIn)).Or(0), stats.Value(rows.Quantile(0.5, wayOut)).Or(0)
	perStep := tokensPerStep(t.Server(rows[0]))
	for i, r := range rows {
		polite.Each(i)
		if !r.OK && !r.Aborted && !r.HadChunk {
			continue // it was turned down, or never reached the engine
		}
		if !(r.Size() >= 0 && r.Size() <= longestPrompt) || r.Output > longestOutput {
			w.skipped++
			continue
		}
		e := entry{
			row: r, start: r.Start - rows[0].Start, before: wayIn(r).Or(usualIn), after: max(0, wayOut(r).Or(usualOut)),
			selected: t.Source(r).Matches(t.Query.Where),
			request: sim.Request{
				Prompt: int(r.Size()), Cached: int(r.Size() - t.Uncached(r)), Steps: int(math.Round(r.Output.Or(1) / perStep)),
				Hidden: int(math.Round(r.Phase(phase.Withheld) / max(step, r.TPOT.Or(0)))),
			},
		}
		if r.CountedInChunks {
			e.request.Steps = int(r.Output.Or(1)*chunkSteps(r, step)) + e.request.Hidden
		}
		e.request.Steps = max(e.request.Steps, e.request.Hidden+1)
		if r.Aborted && !r.TTFT.Known() {
			e.request.Patience, e.request.Steps = max(1, r.Duration.Or(0)-e.before), 1+int(r.Duration.Or(0)/step)
		}
		e.request.Steps = min(e.request.Steps, longestOutput)
		w.entries = append(w.entries, e)
	}
	return w
}

// repeated returns the workload that many times in a row.
func (w *workload) repeated(times int) *workload {
	count := float64(len(w.entries))
	long, period := &workload{table: w.table}, w.length()*count/max(1, count-1)
	for round := range times {
		for _, e := range w.entries {
			e.start += float64(round) * period
			long.entries = append(long.entries, e)
		}
	}
	return long
}

// length is the time from the first start to the last.
func (w *workload) length() float64 { return max(1, w.entries[len(w.entries)-1].start) }

// tokensPerStep is over 1 with speculative decoding. vLLM times each of a sequence's steps once.
func tokensPerStep(server *store.Server) float64 {
	ratio := server.Between(math.Inf(-1), math.Inf(1)).Average(func(in *store.Interval) stats.Average {
		return stats.Average{Sum: in.OutputTokens.Or(0), Weight: in.ITL.Weight + in.TTFT.Weight}
	}).Mean()
	if ratio > 1.1 && ratio < 20 {
		return ratio
	}
	return 1
}

// chunkSteps is how many steps each of a stream's chunks took: over 1 with --stream-interval.
func chunkSteps(r *store.Row, step float64) float64 {
	if steps := math.Round(float64(r.ITLMedian) / step); steps >= 2 && r.ITLMean < 1.5*r.ITLMedian && r.Causes.Others < r.ITLMedian {
		return steps
	}
	return 1
}

// latency is one request's.
type latency struct{ ttft, tpot, e2e stats.Value }

func (w *workload) recorded() []latency {
	latencies := make([]latency, len(w.entries))
	for i, e := range w.entries {
		latencies[i] = latency{e.row.TTFT, e.row.TPOT, store.EndToEnd(e.row)}
	}
	return latencies
}

// simulate sends the requests load times as fast. Each gets the figures that its record has.
func (w *workload) simulate(server sim.Server, load float64) []latency {
	arrival := func(i int) float64 { return w.entries[i].start/load + w.entries[i].before }
	order := make([]int, len(w.entries))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(arrival(a), arrival(b)) })
	requests := make([]sim.Request, len(order))
	for place, i := range order {
		requests[place] = w.entries[i].request
		requests[place].Arrival = arrival(i)
	}
	latencies := w.recorded()
	for place, o := range server.Run(requests) {
		e, l := &w.entries[order[place]], &latencies[order[place]]
		start := e.start/load - e.after
		*l = latency{stats.Value(o.First - start).If(l.ttft), stats.Value((o.Last - o.First) / e.gaps()).If(l.tpot), stats.Value(o.Last - start).If(l.e2e)}
	}
	return latencies
}

// gaps is what the record's TPOT divided the time from the first token to the last by.
func (e *entry) gaps() float64 {
	r := e.row
	return max(1, float64(r.ITLMean*r.ITLCount/r.TPOT))
}
