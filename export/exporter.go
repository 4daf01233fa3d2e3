// Package export has the sinks that pass records on: Prometheus's series and the record file.
package export

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// Options configure an Exporter.
type Options struct {
	Version        string
	Labels         []string // the names of the labels that requests may have
	MaxModels      int      // values of the model label
	MaxLabelValues int      // of each other
	// EnginePeriod makes one engine line of all the fetches in each such period. With 0 each makes its own.
	EnginePeriod time.Duration
	// Buckets is which classic buckets the histograms with a model have: "coarse", "none", or else the fine ones.
	Buckets string
	Budget  *budget.Budget
}

// Exporter is the record.Sink that a meter is given. It keeps the series, and passes everything on to further sinks.
type Exporter struct {
	record.Sinks
	registry  *prometheus.Registry
	series    *series
	health    *health
	lastFetch atomic.Pointer[record.Engine]
	intervals
}

// New returns an Exporter whose series include those in registry.
func New(o Options, registry *prometheus.Registry, further ...record.Sink) *Exporter {
	e := &Exporter{registry: registry, series: newSeries(registry, o), health: new(health), intervals: intervals{period: o.EnginePeriod}}
	e.Sinks = append(record.Sinks{e.series, newCostSeries(registry), e.health}, further...)
	return e
}

// Engine implements record.Sink. An interval in which nothing happened is not passed on.
func (e *Exporter) Engine(r *record.Engine) {
	e.lastFetch.Store(r)
	e.series.sets.admitServed(r.Models)
	for _, line := range e.addFetch(r) {
		e.Sinks.Engine(line)
	}
}

// Flush passes on the engine line of a period that is not over. It is called before the record file is closed.
func (e *Exporter) Flush() {
	for _, line := range e.endPeriod() {
		e.Sinks.Engine(line)
	}
}

// LastFetch returns what the latest fetch of the engine's metrics said, or nil before the first.
func (e *Exporter) LastFetch() *record.Engine { return e.lastFetch.Load() }
