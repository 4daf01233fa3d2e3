package analysis

import (
	"cmp"
	"sort"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// longStep is the shortest prefill, in milliseconds, that guesswork takes to have held others up.
const longStep = 200

// guesswork stands in for the ledger, in records from before there was one and where it saw no
// steps. It has only the phases and vLLM's totals to go by.
type guesswork struct {
	senders            store.Senders
	perTokenOf         map[string]float64 // by sender
	perToken           float64            // prefill for each uncached token, or NaN
	least              float64            // that even short prompts take beyond a step
	queueShare         float64            // of the time before a request's own step, where no span says
	sawHits            bool               // some long prompt that was sent before took too little time to have been computed
	longSteps, prompts timeline
	long               []longPrompt // in order of arrival
}

func newGuesswork(d *data, n *norms, rows store.Rows) (g guesswork) {
	var before stats.Average
	for _, r := range rows.Each() {
		if r.TTFT.Known() && !r.Explained() {
			before.Add(stats.Value(beforeOwnStep(r, n)))
		}
	}
	if before.Weight == 0 {
		return g
	}
	queue := n.Intervals.Average(func(in *store.Interval) stats.Average { return in.Queue.Average() })
	g.queueShare = min(1, stats.Value(queue.Mean()/before.Mean()).Or(0))
	g.priceLonePrompts(d, n, rows)
	for _, r := range rows.Each() {
		own, end := g.ownPrefill(d, r, n), r.Chunk()
		if !r.TTFT.Known() && r.OK { // it did not stream
			own = min(g.price(d, r), n.began(r)-r.Start)
			end = min(n.began(r), r.Start+2*own)
		}
		if own > n.longEnough() && d.Uncached(r).Or(longPromptTokens) >= longPromptTokens/4 {
			work := span{max(r.Start, end-2*own-n.step), end}
			g.prompts.add(work.from, work.to, 1)
			g.long = append(g.long, longPrompt{r, work})
		}
		g.sawHits = g.sawHits || (d.Resent(r) >= longPromptTokens && r.TTFT.Known() && g.computing(r, n) < g.perToken*d.Resent(r)/3)
		if own > max(longStep, 4*n.step) {
			g.longSteps.add(end-own-n.step, end, 1)
		}
	}
	return g
}

// longPrompt is one that others may have waited for, and about when.
type longPrompt struct {
	row *store.Row
	span
}

// priceLonePrompts goes by those that had the engine nearly to themselves, and among those by the longest. What the shortest
// prompts take too is no part of it.
func (g *guesswork) priceLonePrompts(d *data, n *norms, rows store.Rows) {
	g.senders, g.perTokenOf = d.Senders(), map[string]float64{}
	bySender := map[string]*stats.Times{}
	const short, mostLater = 300, 64
	base := rows.Quantile(0.1, func(r *store.Row) stats.Value {
		if r.TTFT.Known() && d.Uncached(r) < short {
			return stats.Value(g.computing(r, n))
		}
		return stats.Unknown
	})
	g.least = stats.Value(base).Or(0)
	var prices [2]stats.Times // of short prompts, and of long ones
	var busyUntil float64     // with prompts that are not short
	for i, r := range rows.Each() {
		tokens := d.Uncached(r)
		if tokens >= 100 && r.TTFT.Known() && r.Start >= busyUntil {
			later := rows[i+1:][:min(mostLater, len(rows)-i-1)].StartedBetween(0, r.Headers()+n.step)
			if later.Average(d.Uncached).Sum <= float64(tokens)/4 {
				price := max(0, stats.Value(g.computing(r, n)-g.least)) / tokens
				prices[min(1, int(tokens/longPromptTokens))].Add(price)
				if key := g.senders.Key(r); tokens >= longPromptTokens {
					bySender[key] = cmp.Or(bySender[key], new(stats.Times))
					bySender[key].Add(price)
				}
			}
		}
		if !(tokens < short) {
			busyUntil = max(busyUntil, r.Chunk())
		}
	}
	// Long ones may have been cached without a sign, so the dearer of them count.
	g.perToken = stats.Value(prices[1].Quantile(0.8)).Or(prices[0].Quantile(0.5))
	for key, own := range bySender {
		g.perTokenOf[key] = own.Quantile(0.8)
	}
}

// price is 0 if it is unknown. One sender's prompts are cached much alike, so its own say most.
func (g *guesswork) price(d *data, r *store.Row) float64 {
	perToken, known := g.perTokenOf[g.senders.Key(r)]
	if !known {
		perToken = g.perToken
	}
	return (stats.Value(perToken) * d.Uncached(r)).Or(0)
}

// waitedFor appends each long prompt that was at work while a stream waited, and for how long.
func (g *guesswork) waitedFor(waits []promptWait, r *store.Row) []promptWait {
	const mostEarlier = 32
	end := sort.Search(len(g.long), func(i int) bool { return g.long[i].row.Start > r.Chunk() })
	for _, p := range g.long[max(0, end-mostEarlier):end] {
		if ms := min(p.to, r.Chunk()) - max(p.from, r.Headers()); ms > 0 && p.row != r {
			waits = append(waits, promptWait{p.row, ms})
		}
	}
	return waits
}

// fates are those of a prompt without reuse. If it took long, what was sent before is not taken for work that had to be done.
func (g *guesswork) fates(d *data, r *store.Row, n *norms) (f store.Fates) {
	resent, changed := d.Resent(r), d.Changed(r)
	if resent+changed == 0 || (r.Explained() && r.Causes.Own < longPrefill) || (r.TTFT.Known() && g.computing(r, n) < longPrefill+n.step) {
		return f
	}
	if f[record.UnexplainedMiss] = resent + changed; g.sawHits {
		f[record.UnexplainedMiss], f[record.Changed] = resent, changed
	}
	f[record.New] = max(0, r.Size().Or(0)-f.Sum())
	return f
}

// beforeOwnStep is the part of a whole engine phase that was not the step that made the token.
func beforeOwnStep(r *store.Row, n *norms) float64 {
	return max(0, r.Phases[record.InEngine].Or(r.InEngine()-r.Phase(record.StepWait)-r.Phase(record.Queue)-r.Phase(record.Prefill))-r.FirstStep.Or(n.step))
}

// queued is the request's queue time: its own, or its share of vLLM's total.
func (g *guesswork) queued(r *store.Row, n *norms) float64 {
	return r.Phases[record.Queue].Or(g.queueShare * beforeOwnStep(r, n))
}

// computing is how much longer the request's own steps took than a plain one.
func (g *guesswork) computing(r *store.Row, n *norms) float64 {
	return max(0, r.Phases[record.Prefill].Or(r.Phases[record.InEngine].Or(r.InEngine())-g.queued(r, n))-n.step)
}

// ownPrefill is the part of computing that the request's own prompt accounts for.
func (g *guesswork) ownPrefill(d *data, r *store.Row, n *norms) float64 {
	if !r.Size().Known() {
		return g.computing(r, n)
	}
	return min(g.computing(r, n), 1.25*g.price(d, r))
}

func (g *guesswork) wait(d *data, r *store.Row, n *norms) wait {
	w := wait{own: g.ownPrefill(d, r, n)}
	// Beside its own step a request may wait for the running one, and for one planned ahead.
	rest := max(0, r.InEngine()-w.own-3*max(n.step, r.ITLMedian.Or(0)))
	w.plain = r.InEngine() - w.own - rest + r.Phase(record.Withheld)
	w.noRoom = min(rest, g.queued(r, n))
	if !n.waitedShortOfKV(r) {
		// A queue behind a long prompt is that prompt's doing: it uses up each step's budget of tokens.
		w.noRoom = min(w.noRoom, max(0, rest-g.longSteps.between(r.Headers(), r.Chunk()-w.own-n.step)))
	}
	if n.Dialect.Ledger { // the guess rests on prompts sharing the steps
		w.longOthers = min(rest-w.noRoom, max(0, min(g.prompts.between(r.Headers(), r.Chunk()), r.InEngine()-g.least)-w.own))
	}
	w.unexplained = rest - w.noRoom - w.longOthers
	return w
}
