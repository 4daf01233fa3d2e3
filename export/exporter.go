// Package export turns records into what people read: Prometheus series, the record file and the
// admin API. It imports timing, and not proxy.
package export

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/timing"
)

// Options configure an Exporter.
type Options struct {
	Version      string
	MaxModels    int   // values of the model label
	KeepRequests int   // finished requests held in memory
	File         *File // nil if records are not written
	Now          func() time.Time
}

// Source is what an Exporter asks of a timing.Meter.
type Source interface {
	Stats() timing.Stats
	Lookup(id string) *timing.Record
	Running() []*timing.Record
}

// Exporter is the timing.Sink that feeds every output.
type Exporter struct {
	opts     Options
	registry *prometheus.Registry
	series   *series
	source   Source
	requests ring
	engine   atomic.Pointer[timing.EngineRecord] // the latest fetch

	mu        sync.Mutex
	intervals []*timing.EngineRecord
}

// keptIntervals is about an hour of polling a busy engine.
const keptIntervals = 2000

// New returns an Exporter whose series are in registry. Call Watch before serving it.
func New(o Options, registry *prometheus.Registry) *Exporter {
	return &Exporter{
		opts: o, registry: registry, series: newSeries(registry, o),
		requests: ring{limit: o.KeepRequests, slots: map[string]int{}},
	}
}

// Watch adds the meter's totals and running requests to the outputs.
func (e *Exporter) Watch(source Source) {
	e.source = source
	e.registry.MustRegister(totals{e})
}

// Stream implements timing.Sink.
func (e *Exporter) Stream(id, model, endpoint string) timing.Observer {
	return &stream{latencies: e.series.latencies(model, endpoint), id: id}
}

// Step implements timing.Sink.
func (e *Exporter) Step(d time.Duration) { e.series.step.Observe(d.Seconds()) }

// Ended implements timing.Sink.
func (e *Exporter) Ended(r *timing.Record) {
	e.series.ended(r)
	if r.ID != "" {
		e.requests.add(r)
	}
}

// Revised implements timing.Sink.
func (e *Exporter) Revised(r *timing.Record) { e.requests.replace(r) }

// Settled implements timing.Sink.
func (e *Exporter) Settled(r *timing.Record) {
	e.series.settled(r)
	e.opts.File.write(r)
}

// Engine implements timing.Sink. An interval in which nothing happened is not kept.
func (e *Exporter) Engine(r *timing.EngineRecord) {
	e.series.admit(r.Models)
	before := e.engine.Swap(r)
	if before != nil && before.Up == r.Up && before.Engines == r.Engines && !r.Restarted && !busy(r) && !busy(before) {
		return
	}
	e.opts.File.write(r)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.intervals = append(e.intervals[max(0, len(e.intervals)+1-keptIntervals):], r)
}

// LastFetch returns what the latest fetch of vLLM's metrics said, or nil before the first.
func (e *Exporter) LastFetch() *timing.EngineRecord { return e.engine.Load() }

func busy(r *timing.EngineRecord) bool {
	for _, v := range []*float64{r.Running, r.Waiting, r.Steps, r.OutputTokens} {
		if v != nil && *v > 0 {
			return true
		}
	}
	return r.TTFT != nil
}
