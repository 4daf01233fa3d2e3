// Package report answers an operator's questions from records: where TTFT goes, what is wrong, and
// whether one run is worse than another. One analysis feeds the terminal, JSON and the page.
package report

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"time"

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

// listed is how many recent and slowest requests a report shows.
const listed = 10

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
	promptTokens                      value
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

// Filter chooses the records to analyse. Its zero value takes all.
type Filter struct {
	Since time.Time
	Model string
}

// Data collects records for analysis.
type Data struct {
	Warnings []string

	filter                     Filter
	rows                       []*row
	block                      []row
	intervals                  []interval
	itl                        stats.Pool
	outcomes                   map[timing.Outcome]int
	models, doubts, otherKinds map[string]int
	recent, slowest            []*timing.Record
	seed                       maphash.Seed
	seen                       map[uint64]struct{}
	filtered, twice            int
	latest                     time.Time // of all records, filtered or not
}

// NewData returns an empty collection.
func NewData(f Filter) *Data {
	return &Data{
		filter: f, outcomes: map[timing.Outcome]int{}, models: map[string]int{}, doubts: map[string]int{}, otherKinds: map[string]int{},
		seed: maphash.MakeSeed(), seen: map[uint64]struct{}{},
	}
}

func unixMillis(t time.Time) float64 { return float64(t.UnixMicro()) / 1e3 }

func fromUnixMillis(ms float64) time.Time { return time.UnixMicro(int64(math.Round(ms * 1e3))).UTC() }

// repeated reports whether a record has been added before, from another copy of its file.
func (d *Data) repeated(id string, at time.Time, also float64) bool {
	key := maphash.String(d.seed, id) ^ maphash.Comparable(d.seed, [2]float64{unixMillis(at), also})
	if _, seen := d.seen[key]; seen {
		d.twice++
		return true
	}
	d.seen[key] = struct{}{}
	return false
}

// AddRequest adds a request that has ended. It may keep the record.
func (d *Data) AddRequest(r *timing.Record) {
	if r.Time.After(d.latest) {
		d.latest = r.Time
	}
	// A request that got no reply names no model, and leaving it out would hide the failure.
	mayBeOurs := r.Model == d.filter.Model || (r.Model == "" && r.Outcome != timing.OK)
	if r.Time.Before(d.filter.Since) || (d.filter.Model != "" && !mayBeOurs) {
		d.filtered++
		return
	}
	if r.ID != "" && d.repeated(r.ID, r.Time, 0) {
		return
	}
	if len(d.block) == cap(d.block) {
		d.block = make([]row, 0, 1024)
	}
	d.block = append(d.block, newRow(r))
	d.rows = append(d.rows, &d.block[len(d.block)-1])
	d.itl.Add(r.ITL)
	d.outcomes[r.Outcome]++
	countCapped(d.models, r.Model)
	countCapped(d.doubts, r.StepClock)
	d.recent = keepBest(d.recent, r, func(a, b *timing.Record) int { return b.Time.Compare(a.Time) })
	if r.TTFT != nil {
		d.slowest = keepBest(d.slowest, r, func(a, b *timing.Record) int { return cmp.Compare(*b.TTFT, *a.TTFT) })
	}
}

func countCapped(counts map[string]int, name string) {
	if name != "" && (len(counts) < 100 || counts[name] > 0) {
		counts[name]++
	}
}

func keepBest(best []*timing.Record, r *timing.Record, order func(a, b *timing.Record) int) []*timing.Record {
	if i, _ := slices.BinarySearchFunc(best, r, order); i < listed {
		best = slices.Insert(best[:min(len(best), listed-1)], i, r)
	}
	return best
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
	}
	if r.Stall != nil && r.Stall.Cause == "request" {
		out.ownStall = value(r.Stall.Length)
	}
	if r.ProxyDelay != nil {
		out.ownLag = value(r.ProxyDelay.Mean)
	}
	return out
}

// AddEngine adds an engine line.
func (d *Data) AddEngine(r *timing.EngineRecord) {
	if !r.Up || r.Time.Before(d.filter.Since) {
		return
	}
	in := interval{
		end: unixMillis(r.Time), length: valueOf(r.Interval).or(0), restarted: r.Restarted,
		ttft: meanOf(r.TTFT), itl: meanOf(r.ITL), queue: meanOf(r.Queue), tpot: meanOf(r.TPOT), e2e: meanOf(r.E2E),
		served: valueOf(r.Served), running: valueOf(r.Running), waiting: valueOf(r.Waiting), kvUsage: valueOf(r.KVUsage),
		queries: valueOf(r.PrefixQueries), hits: valueOf(r.PrefixHits), preemptions: valueOf(r.Preemptions), promptTokens: valueOf(r.PromptTokens),
	}
	if r.Started != nil {
		in.started = unixMillis(*r.Started)
	}
	if !d.repeated("", r.Time, in.started) {
		d.intervals = append(d.intervals, in)
	}
}

// order puts everything in order of time, once all has been added.
func (d *Data) order() {
	d.seen = map[uint64]struct{}{}
	slices.SortFunc(d.rows, func(a, b *row) int { return cmp.Compare(a.start, b.start) })
	slices.SortFunc(d.intervals, func(a, b interval) int { return cmp.Compare(a.end, b.end) })
}

// intervalAt returns the engine's interval that holds the time, or nil.
func (d *Data) intervalAt(t float64) *interval {
	i, _ := slices.BinarySearchFunc(d.intervals, t, func(in interval, t float64) int { return cmp.Compare(in.end, t) })
	if i == len(d.intervals) || t < d.intervals[i].end-d.intervals[i].length {
		return nil
	}
	return &d.intervals[i]
}

// column collects a figure of each request that has it, in order of time.
func (d *Data) column(of func(*row) value) []float64 {
	values := make([]float64, 0, len(d.rows))
	for _, r := range d.rows {
		if v := of(r); v.known() {
			values = append(values, float64(v))
		}
	}
	return values
}

// quantile is NaN if no request has the figure.
func (d *Data) quantile(q float64, of func(*row) value) float64 {
	values := d.column(of)
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return stats.Quantile(values, q)
}

func (d *Data) mean(of func(*row) value) (m mean) {
	for _, r := range d.rows {
		m.add(of(r))
	}
	return m
}

func (d *Data) engineMean(of func(*interval) mean) (m mean) {
	for i := range d.intervals {
		m.merge(of(&d.intervals[i]))
	}
	return m
}

func ttftOf(r *row) value { return r.ttft }
func tpotOf(r *row) value { return r.tpot }

// endToEndOf leaves out requests that failed, whose durations are of something else.
func endToEndOf(r *row) value {
	if !r.ok {
		return unknown
	}
	return r.duration
}

// hitRate is the share of a request's prompt that was cached: its own if vLLM reported it, else
// that of all requests in the engine's interval.
func (d *Data) hitRate(r *row) value {
	if r.cached.known() && r.prompt > 0 {
		return min(1, r.cached/r.prompt)
	}
	// vLLM counts the query when it schedules the request, and publishes it with the first token.
	if in := d.intervalAt(r.chunk()); r.ttft.known() && in != nil && in.queries > 0 {
		return in.hits / in.queries
	}
	return unknown
}
