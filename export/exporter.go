// Package export turns records into what people read: Prometheus series, the record file and the
// admin API. It imports timing, and not proxy.
package export

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/internal/stats"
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
	HistoryBytes   int      // bounds all that is held in memory; 0 means 64 MiB
}

// Source is what an Exporter asks of a timing.Meter.
type Source interface {
	Stats() timing.Stats
	Lookup(id string) *timing.Record
	Running() []*timing.Record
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
}

// New returns an Exporter whose series are in registry. Call Watch before serving it.
func New(o Options, registry *prometheus.Registry) *Exporter {
	e := &Exporter{opts: o, registry: registry, series: newSeries(registry, o), memory: store.NewMemory(o.KeepRequests, cmp.Or(o.HistoryBytes, store.DefaultHistoryBytes)), health: &health{now: o.Now}}
	e.Sinks = timing.Sinks{e.series, e.memory, e.health}
	if o.File != nil {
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
	before := e.engine.Swap(r)
	if before == nil || before.Up != r.Up || before.Engines != r.Engines || r.Restarted || busy(r) || busy(before) {
		e.Sinks.Engine(r)
	}
}

// LastFetch returns what the latest fetch of vLLM's metrics said, or nil before the first.
func (e *Exporter) LastFetch() *timing.EngineRecord { return e.engine.Load() }

// Kept returns the requests and engine intervals in memory that ended at or after from.
func (e *Exporter) Kept(from time.Time) ([]*timing.Record, []*timing.EngineRecord) {
	kept := e.memory.All(nil).Whole().Since(from)
	return kept.Requests, kept.Intervals
}

// Memory returns what holds the latest records.
func (e *Exporter) Memory() *store.Memory { return e.memory }

// Running returns the requests that are running as lines of their own kind, with their durations so far.
func (e *Exporter) Running() []*timing.Record {
	records, now := e.source.Running(), store.Millis(e.opts.Now())
	for i, r := range records {
		line := *r
		line.Kind, line.Duration = store.RunningKind, new(max(0, stats.Round(now-store.Millis(r.Time))))
		records[i] = &line
	}
	return records
}

func busy(r *timing.EngineRecord) bool {
	for _, v := range []*float64{r.Running, r.Waiting, r.Steps, r.OutputTokens} {
		if v != nil && *v > 0 {
			return true
		}
	}
	return r.TTFT != nil || r.EdgeITL != nil
}
