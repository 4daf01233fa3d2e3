// Package vllm reads what vLLM says of itself, in every version: its /metrics and its spans.
// It hands timing plain values, and knows nothing of the proxy.
package vllm

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"ttftproxy/timing"
)

// Metrics is one reply of vLLM's /metrics.
type Metrics struct {
	// Text is in Prometheus's text format: as it was sent, unless that was OpenMetrics.
	Text []byte
	// OpenMetrics says that it was, as from vLLM's Rust frontend, which creates a series at its first sample.
	OpenMetrics bool
	// Families parses all of Text, the first time that a scrape needs it. It is nil if that fails.
	Families func() map[string]*dto.MetricFamily

	totals map[string]*dto.MetricFamily
}

// ParseMetrics reads Prometheus's text format or OpenMetrics. It skips the buckets, which are nine
// tenths of the work and of no use to the join: on one core, tokens wait while this runs.
func ParseMetrics(text []byte) (*Metrics, error) {
	open := isOpenMetrics(text)
	if open {
		text = fromOpenMetrics(text)
	}
	var short []byte
	for line := range bytes.Lines(text) {
		name, _, _ := bytes.Cut(line, []byte("{"))
		if !bytes.HasSuffix(name, []byte("_bucket")) && !bytes.Contains(name, []byte("_created")) && !bytes.HasPrefix(line, []byte("# HELP ")) {
			short = append(short, line...)
		}
	}
	totals, err := parse(short)
	if err == nil && len(totals) == 0 && !open {
		err = errors.New("the reply has no series")
	}
	if err != nil {
		return nil, err
	}
	return &Metrics{Text: text, OpenMetrics: open, totals: totals, Families: sync.OnceValue(func() map[string]*dto.MetricFamily {
		all, _ := parse(text)
		return all
	})}, nil
}

func parse(text []byte) (families map[string]*dto.MetricFamily, err error) {
	defer func() {
		if p := recover(); p != nil {
			families, err = nil, fmt.Errorf("not Prometheus text: %v", p)
		}
	}()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if families, err = parser.TextToMetricFamilies(bytes.NewReader(text)); err != nil {
		return nil, errors.New("the reply is not Prometheus text") // the parser's error would quote it
	}
	return families, nil
}

// Snapshot adds up the series over engines. Of a renamed series it reads one name only, since some
// versions export both.
func (m *Metrics) Snapshot() *timing.Snapshot {
	s := &timing.Snapshot{
		Started:       m.sum("process_start_time_seconds"),
		TTFT:          m.total("vllm:time_to_first_token_seconds"),
		ITL:           m.total("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
		Queue:         m.total("vllm:request_queue_time_seconds"),
		Prefill:       m.total("vllm:request_prefill_time_seconds"),
		TPOT:          m.total("vllm:request_time_per_output_token_seconds"),
		E2E:           m.total("vllm:e2e_request_latency_seconds"),
		Steps:         math.NaN(),
		PrefixQueries: m.sum("vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"),
		PrefixHits:    m.sum("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
		Preemptions:   m.sum("vllm:num_preemptions_total"),
		PromptTokens:  m.sum("vllm:prompt_tokens_total"),
		OutputTokens:  m.sum("vllm:generation_tokens_total"),
		Running:       m.sum("vllm:num_requests_running"),
		Waiting:       m.sum("vllm:num_requests_waiting"),

		ExternalQueries: m.sum("vllm:external_prefix_cache_queries_total"),
		ExternalHits:    m.sum("vllm:external_prefix_cache_hits_total"),
	}
	kv := []string{"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"}
	s.KVUsage = m.sum(kv...) / float64(len(m.series(kv...)))
	if steps := "vllm:iteration_tokens_total"; m.series(steps) != nil {
		s.Steps = float64(m.total(steps).Count)
	}
	for _, series := range m.series("vllm:num_requests_waiting_by_reason") {
		if label(series, "reason") != "capacity" {
			s.Deferred += valueOf(series)
		}
	}
	engines, models := map[string]bool{}, map[string]bool{}
	for _, series := range m.series("vllm:time_to_first_token_seconds") {
		if series.Histogram != nil {
			engines[label(series, "engine")], models[label(series, "model_name")] = true, true
		}
	}
	if m.OpenMetrics { // an engine that has served nothing has no TTFT series yet
		for _, series := range m.series("vllm:num_requests_running") {
			engines[label(series, "engine")], models[label(series, "model_name")] = true, true
		}
	}
	delete(models, "")
	if sum := s.TTFT.Sum + s.ITL.Sum; !math.IsNaN(sum) && !math.IsInf(sum, 0) {
		s.Engines, s.Models = len(engines), slices.Sorted(maps.Keys(models))
	}
	return s
}

// series returns those of the first name that has any.
func (m *Metrics) series(names ...string) []*dto.Metric {
	for _, name := range names {
		if series := m.totals[name].GetMetric(); len(series) > 0 {
			return series
		}
	}
	return nil
}

func (m *Metrics) sum(names ...string) float64 {
	all := m.series(names...)
	if all == nil {
		return math.NaN()
	}
	var sum float64
	for _, series := range all {
		sum += valueOf(series)
	}
	return sum
}

func valueOf(series *dto.Metric) float64 {
	return series.GetGauge().GetValue() + series.GetCounter().GetValue() + series.GetUntyped().GetValue()
}

func (m *Metrics) total(names ...string) (t timing.Total) {
	for _, series := range m.series(names...) {
		h := series.GetHistogram()
		t.Sum, t.Count = t.Sum+h.GetSampleSum(), t.Count+int(h.GetSampleCount())+int(h.GetSampleCountFloat())
	}
	return t
}

func label(series *dto.Metric, name string) string {
	for _, pair := range series.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}
