package analysis

import (
	"cmp"
	"math"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// What a healthy request may take, in milliseconds. docs/commands.md lists these.
const (
	longPromptTokens = 1000
	longPrefill      = 100
	usualFrontend    = 20
	usualUpload      = 50
	usualProxy       = 2
	usualRouter      = 20
	fullKV           = 0.9
	// patientClient is the least that a client waits for a first token before its leaving is a failure.
	patientClient = 1000
	// A stream is stuck after this long without a token, and a request that does not stream after this long in all.
	stuckStream = 10_000
	stuckWhole  = 60_000
)

// loss is one request's time beyond the healthy, by cause. No millisecond has two causes.
type loss struct {
	ttft   [causeCount]float64
	later  [causeCount]float64 // after the first token, or in a request that has none
	failed bool
	// shortPrompts is the part of the prefill stalls that no long prompt made.
	shortPrompts float64
	signs        [signCount]float64 // of what is unexplained
}

func (l *loss) of(c cause) float64 { return l.ttft[c] + l.later[c] }

// lossOf judges a request that has ended.
func (g *diagnosis) lossOf(r *store.Row) (l loss) {
	n := g.norms[g.Server(r)]
	l.later[slowClients] = r.Blocked.Or(0)
	switch {
	case g.Kind(r).Outcome == record.Shutdown && g.isStuck(r):
		l.ttft[stuck] = r.Duration.Or(0)
	case r.Failed || (r.Aborted && gaveUp(r, n)):
		l.failed, l.later[failures] = true, max(0, r.Duration.Or(0)-r.TTFT.Or(0)-r.Blocked.Or(0))
	}
	if g.Kind(r).Untimed { // nothing says what went on beside it
		return l
	}
	if !r.TTFT.Known() {
		if l.later[router] = max(0, r.Phase(record.Router)-g.Retried(r)-usualRouter); r.OK && !r.HadChunk && !r.Session() && !g.IsFront(r) {
			g.blameWhole(r, n, &l)
		}
		return l
	}
	l.ttft[slowClients] = max(0, r.Phase(record.Receive)-usualUpload)
	l.ttft[proxyOverload] = max(0, r.Phase(record.Deliver)-usualProxy)
	// A slow connection to vLLM is in forward too, so it counts only if the proxy was late with events.
	if r.ProxyDelay > usualProxy {
		l.ttft[proxyOverload] += max(0, r.Phase(record.Forward)-usualProxy)
	}
	l.ttft[router], l.ttft[buffering] = max(0, r.Phase(record.Router)-g.Retried(r)-usualRouter), r.Phase(record.Buffering)
	if g.IsFront(r) || g.blameHop(r, n, &l) {
		return l
	}
	if cameInLumps(r) {
		g.blameLumps(r, n, &l)
		return l
	}
	if n.Dialect.Headers == engine.OnArrival {
		g.blameFrontend(r, n, &l)
	}
	g.blameEngine(r, n, &l)
	if !l.failed {
		g.blameDecoding(r, n, &l)
	}
	return l
}

// takeSlowSteps gives their causes the time by which some steps were too long, up to a limit, and returns how much that was.
// Steps look long through a proxy that is late, and a preempted request's prompt is computed again without any sign on the wire.
func (l *loss) takeSlowSteps(r *store.Row, n *norms, within span, most float64, to *[causeCount]float64) (taken float64) {
	if r.ProxyDelay > usualProxy {
		return 0
	}
	for c, steps := range n.slowCauses {
		ms := min(most-taken, steps.between(within.from, within.to))
		switch taken += ms; {
		case (c == lowThroughput || c == unexplained) && ms > 0 && (n.shortOfKV(r.Chunk()) || n.shortOfKV(r.End())):
			c = kvPressure
		case c == unexplained:
			l.signs[longSteps] += ms
		}
		to[c] += ms
	}
	return taken
}

// slowCauses yields the causes of slow steps, each with its time.
func (n *norms) slowCauses(yield func(cause, *timeline) bool) {
	_ = yield(apiServer, &n.blocked) && yield(heavyRequests, &n.heavySteps) && yield(lowThroughput, &n.slowSteps) && yield(unexplained, &n.oddSteps)
}

func (n *norms) slowTime(within span) (ms float64) {
	for _, steps := range n.slowCauses {
		ms += steps.between(within.from, within.to)
	}
	return ms
}

// waitedForLong reports whether the prompt that a stream waited for longest had many tokens that no hit could have saved.
func (g *diagnosis) waitedForLong(r *store.Row) bool {
	waits := g.Waits(r)
	return len(waits) > 0 && g.Culprit(waits[0]) != nil && g.neededTokens(g.Culprit(waits[0])) >= longPromptTokens
}

// promptsCouldTake reports whether the prompts that came about when a stream did are, at their usual price, half of its wait for them.
func (g *diagnosis) promptsCouldTake(r *store.Row, n *norms, waited float64) bool {
	const mostCounted, around = 512, 10_000
	others := n.rows.StartedBetween(r.Start-2*r.InEngine(), r.Chunk())
	if len(others) > mostCounted || len(others) == 0 {
		return true
	}
	if n.unseenShare(span{r.Start - around, r.Chunk() + around}) > 0 { // the ledger has given them work that it did not see
		return false
	}
	var ms float64
	for _, o := range others {
		if !o.Size().Known() || o.Asks&(record.AsksInlineMedia|record.AsksLinkedMedia) != 0 {
			return true // it has no price
		}
		if o != r && !(o.TTFT.Known() && o.Chunk() < r.Headers()) {
			ms += g.price(o, n, g.neededTokens(o))
		}
	}
	return ms >= waited/2
}

// gaveUp tells a client that left for want of a token from one that pressed Stop.
func gaveUp(r *store.Row, n *norms) bool {
	return !r.HadChunk && !r.Opaque() && r.Duration.Or(0) >= max(patientClient, 3*stats.Value(n.typicalTTFT).Or(0))
}

func (g *diagnosis) blameEngine(r *store.Row, n *norms, l *loss) {
	if n.Dialect.EdgeOnly() {
		return
	}
	w, within := g.waitOf(r, n), span{r.Headers(), r.Chunk()}
	// Others' prompts made the steps of a parser's silence long, if they were. Only the plain steps are the parser's.
	l.ttft[withheldOutput] = max(0, min(r.Phase(record.Withheld)-2*n.step, w.plain-2*n.step))
	w.plain -= l.ttft[withheldOutput]
	if cold := n.coldStarts.between(r.Start, r.Chunk()); cold > 0 {
		l.takeColdStart(cold, &w)
	}
	g.takeMisses(r, n, &w, l)
	held := n.held(r, w)
	l.ttft[adapterLoad] = min(w.unexplained, n.adapterLoads.between(within.from, within.to))
	slower := l.takeSlowSteps(r, n, within, max(0, w.unexplained+w.noRoom+w.plain+w.overpriced-l.ttft[adapterLoad]-held), &l.ttft)
	l.puzzle(longSteps, max(0, w.overpriced-slower))

	// Slow steps make every prompt look long, and so does a backlog.
	behind := n.slowTime(within) + l.ttft[coldStart] + l.ttft[adapterLoad]
	if (behind > w.longOthers/4 || w.noRoom > w.longOthers) && !g.waitedForLong(r) {
		w.longOthers, w.shortOthers = 0, w.shortOthers+w.longOthers
	}
	if others := w.longOthers + w.shortOthers; others > 2*n.longEnough() && r.Explained() && !g.waitedForLong(r) && !g.promptsCouldTake(r, n, others) {
		if w.longOthers, w.shortOthers = 0, others; held == 0 && behind < others/4 {
			l.puzzle(longSteps, others)
			w.shortOthers = 0
		}
	}
	l.ttft[prefillStalls] = w.longOthers
	switch {
	case held > 0:
		l.takeHeld(r, n, held, w.shortOthers)
	case w.shortOthers > 2*n.longEnough() && behind < w.shortOthers/4:
		l.ttft[prefillStalls], l.shortPrompts = w.longOthers+w.shortOthers, w.shortOthers
	}
	if cold := g.cache.coldShare(r); cold > 0 {
		l.ttft[coldPrefixCache] = cold * (w.own + l.ttft[prefillStalls] + l.ttft[queueing])
		w.own *= 1 - cold
		l.ttft[prefillStalls] *= 1 - cold
		l.ttft[queueing] *= 1 - cold
	}
	if w.own >= longPrefill && g.Uncached(r).Or(g.meanPrompt) >= longPromptTokens {
		l.ttft[longPrompts] = w.own
	}
}

// takeColdStart takes a cold start's time from wherever it was put. The ledger has no prices yet at the very first prompt.
func (l *loss) takeColdStart(ms float64, w *wait) {
	for _, from := range []*float64{&l.ttft[apiServer], &l.ttft[unexplained], &w.unexplained, &w.noRoom, &w.overpriced, &w.own, &w.longOthers} {
		taken := min(*from, ms-l.ttft[coldStart])
		*from, l.ttft[coldStart] = *from-taken, l.ttft[coldStart]+taken
	}
}

// takeHeld gives its cause the time in which a stream was not taken in. The short prompts that got in meanwhile are part of that wait.
func (l *loss) takeHeld(r *store.Row, n *norms, held, shortOthers float64) {
	c, voted := n.heldBy[holdUpOf(r)]
	if !voted { // it is running, or from before the first that is kept
		c = cmp.Or(n.heldBy[holdUp{r.Window(roomWindow) - 1, r.Asks & heldFor}], unexplained)
	}
	if c == queueing && n.waitedShortOfKV(r) {
		c = kvPressure
	}
	// A queue that slow steps made is their doing.
	sign, from := notTakenIn, r.Headers()-held
	for slow, steps := range n.slowCauses {
		if c == queueing && steps.between(from, r.Chunk()) > (r.Chunk()-from)/5 {
			c, sign = slow, longSteps
		}
	}
	if c == unexplained {
		l.puzzle(sign, held+shortOthers)
	} else {
		l.ttft[c] += held + shortOthers
	}
}

// blameWhole has only vLLM's word for a non-streaming request: its own queue time if reported, else
// the means of the interval in which it ended.
func (g *diagnosis) blameWhole(r *store.Row, n *norms, l *loss) {
	in, kind := cmp.Or(n.IntervalAt(r.End()), &store.Interval{}), queueing
	if n.shortOfKV(r.Start) || n.shortOfKV(r.End()) {
		kind = kvPressure
	}
	left := r.End() - r.Start - r.Phase(record.Router) - r.Phase(record.RemotePrefill)
	missed, shares, missedMs := g.Fates(r), g.missedShares(r), 0.0
	for c, fate := range missedFor {
		l.later[c] = min(left*shares[fate], g.price(r, n, missed[fate]))
		missedMs += l.later[c]
	}
	left -= missedMs
	if needed := g.neededTokens(r); g.Kind(r).Prefills && needed >= longPromptTokens && g.price(r, n, needed) >= longPrefill {
		l.later[longPrompts] = min(left, g.price(r, n, needed))
		left -= l.later[longPrompts]
	}
	// Where the ledger saw the queue, the streams in it have said whether it was for room.
	by, voted := n.heldBy[holdUpOf(r)]
	inQueue := (!(in.Waiting <= in.Deferred) || r.ReportedQueue.Known()) && r.Asks&heldFor == 0 && n.promptTime(r.Start, r.End()) < r.Duration.Or(0)/10
	if by == queueing || (!voted && inQueue) {
		l.later[kind] = min(left, max(0, r.ReportedQueue.Or(stats.Value(in.Queue.Average().Mean()).Or(0))-2*n.step))
	}
	if excess := n.PlainAt(r.End()).Or(in.ITL.Average().Mean()) - g.targets.of(g.Table, r).pace(); excess > 0 && r.Output > 1 {
		l.later[slowDecode] = min(left-l.later[kind], excess*float64(r.Output-1))
	}
}

func (g *diagnosis) blameDecoding(r *store.Row, n *norms, l *loss) {
	middle := (r.Chunk() + r.End()) / 2
	if r.OwnStall > 0 && (n.shortOfKV(r.Chunk()) || n.shortOfKV(middle) || n.shortOfKV(r.End())) {
		l.later[kvPressure] = float64(r.OwnStall)
	}
	if r.Blocked > 0 {
		return
	}
	first := r.Start + float64(r.TTFT) - r.Phase(record.Buffering)
	slower := l.takeSlowSteps(r, n, span{first, r.End()}, math.Inf(1), &l.later)
	l.later[adapterLoad] = n.adapterLoads.between(first, r.End())

	// TPOT allows for several tokens in a step, and the plain step leaves out others' prompts. Without
	// a ledger the median gap does that, and vLLM's own mean allows for several steps in a gap.
	pace := min(r.TPOT, r.ITLMedian)
	if plain := n.PlainAt(middle); plain.Known() {
		pace = min(r.TPOT, plain)
	} else if in := n.IntervalAt(middle); in != nil && in.ITL.Average().Mean() < float64(pace) {
		pace = stats.Value(in.ITL.Average().Mean())
	}
	if excess := float64(pace) - g.targets.of(g.Table, r).pace(); excess > 0 {
		l.later[slowDecode] = max(0, excess*(r.Output.Or(float64(r.ITLCount)+1)-1)-slower)
	}
}

// lossOfPrefill judges the half of a request that a prefill pod served, all of which came before its first token.
func (g *diagnosis) lossOfPrefill(half *store.Row) (l loss) {
	g.blameWhole(half, g.norms[g.Server(half)], &l)
	l.ttft, l.later = l.later, l.ttft
	return l
}
