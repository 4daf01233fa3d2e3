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

// listed is how many recent and slowest requests a report shows.
const listed = 10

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
	in.deferred = value(valueOf(r.Deferred).or(0))
	// A connector's cache is asked for what the local one lacks, or for everything if that is off.
	if r.ExternalQueries != nil {
		in.queries = value(max(in.queries.or(0), *r.ExternalQueries))
		in.hits = value(in.hits.or(0) + valueOf(r.ExternalHits).or(0))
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
