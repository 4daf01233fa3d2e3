package export

import (
	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/timing"
)

// totals are the metrics that are read from elsewhere at each scrape.
type totals struct{ *Exporter }

// Describe sends nothing, which makes this an unchecked collector.
func (totals) Describe(chan<- *prometheus.Desc) {}

func (t totals) Collect(out chan<- prometheus.Metric) {
	stats := t.source.Stats()
	single := func(kind prometheus.ValueType, name, help string, v int) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, nil), kind, float64(v))
	}
	counters := func(name, help, label string, counts map[string]int) {
		desc := prometheus.NewDesc(prefix+name, help, []string{label}, nil)
		for value, n := range counts {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), value)
		}
	}

	gap := prometheus.NewDesc(prefix+"gap_seconds", "The edge's time to first token less a time of the engine's.", []string{"versus"}, nil)
	for versus, total := range map[string]timing.Total{
		"engine_ttft": stats.GapTTFT, "engine_iteration": stats.GapIteration, "first_step": t.series.firstStepGap(),
	} {
		out <- prometheus.MustNewConstSummary(gap, uint64(total.Count), total.Sum, nil, versus)
	}
	single(prometheus.GaugeValue, "requests_in_flight", "Requests being proxied.", stats.InFlight)
	single(prometheus.CounterValue, "first_chunks_total", "First chunks, one for each choice: what the engine_ttft gap could cover.", stats.FirstChunks)
	counters("gap_dropped_total", "First chunks left out of the engine_ttft gap.", "reason", stats.Dropped)
	counters("spans_total", "vLLM's spans, by what became of them.", "result", stats.Spans)
	single(prometheus.GaugeValue, "records_waiting", "Records that are waiting for their span.", stats.WaitingForSpans)
	single(prometheus.GaugeValue, "step_clock_trusted", "Whether the step clock agrees with vLLM's count of steps.", flag(stats.StepClockDoubt == ""))
	if b := t.opts.Budget; b != nil {
		single(prometheus.GaugeValue, "memory_budget_bytes", "The peak resident size that the proxy keeps within.", b.Total())
		single(prometheus.GaugeValue, "memory_claimed_bytes", "What connections, requests and their measuring have claimed of it.", b.Used())
		counters("memory_shed_total", "What was given up to stay within the memory budget.", "what", b.Refusals())
	}
	if f := t.opts.File; f != nil {
		single(prometheus.CounterValue, "records_written_total", "Lines written to the record file.", int(f.written.Load()))
		counters("records_dropped_total", "Lines that did not reach the record file.", "reason",
			map[string]int{"queue_full": int(f.overflowed.Load()), "write_error": int(f.failed.Load())})
	}
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
