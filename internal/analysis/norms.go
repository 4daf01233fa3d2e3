package analysis

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"sync"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	assumedStep = 25 // milliseconds, where nothing shows one
	// slowerThanUsual is the factor on the usual plain step from which an engine is underperforming.
	slowerThanUsual = 1.5
)

// norms is what all the traffic shows of one server: what is usual on it, and when it was not itself.
type norms struct {
	*store.Server
	rows        store.Rows // its requests that have ended, of the time from which none is missing
	step        float64    // without prompt work
	typicalTTFT float64    // the median, or NaN
	usualTTFT   float64    // the lower quartile, which an incident does not move

	coldStarts   timeline
	adapterLoads timeline
	loaders      []loader
	holes        timeline // time that no work accounts for, other than those
	holeLengths  stats.Average
	slowSteps    timeline // time by which plain steps were longer than usual
	usualStep    stats.Average
	slowStep     stats.Average

	guess guesswork
	costs func() model.Costs // of its prompts alone
}

// loader is the first request to an adapter, and the time that loading it took.
type loader struct {
	row *store.Row
	store.Hole
}

func (d *data) findNorms() map[*store.Server]*norms {
	rows := d.ByServer(d.All)
	all := map[*store.Server]*norms{}
	for _, server := range d.Servers {
		n := &norms{Server: server, rows: d.Unbroken(rows[server]), step: usualStep(server, rows[server])}
		n.typicalTTFT, n.usualTTFT = n.rows.Quantile(0.5, store.TTFT), n.rows.Quantile(0.25, store.TTFT)
		n.findColdStarts(rows[server])
		n.sortHoles(d, rows[server])
		n.findSlowSteps()
		n.guess = newGuesswork(d, n, rows[server])
		n.costs = sync.OnceValue(func() model.Costs { return d.promptCosts(n) })
		all[server] = n
	}
	return all
}

// promptCosts fits the ledger's times of an even sample of a server's prompts. Where no request streams, it shares the
// engine's own time for prefill among the tokens that were computed.
func (d *data) promptCosts(n *norms) model.Costs {
	const most, noise = 256, 2
	timed := func(r *store.Row) bool { return r.Explained() && d.Uncached(r) > 0 }
	var samples []model.Sample
	for stretch := range slices.Chunk(n.rows, 1+len(n.rows)/most) {
		if i := slices.IndexFunc(stretch, timed); i >= 0 {
			work := model.PromptWork(float64(d.Uncached(stretch[i])), float64(d.Hits(stretch[i])))
			samples = append(samples, model.Sample{Steps: []model.Work{work}, Ms: []float64{float64(stretch[i].Causes.Own)}})
		}
	}
	if len(samples) > 0 {
		return model.FitPrompts(samples, noise)
	}
	prefill := n.Intervals.Average(func(in *store.Interval) stats.Average { return in.Prefill.Average() }).Mean()
	return model.Rates{PromptToken: max(0, stats.Value((prefill-n.step)/n.rows.Average(d.Uncached).Mean()).Or(0))}.Costs()
}

// usualStep asks the ledger first. Without one, a gap between deltas may be several steps, and vLLM's
// own mean includes prompt work, so the shorter is nearer.
func usualStep(server *store.Server, rows store.Rows) float64 {
	var plain stats.Times
	for _, p := range server.Pages {
		plain.Add(p.Plain)
	}
	if median := plain.Quantile(0.5); !math.IsNaN(median) {
		return median
	}
	edge := stats.Value(rows.Quantile(0.5, func(r *store.Row) stats.Value { return r.ITLMedian }))
	own := stats.Value(server.Intervals.Average(func(in *store.Interval) stats.Average { return in.ITL.Average() }).Mean())
	if !edge.Known() || own < edge {
		return own.Or(assumedStep)
	}
	return float64(edge)
}

// findColdStarts finds, for each start of vLLM whose very first request is in the records, the time
// from that request's start to its first chunk.
func (n *norms) findColdStarts(rows store.Rows) {
	seen := map[float64]bool{}
	for i, in := range n.Intervals {
		if seen[in.Started] && (in.Started > 0 || !in.Restarted) {
			continue
		}
		seen[in.Started] = true
		since := in.Started
		if since == 0 && i > 0 {
			since = n.Intervals[i-1].End
		}
		first, served := firstServed(rows, since, in.End)
		if first != nil && first.TTFT.Known() && in.Served <= stats.Value(served) {
			n.coldStarts.add(first.Start, first.Chunk(), 1)
		}
	}
}

// firstServed returns the first request that was served since a time, and how many had been by a later one.
func firstServed(rows store.Rows, since, until float64) (first *store.Row, served int) {
	for _, r := range rows[sort.Search(len(rows), func(i int) bool { return rows[i].Start >= since }):] {
		if first != nil && r.Start > until {
			break
		}
		if r.OK || r.TTFT.Known() {
			first = cmp.Or(first, r)
			if r.Start <= until {
				served++
			}
		}
	}
	return first, served
}

// sortHoles names the steps that took longer than their work. One just before the first token of a
// model name that vLLM has not served since it started, and does not list, was an adapter being loaded.
func (n *norms) sortHoles(d *data, rows store.Rows) {
	if len(n.Holes) == 0 {
		return
	}
	firsts := n.firstOfEachAdapter(d, rows)
	for _, hole := range n.Holes {
		share := hole.Unexplained / (hole.To - hole.From)
		i := slices.IndexFunc(firsts, func(r *store.Row) bool { return n.startsIn(r, hole) })
		switch {
		case i >= 0:
			n.adapterLoads.add(hole.From, hole.To, share)
			n.loaders = append(n.loaders, loader{firsts[i], hole})
		case n.coldStarts.between(hole.From, hole.To) == 0:
			n.holes.add(hole.From, hole.To, share/float64(n.Engines))
			n.holeLengths.Add(stats.Value(hole.Unexplained))
		}
	}
}

// startsIn reports whether a step may be the first that the engine made for a request.
func (n *norms) startsIn(r *store.Row, step store.Hole) bool {
	if r.TTFT.Known() {
		return r.Headers() < step.To && step.To < r.Chunk()+n.step && r.Chunk() < step.To+r.Causes.Own.Or(0)+2*n.step
	}
	return r.Start < step.To && step.From < r.Start+4*n.step && step.To < r.End()
}

func (n *norms) firstOfEachAdapter(d *data, rows store.Rows) (firsts store.Rows) {
	type use struct {
		model   string
		started float64
	}
	used := map[use]bool{}
	for _, r := range rows {
		u := use{model: d.Kind(r).Model}
		if in := n.IntervalAt(r.End()); in != nil {
			u.started = in.Started
		}
		if u.model != "" && !used[u] && !n.Models[u.model] && len(n.Models) > 0 {
			used[u], firsts = true, append(firsts, r)
		}
	}
	return firsts
}

// findSlowSteps finds the pages whose plain steps were much longer than the engine has shown that it
// needs for as many sequences, or more.
func (n *norms) findSlowSteps() {
	class := func(p store.Page) int { return int(2 * math.Log2(max(1, p.Sequences.Or(1)))) }
	var byClass [64]stats.Times
	for _, p := range n.Pages {
		if p.Plain.Known() && class(p) < len(byClass) {
			byClass[class(p)].Add(p.Plain)
		}
	}
	var usual [len(byClass)]float64
	least := math.Inf(1)
	for c, lengths := range slices.Backward(byClass[:]) {
		if lengths.Average().Weight >= 3 {
			least = min(least, lengths.Quantile(0.25))
		}
		usual[c] = least
	}
	for _, p := range n.Pages {
		if c := class(p); c < len(usual) && float64(p.Plain) > slowerThanUsual*usual[c] {
			n.slowSteps.add(p.From, p.To, (1-usual[c]/float64(p.Plain))/float64(n.Engines))
			n.slowStep.Add(p.Plain)
			n.usualStep.Add(stats.Value(usual[c]))
		}
	}
}

func (n *norms) shortOfKV(at float64) bool {
	in := n.IntervalAt(at)
	return in != nil && (in.Preemptions > 0 || in.KVUsage >= fullKV)
}

// promptsFilled reports whether prompts took most of some page between two times. The queue is then
// for the steps' budget of tokens, and not for room.
func (n *norms) promptsFilled(from, to float64) bool {
	i := sort.Search(len(n.Pages), func(i int) bool { return n.Pages[i].From > to })
	for _, p := range slices.Backward(n.Pages[:i]) {
		if p.To < from {
			break
		}
		if float64(p.Prompts) > (p.To-p.From)/3 {
			return true
		}
	}
	return false
}
