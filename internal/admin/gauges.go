package admin

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"ttftproxy/export"
	"ttftproxy/timing"
)

// gauges returns the series that no sink keeps, since they are read from elsewhere at each scrape.
func (p *Routes) gauges(audience export.Audience, engineUp bool) []*dto.MetricFamily {
	var all []prometheus.Metric
	stats := p.proxy.Meter.Stats()
	single := func(kind prometheus.ValueType, name, help string, v int) {
		all = append(all, prometheus.MustNewConstMetric(prometheus.NewDesc(export.Prefix+name, help, nil, nil), kind, float64(v)))
	}
	counters := func(name, help, label string, counts map[string]int) {
		desc := prometheus.NewDesc(export.Prefix+name, help, []string{label}, nil)
		for value, n := range counts {
			all = append(all, prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), value))
		}
	}
	var firstStep timing.Total
	firstStep.Sum, firstStep.Count = p.proxy.Exporter.FirstStepGap()
	gap := prometheus.NewDesc(export.Prefix+"gap_seconds", "The edge's time to first token less a time of the engine's.", []string{"versus"}, nil)
	for versus, total := range map[string]timing.Total{"engine_ttft": stats.GapTTFT, "engine_iteration": stats.GapIteration, "first_step": firstStep} {
		all = append(all, prometheus.MustNewConstSummary(gap, uint64(total.Count), total.Sum, nil, versus))
	}
	if !p.proxy.isFront() {
		single(prometheus.GaugeValue, "engine_up", "Whether vLLM's /metrics could be read for this scrape.", oneIf(engineUp))
	}
	if audience != export.Anyone && p.proxy.Instance != "" {
		desc := prometheus.NewDesc(export.Prefix+"instance_info", "The proxy's name in its records.", []string{"name"}, nil)
		all = append(all, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, 1, strings.ToValidUTF8(p.proxy.Instance, "?")))
	}
	if target := p.proxy.TTFTTarget; target > 0 {
		desc := prometheus.NewDesc(export.Prefix+"ttft_target_seconds", "The p95 TTFT above which the alert fires, from metrics.ttft_target.", nil, nil)
		all = append(all, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, target.Seconds()))
	}
	single(prometheus.GaugeValue, "requests_in_flight", "Requests being proxied.", stats.InFlight)
	single(prometheus.CounterValue, "first_chunks_total", "First chunks, one for each choice: what the engine_ttft gap could cover.", stats.FirstChunks)
	counters("gap_dropped_total", "First chunks left out of the engine_ttft gap.", "reason", stats.Dropped)
	counters("spans_total", "vLLM's spans, by what became of them.", "result", stats.Spans)
	single(prometheus.GaugeValue, "records_waiting", "Records that are waiting for their span.", stats.WaitingForSpans)
	single(prometheus.GaugeValue, "step_clock_trusted", "Whether the step clock agrees with vLLM's count of steps.", oneIf(stats.StepClockDoubt == ""))
	if b := p.proxy.Budget; b != nil {
		single(prometheus.GaugeValue, "memory_budget_bytes", "The peak resident size that the proxy keeps within.", b.Total())
		single(prometheus.GaugeValue, "memory_claimed_bytes", "What connections, requests and their measuring have claimed of it.", b.Used())
		counters("memory_shed_total", "What was given up to stay within the memory budget.", "what", b.Refusals())
	}
	if p.proxy.File != nil {
		written, dropped := p.proxy.File.Counts()
		single(prometheus.CounterValue, "records_written_total", "Lines written to the record file.", written)
		counters("records_dropped_total", "Lines that did not reach the record file.", "reason", dropped)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, m := range all {
			out <- m
		}
	}))
	families, _ := registry.Gather() // these are consistent
	return families
}

func oneIf(on bool) int {
	if on {
		return 1
	}
	return 0
}
