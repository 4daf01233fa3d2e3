package analysis

import (
	"cmp"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// cause is a reason for lost time.
type cause int

const (
	coldPrefixCache cause = iota
	coldStart
	longPrompts
	prefillStalls
	queueing
	kvPressure
	slowDecode
	apiServer
	withheldOutput
	slowClients
	proxyOverload
	failures
	causeCount
)

// What a healthy request may take, in milliseconds. docs/reports.md lists these.
const (
	assumedStep      = 25 // where no stream had two tokens and vLLM's mean is unknown
	longStep         = 200
	longPromptTokens = 1000
	longPrefill      = 100
	usualFrontend    = 20
	usualUpload      = 50
	usualProxy       = 2
	usualTPOT        = 50
	fullKV           = 0.9
)

// loss is one request's time beyond the healthy, by cause. No millisecond has two causes.
type loss struct {
	ttft  [causeCount]float64
	later [causeCount]float64 // after the first token, or in a request that has none
}

func (b *baseline) blame(r *store.Row, slo SLO) (l loss) {
	l.later[slowClients] = r.Blocked.Or(0)
	if !r.OK {
		l.later[failures] = max(0, r.Duration.Or(0)-r.TTFT.Or(0)-r.Blocked.Or(0))
	}
	if !r.TTFT.Known() {
		if r.OK {
			b.blameWhole(r, slo, &l)
		}
		return l
	}
	l.ttft[slowClients] = max(0, r.Phase(phase.Receive)-usualUpload)
	l.ttft[apiServer] = max(0, r.Phase(phase.Frontend)-usualFrontend)
	l.ttft[withheldOutput] = max(0, r.Phase(phase.Withheld)-2*b.step)
	// A slow connection to vLLM is in forward too, so it counts only if the proxy was late with events.
	if l.ttft[proxyOverload] = max(0, r.Phase(phase.Deliver)-usualProxy); r.ProxyDelay > usualProxy {
		l.ttft[proxyOverload] += max(0, r.Phase(phase.Forward)-usualProxy)
	}
	b.blameEngine(r, &l)
	if r.OK {
		b.blameDecoding(r, slo, &l)
	}
	return l
}

func (b *baseline) blameEngine(r *store.Row, l *loss) {
	own := b.ownPrefill(r)
	// Beside its own step a request may wait for the running one, and for one scheduled ahead.
	wait := max(0, r.InEngine()-own-3*b.step)
	if b.coldStarts.overlap(r.Start, r.Chunk()) > 0 {
		if !r.Prompt.Known() {
			wait, own = wait+max(0, own-b.typicalTTFT), min(own, b.typicalTTFT)
		}
		l.ttft[coldStart], l.ttft[apiServer], wait = wait+l.ttft[apiServer], 0, 0
	}
	queued, kind := min(wait, b.queued(r)), queueing
	if b.shortOfKV(r, r.Headers()) || b.shortOfKV(r, r.Chunk()) {
		kind = kvPressure
	} else {
		// A queue behind a long prompt is that prompt's doing: it uses up each step's budget of tokens.
		queued = min(queued, max(0, wait-b.longSteps.overlap(r.Headers(), r.Chunk()-own-b.step)))
	}
	l.ttft[kind] = queued
	if len(b.intervals) > 0 || r.Phases[phase.Queue].Known() || r.Phases[phase.StepWait] > stats.Value(3*b.step) {
		l.ttft[prefillStalls] = wait - queued
	}
	if r.Start < b.cache.until {
		share := (b.cache.late - b.cache.early) / (1 - b.cache.early)
		l.ttft[coldPrefixCache] = share * (own + l.ttft[prefillStalls] + l.ttft[queueing])
		own *= 1 - share
		l.ttft[prefillStalls] *= 1 - share
		l.ttft[queueing] *= 1 - share
	}
	if own >= longPrefill && stats.Value(b.uncached(r)).Or(b.meanPrompt) >= longPromptTokens {
		l.ttft[longPrompts] = own
	}
}

// blameWhole has only vLLM's word for a non-streaming request: its own queue time if reported, else
// the means of the interval in which it ended.
func (b *baseline) blameWhole(r *store.Row, slo SLO, l *loss) {
	in, kind := cmp.Or(b.intervalAt(r, r.End()), &store.Interval{}), queueing
	if b.shortOfKV(r, r.Start) || b.shortOfKV(r, r.End()) {
		kind = kvPressure
	}
	left := r.Duration.Or(0)
	l.later[kind] = min(left, max(0, r.ReportedQueue.Or(stats.Value(in.Queue.Mean()).Or(0))-2*b.step))
	if excess := in.ITL.Mean() - slo.pace(); excess > 0 && r.Output > 1 {
		l.later[slowDecode] = min(left-l.later[kind], excess*float64(r.Output-1))
	}
}

func (b *baseline) shortOfKV(r *store.Row, at float64) bool {
	in := b.intervalAt(r, at)
	return in != nil && (in.Preemptions > 0 || in.KVUsage >= fullKV)
}

func (b *baseline) blameDecoding(r *store.Row, slo SLO, l *loss) {
	if r.OwnStall > 0 && (b.shortOfKV(r, r.Chunk()) || b.shortOfKV(r, (r.Chunk()+r.End())/2) || b.shortOfKV(r, r.End())) {
		l.later[kvPressure] = float64(r.OwnStall)
	}
	// The median gap leaves stalls out, and TPOT allows for several tokens in a step.
	if excess := float64(min(r.TPOT, r.ITLMedian)) - slo.pace(); excess > 0 && !(r.Blocked > 0) {
		l.later[slowDecode] = excess * max(0, r.Output.Or(float64(r.ITLCount)+1)-1)
	}
}

func (s SLO) pace() float64 {
	if s.TPOT > 0 {
		return s.TPOT
	}
	return usualTPOT
}
