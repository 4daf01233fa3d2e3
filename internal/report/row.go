package report

import (
	"cmp"
	"math"

	"ttftproxy/internal/stats"
	"ttftproxy/timing"
)

// The phases, by their place in timing.PhaseNames.
const (
	receive = iota
	forward
	frontend
	stepWait
	engine
	queue
	prefill
	other
	withheld
	deliver
	phaseCount
)

// value is a figure that is NaN when unknown, so that every comparison with it is false.
type value float32

var unknown = value(math.NaN())

func valueOf[T int | float64](v *T) value {
	if v == nil {
		return unknown
	}
	return value(*v)
}

func (v value) known() bool { return !math.IsNaN(float64(v)) }

func (v value) or(fallback float64) float64 {
	if v.known() {
		return float64(v)
	}
	return fallback
}

// row is what the analysis keeps of a request: small and without pointers, so that a million fit.
type row struct {
	start                                float64 // Unix milliseconds
	ttft, tpot, duration                 value
	itlMean, itlMedian, itlCount         value
	phases                               [phaseCount]value
	firstStep, ownStall, blocked, ownLag value
	reportedQueue                        value
	prompt, cached, output, inFlight     value
	hiddenReasoning                      bool
	ok, aborted, stream                  bool
}

func (r *row) phase(i int) float64 { return r.phases[i].or(0) }

// headers and chunk are when the response headers and the first chunk were read.
func (r *row) headers() float64 {
	return r.start + r.phase(receive) + r.phase(forward) + r.phase(frontend)
}
func (r *row) chunk() float64 { return r.headers() + r.inEngine() }
func (r *row) end() float64   { return r.start + r.duration.or(0) }

func (r *row) inEngine() float64 {
	return r.phase(stepWait) + r.phase(engine) + r.phase(queue) + r.phase(prefill) + r.phase(other)
}

// interval is what the analysis keeps of an engine line.
type interval struct {
	end, length, started              float64 // milliseconds; started is 0 if unknown
	ttft, itl, queue, tpot, e2e       mean
	served, running, waiting, kvUsage value
	queries, hits, preemptions        value
	promptTokens, deferred            value
	restarted                         bool
}

// mean is a running weighted mean.
type mean struct{ sum, weight float64 }

func meanOf(m *timing.Mean) mean {
	if m == nil {
		return mean{}
	}
	return mean{m.Mean * float64(m.Count), float64(m.Count)}
}

func (m *mean) merge(o mean) { m.sum, m.weight = m.sum+o.sum, m.weight+o.weight }

func (m *mean) add(v value) {
	if v.known() {
		m.merge(mean{float64(v), 1})
	}
}

// value is NaN without any weight.
func (m mean) value() float64 { return m.sum / m.weight }

// figure rounds a number for output, and leaves it out if it is unknown.
func figure(v float64) *float64 {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return nil
	}
	return new(stats.Round(v))
}

func newRow(r *timing.Record) row {
	out := row{
		start: unixMillis(r.Time), ttft: valueOf(r.TTFT), tpot: valueOf(r.TPOT), duration: valueOf(r.Duration),
		itlMean: unknown, itlMedian: unknown, prompt: unknown, cached: unknown, output: unknown, ownLag: unknown,
		reportedQueue: valueOf(cmp.Or(r.Engine, &timing.EngineTimings{}).Queue),
		firstStep:     valueOf(r.FirstStep), blocked: valueOf(r.Blocked), inFlight: value(r.InFlight),
		ok: r.Outcome == timing.OK, aborted: r.Outcome == timing.ClientGone, stream: r.Stream,
	}
	for i, ms := range cmp.Or(r.Phases, &timing.Phases{}).Values() {
		out.phases[i] = valueOf(ms)
	}
	if r.ITL != nil {
		out.itlMean, out.itlMedian, out.itlCount = value(r.ITL.Mean), value(r.ITL.P50), value(r.ITL.Count)
	}
	if t := r.Tokens; t != nil {
		out.prompt, out.cached, out.output = valueOf(t.Prompt), valueOf(t.Cached), valueOf(t.Output)
		out.hiddenReasoning = t.Hidden != nil
	}
	if r.Stall != nil && r.Stall.Cause == "request" {
		out.ownStall = value(r.Stall.Length)
	}
	if r.ProxyDelay != nil {
		out.ownLag = value(r.ProxyDelay.Mean)
	}
	return out
}
