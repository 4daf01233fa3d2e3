package report

import "cmp"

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

func (b *baseline) blame(r *row, slo SLO) (l loss) {
	l.later[slowClients] = r.blocked.or(0)
	if !r.ok {
		l.later[failures] = max(0, r.duration.or(0)-r.ttft.or(0)-r.blocked.or(0))
	}
	if !r.ttft.known() {
		if r.ok {
			b.blameWhole(r, slo, &l)
		}
		return l
	}
	l.ttft[slowClients] = max(0, r.phase(receive)-usualUpload)
	l.ttft[apiServer] = max(0, r.phase(frontend)-usualFrontend)
	l.ttft[withheldOutput] = max(0, r.phase(withheld)-2*b.step)
	// A slow connection to vLLM is in forward too, so it counts only if the proxy was late with events.
	if l.ttft[proxyOverload] = max(0, r.phase(deliver)-usualProxy); r.ownLag > usualProxy {
		l.ttft[proxyOverload] += max(0, r.phase(forward)-usualProxy)
	}
	b.blameEngine(r, &l)
	if r.ok {
		b.blameDecoding(r, slo, &l)
	}
	return l
}

func (b *baseline) blameEngine(r *row, l *loss) {
	own := b.ownPrefill(r)
	// Beside its own step a request may wait for the running one, and for one scheduled ahead.
	wait := max(0, r.inEngine()-own-3*b.step)
	if b.coldStarts.overlap(r.start, r.chunk()) > 0 {
		if !r.prompt.known() {
			wait, own = wait+max(0, own-b.typicalTTFT), min(own, b.typicalTTFT)
		}
		l.ttft[coldStart], l.ttft[apiServer], wait = wait+l.ttft[apiServer], 0, 0
	}
	queued, kind := min(wait, b.queued(r)), queueing
	if b.shortOfKV(r.headers()) || b.shortOfKV(r.chunk()) {
		kind = kvPressure
	} else {
		// A queue behind a long prompt is that prompt's doing: it uses up each step's budget of tokens.
		queued = min(queued, max(0, wait-b.longSteps.overlap(r.headers(), r.chunk()-own-b.step)))
	}
	l.ttft[kind] = queued
	if len(b.intervals) > 0 || r.phases[queue].known() || r.phases[stepWait] > value(3*b.step) {
		l.ttft[prefillStalls] = wait - queued
	}
	if r.start < b.cache.until {
		share := (b.cache.late - b.cache.early) / (1 - b.cache.early)
		l.ttft[coldPrefixCache] = share * (own + l.ttft[prefillStalls] + l.ttft[queueing])
		own *= 1 - share
		l.ttft[prefillStalls] *= 1 - share
		l.ttft[queueing] *= 1 - share
	}
	if own >= longPrefill && value(b.uncached(r)).or(b.meanPrompt) >= longPromptTokens {
		l.ttft[longPrompts] = own
	}
}

// blameWhole has only vLLM's word for a non-streaming request: its own queue time if reported, else
// the means of the interval in which it ended.
func (b *baseline) blameWhole(r *row, slo SLO, l *loss) {
	in, kind := cmp.Or(b.intervalAt(r.end()), &interval{}), queueing
	if b.shortOfKV(r.start) || b.shortOfKV(r.end()) {
		kind = kvPressure
	}
	left := r.duration.or(0)
	l.later[kind] = min(left, max(0, r.reportedQueue.or(value(in.queue.value()).or(0))-2*b.step))
	if excess := in.itl.value() - slo.pace(); excess > 0 && r.output > 1 {
		l.later[slowDecode] = min(left-l.later[kind], excess*float64(r.output-1))
	}
}

func (b *baseline) shortOfKV(at float64) bool {
	in := b.intervalAt(at)
	return in != nil && (in.preemptions > 0 || in.kvUsage >= fullKV)
}

func (b *baseline) blameDecoding(r *row, slo SLO, l *loss) {
	if r.ownStall > 0 && (b.shortOfKV(r.chunk()) || b.shortOfKV((r.chunk()+r.end())/2) || b.shortOfKV(r.end())) {
		l.later[kvPressure] = float64(r.ownStall)
	}
	// The median gap leaves stalls out, and TPOT allows for several tokens in a step.
	if excess := float64(min(r.tpot, r.itlMedian)) - slo.pace(); excess > 0 && !(r.blocked > 0) {
		l.later[slowDecode] = excess * max(0, r.output.or(float64(r.itlCount)+1)-1)
	}
}

func (s SLO) pace() float64 {
	if s.TPOT > 0 {
		return s.TPOT
	}
	return usualTPOT
}
