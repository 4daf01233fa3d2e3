package export

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"ttftproxy/internal/polite"
)

// politeRegisterer makes a registry pause between the histograms that it gathers, of which there can be thousands.
type politeRegisterer struct{ prometheus.Registerer }

func (r politeRegisterer) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		r.Registerer.MustRegister(politeCollector{c})
	}
}

type politeCollector struct{ prometheus.Collector }

// Collect takes all of a vector's metrics before it passes any on. The vector is locked meanwhile, and a request
// with new labels would wait for it.
func (c politeCollector) Collect(out chan<- prometheus.Metric) {
	collected := make(chan prometheus.Metric, 64)
	go func() {
		defer close(collected)
		c.Collector.Collect(collected)
	}()
	var all []prometheus.Metric
	for m := range collected {
		all = append(all, m)
	}
	for _, m := range all {
		out <- politeMetric{m}
	}
}

type politeMetric struct{ prometheus.Metric }

func (m politeMetric) Write(out *dto.Metric) error {
	polite.Pause()
	return m.Metric.Write(out)
}
