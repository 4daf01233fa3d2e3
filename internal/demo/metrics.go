package demo

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are one engine's, under vLLM's names and with its coarse buckets.
type metrics struct {
	running, waiting, kvUsage                                         prometheus.Gauge
	queries, hits, preemptions, promptTokens, outputTokens, successes prometheus.Counter
	ttft, itl, queue, prefill, e2e, iteration                         prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer, o Options, rank int) *metrics {
	auto := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"model_name": o.Model, "engine": strconv.Itoa(rank)}, registry))
	const help = "Simulated."
	gauge := func(name string) prometheus.Gauge {
		return auto.NewGauge(prometheus.GaugeOpts{Name: "vllm:" + name, Help: help})
	}
	counter := func(name string) prometheus.Counter {
		return auto.NewCounter(prometheus.CounterOpts{Name: "vllm:" + name, Help: help})
	}
	histogram := func(name string, buckets ...float64) prometheus.Histogram {
		return auto.NewHistogram(prometheus.HistogramOpts{Name: "vllm:" + name, Help: help, Buckets: buckets})
	}
	auto.NewGauge(prometheus.GaugeOpts{Name: "vllm:cache_config_info", Help: help, ConstLabels: prometheus.Labels{
		"block_size": strconv.Itoa(blockTokens), "kv_cache_size_tokens": strconv.Itoa(o.KVTokens), "enable_prefix_caching": "True",
	}}).Set(1)
	request := []float64{0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60}
	return &metrics{
		running: gauge("num_requests_running"), waiting: gauge("num_requests_waiting"), kvUsage: gauge("kv_cache_usage_perc"),
		queries: counter("prefix_cache_queries_total"), hits: counter("prefix_cache_hits_total"),
		preemptions: counter("num_preemptions_total"), successes: counter("request_success_total"),
		promptTokens: counter("prompt_tokens_total"), outputTokens: counter("generation_tokens_total"),
		ttft:      histogram("time_to_first_token_seconds", 0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
		itl:       histogram("inter_token_latency_seconds", 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5),
		queue:     histogram("request_queue_time_seconds", request...),
		prefill:   histogram("request_prefill_time_seconds", request...),
		e2e:       histogram("e2e_request_latency_seconds", request...),
		iteration: histogram("iteration_tokens_total", 1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048),
	}
}
