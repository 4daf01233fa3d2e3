// Package export turns records into what people read: Prometheus series, the record file and the
// admin API. It imports timing, and not proxy.
package export

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/share"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Options configure an Exporter.
type Options struct {
	Version      string
	MaxModels    int   // values of the model label
	KeepRequests int   // finished requests held in memory
	File         *File // nil if records are not written
	Now          func() time.Time

	Labels         []string // the names of the labels that requests may have
	MaxLabelValues int      // of each; 0 means MaxModels

	// EnginePeriod makes one engine line of all the fetches in each such period. With 0 each makes its own.
	EnginePeriod time.Duration
	// Buckets is which classic buckets the histograms with a model have: "fine", which is the default, "coarse" or "none".
	Buckets string
	Budget  *budget.Budget // nil for no bound but the default one on history
	Log     *zap.Logger    // nil for none
}

// Source is what an Exporter asks of a timing.Meter.
type Source interface {
	Stats() timing.Stats
	Lookup(id string) *timing.Record
	Running(now time.Time) []*timing.Record
}

// Exporter is the timing.Sink that feeds every output. Each of those is a sink of its own.
type Exporter struct {
	timing.Sinks
	opts     Options
	registry *prometheus.Registry
	series   *series
	memory   *store.Memory
	health   *health
	source   Source
	engine   atomic.Pointer[timing.EngineRecord] // the latest fetch

	intervals        intervals
	scrapes, answers *share.Results
	outbox           *share.Outbox
	zipper           *gzip.Writer // for the scrape whose turn it is
}

// New returns an Exporter whose series are in registry. Call Watch before serving it.
func New(o Options, registry *prometheus.Registry) *Exporter {
	o.Log = cmp.Or(o.Log, zap.NewNop())
	if o.Now == nil {
		o.Now = time.Now
	}
	e := &Exporter{
		opts: o, registry: registry, series: newSeries(registry, o), health: &health{now: o.Now},
		memory: store.NewMemory(o.KeepRequests, o.Budget.HistoryBytes()), intervals: intervals{period: o.EnginePeriod},
		scrapes: share.New(o.Now, o.Budget.ReplyBytes()/4), answers: share.New(o.Now, o.Budget.ReplyBytes()/8), outbox: share.NewOutbox(o.Budget, o.Now),
	}
	e.Sinks = timing.Sinks{e.series, newCostSeries(registry), e.memory, e.health}
	if o.File != nil {
		o.File.budget = o.Budget
		e.Sinks = append(e.Sinks, fileSink{file: o.File})
	}
	return e
}

// Watch adds the meter's totals and running requests to the outputs.
func (e *Exporter) Watch(source Source) {
	e.source = source
	e.registry.MustRegister(totals{e})
}

// Engine implements timing.Sink. An interval in which nothing happened is not passed on.
func (e *Exporter) Engine(r *timing.EngineRecord) {
	e.engine.Store(r)
	e.series.sets.admitServed(r.Models)
	for _, line := range e.intervals.add(r) {
		e.Sinks.Engine(line)
	}
}

// Flush passes on the engine line of a period that is not over. It is called before the record file is closed.
func (e *Exporter) Flush() {
	for _, line := range e.intervals.flush() {
		e.Sinks.Engine(line)
	}
}

// FitHistory gives history the room that the budget has left for it. It is called a few times a second.
func (e *Exporter) FitHistory() {
	for range e.memory.Resize(e.opts.Budget.HistoryBytes()) {
		e.opts.Budget.Refuse(budget.History)
	}
}

// Outbox returns what sends the replies to watchers.
func (e *Exporter) Outbox() *share.Outbox { return e.outbox }

// LastFetch returns what the latest fetch of vLLM's metrics said, or nil before the first.
func (e *Exporter) LastFetch() *timing.EngineRecord { return e.engine.Load() }

// RecentTokens returns how many tokens the engine has counted since the last period but one, or nil if that is unknown.
func (e *Exporter) RecentTokens() *float64 { return e.intervals.recentTokens(e.opts.Now()) }

// Kept returns the requests and engine intervals in memory that ended at or after from.
func (e *Exporter) Kept(from time.Time) ([]*timing.Record, []*timing.EngineRecord) {
	kept := e.memory.All(nil).Whole().Since(from)
	return kept.Requests, kept.Intervals
}

// Memory returns what holds the latest records.
func (e *Exporter) Memory() *store.Memory { return e.memory }

// Running returns the requests that are running as lines of their own kind, with their durations so far.
func (e *Exporter) Running() []*timing.Record {
	records := e.source.Running(e.opts.Now())
	for _, r := range records {
		r.Kind = store.RunningKind
	}
	return records
}
