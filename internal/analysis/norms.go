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
	// longestLookBack bounds the search for the requests that were open at an instant, in milliseconds.
	longestLookBack = 600_000
)

// norms is what all the traffic shows of one server: what is usual on it, and when it was not itself.
type norms struct {
	*store.Server
	rows        store.Rows // its requests that have ended, of the time from which none is missing
	step        float64    // without prompt work
	typicalTTFT float64    // the median, or NaN
	usualTTFT   float64    // which an incident does not move
	longest     float64    // of its requests

	coldStarts   timeline
	adapterLoads timeline
	loaders      []loader

	// Each has some of the time by which steps were longer than their work: while the API server was blocked, for heavy
	// requests, in a slow engine, and for no known reason.
	blocked, heavySteps, slowSteps, oddSteps timeline
	stopped                                  timeline // the part of all those, and of adapters' loads, that the ledger has as unexplained
	blocker, heavy                           *suspect
	blocks, oddSpells, usualStep, slowStep   stats.Average

	usualPromptShare float64 // of the time
	usualContext     float64 // of a sequence, in tokens
	usualGap         float64 // between tokens, by the engine's own figures

	detours       map[int]*detour // by window
	frontendIsOwn bool
	heldBy        map[holdUp]cause

	guess guesswork
	costs func() model.Costs // of its prompts alone
}

// loader is the first request to an adapter, and the time that loading it took.
type loader struct {
	row *store.Row
	store.Hole
}

func (d *data) findNorms() map[*store.Server]*norms {
	rows := d.ByServer(d.Worked)
	all := map[*store.Server]*norms{}
	for _, server := range d.Servers {
		n := &norms{Server: server, rows: d.Unbroken(rows[server]), step: usualStep(server, rows[server])}
		n.typicalTTFT, n.usualTTFT = n.rows.Quantile(0.5, store.TTFT), n.usual(store.TTFT)
		for _, r := range n.rows {
			n.longest = min(max(n.longest, r.Duration.Or(0)), longestLookBack)
		}
		n.costs = sync.OnceValue(func() model.Costs { return d.promptCosts(n) })
		n.guess = newGuesswork(d, n, rows[server])
		d.findColdStarts(n, rows[server])
		d.judgeSpells(n, n.otherHoles(d, rows[server]))
		n.findDetours()
		n.checkFrontend()
		d.judgeHoldUps(n)
		all[server] = n
	}
	return all
}

// usual is a figure's lower quartile, or its median in the best run of streams if that is lower. So a slowness that lasts
// does not become the norm.
func (n *norms) usual(of func(*store.Row) stats.Value) float64 {
	const run = 30
	usual := n.rows.Quantile(0.25, of)
	var latest []float64
	for _, r := range n.rows.Each() {
		if v := of(r); v.Known() {
			latest = append(latest, float64(v))
		}
		if len(latest) == run {
			slices.Sort(latest)
			usual, latest = min(usual, latest[run/2]), latest[:0]
		}
	}
	return usual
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
	own := stats.Value(server.Intervals.ITL().Mean())
	if !edge.Known() || own < edge {
		return own.Or(assumedStep)
	}
	return float64(edge)
}

// findColdStarts finds, for each start of vLLM whose very first request is in the records, the time
// that this took beyond its work.
func (d *data) findColdStarts(n *norms, rows store.Rows) {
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
		if first != nil && first.TTFT.Known() && first.Asks&heldFor == 0 && in.Served <= stats.Value(served) {
			n.coldStarts.add(first.Start, first.Chunk()-d.warmTTFT(first, n), 1)
		}
	}
}

// warmTTFT is the most that a request's first chunk should take, with the prompts of all that began before it came.
func (d *data) warmTTFT(first *store.Row, n *norms) float64 {
	const margin = 1.3
	ms := min(n.typicalTTFT, 2*n.step+usualFrontend)
	for _, r := range n.rows.StartedBetween(first.Start-1, first.Chunk()).Each() {
		if r == first || (r.Chunk() < first.Chunk()+n.step && r.Start < first.Start+n.step) {
			ms += margin * d.price(r, n, d.Uncached(r).Or(0))
		}
	}
	return ms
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

// otherHoles returns the steps that took longer than their work, but for a cold start's. Nor does it return one just before the
// first token of a model name that vLLM has not served since it started, and does not list: that was an adapter being loaded.
func (n *norms) otherHoles(d *data, rows store.Rows) (holes []slowStretch) {
	if len(n.Holes) == 0 {
		return nil
	}
	firsts := n.firstOfEachAdapter(d, rows)
	for _, hole := range n.Holes {
		share := hole.Unexplained / (hole.To - hole.From)
		i := slices.IndexFunc(firsts, func(r *store.Row) bool { return n.startsIn(r, hole) })
		switch {
		case i >= 0:
			n.adapterLoads.add(hole.From, hole.To, share)
			n.stopped.add(hole.From, hole.To, share)
			n.loaders = append(n.loaders, loader{firsts[i], hole})
		case n.coldStarts.between(hole.From, hole.To) == 0 && n.hadStream(hole.From):
			holes = append(holes, slowStretch{span{hole.From, hole.To}, hole.Unexplained, stats.Unknown, n.PlainAt(hole.From).Or(n.step)})
		}
	}
	return holes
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

// began is when a request had its first token. For one that did not stream, that is estimated from its output.
func (n *norms) began(r *store.Row) float64 {
	if r.TTFT.Known() || !r.Output.Known() {
		return r.Chunk()
	}
	return max(r.Start, r.End()-float64(r.Output)*n.PlainAt(r.End()).Or(n.step))
}

// waitedShortOfKV reports whether the KV cache was full at either end of a stream's wait.
func (n *norms) waitedShortOfKV(r *store.Row) bool {
	return n.shortOfKV(r.Headers()) || n.shortOfKV(r.Chunk())
}

func (n *norms) shortOfKV(at float64) bool {
	in := n.IntervalAt(at)
	return in != nil && (in.Preemptions > 0 || in.KVUsage >= fullKV)
}

// promptTime is about how much of the time between two instants went to prompts.
func (n *norms) promptTime(from, to float64) (ms float64) {
	i := sort.Search(len(n.Pages), func(i int) bool { return n.Pages[i].From > to })
	for _, p := range slices.Backward(n.Pages[:i]) {
		if p.To < from {
			break
		}
		ms += float64(p.Prompts) * (min(to, p.To) - max(from, p.From)) / max(1, p.To-p.From)
	}
	return ms / float64(max(1, n.Engines))
}
