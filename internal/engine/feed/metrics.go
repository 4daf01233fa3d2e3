// Package feed reads what an engine says of itself: its /metrics and its version.
// It hands timing plain values, and knows nothing of the proxy.
package feed

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/polite"
	"ttftproxy/timing"
)

// Metrics is one reply of vLLM's /metrics.
type Metrics struct {
	// Text is in Prometheus's text format: as it was sent, unless that was OpenMetrics.
	Text []byte
	// OpenMetrics says that it was, as from vLLM's Rust frontend, which creates a series at its first sample.
	OpenMetrics bool
	// Families parses all of Text, the first time that a scrape needs it.
	Families func() (map[string]*dto.MetricFamily, error)

	totals map[string]*dto.MetricFamily
	bytes  int // that it takes
}

// ParseMetrics reads Prometheus's text format or OpenMetrics. It skips the buckets, which are nine
// tenths of the work and of no use to the join. It refuses a text that would take more than maxBytes once parsed.
func ParseMetrics(text []byte, maxBytes int) (*Metrics, error) {
	size := parsedBytes(text)
	if size > maxBytes {
		return nil, errors.New("the reply has more series than limits.memory leaves room for")
	}
	open := isOpenMetrics(text)
	if open {
		text = fromOpenMetrics(text)
	}
	var short []byte
	for line := range lines(text) {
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
	return &Metrics{Text: text, OpenMetrics: open, totals: totals, bytes: size, Families: sync.OnceValues(func() (map[string]*dto.MetricFamily, error) { return parse(text) })}, nil
}

// lines yields those of a text, with pauses.
func lines(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		i := 0
		for line := range bytes.Lines(text) {
			i++
			if polite.Each(i); !yield(line) {
				return
			}
		}
	}
}

// parsedBytes is about the memory that a text takes, with its totals and its families.
func parsedBytes(text []byte) int {
	const bucket, series, label = 120, 500, 250
	total, last := 2*len(text), []byte(nil)
	for line := range lines(text) {
		// A histogram's labels are kept once for all its buckets.
		before, after, isBucket := bytes.Cut(line, []byte(`le="`))
		_, after, _ = bytes.Cut(after, []byte(`"`))
		after, _, _ = bytes.Cut(after, []byte("}"))
		if isBucket && len(last) == len(before)+len(after) && bytes.HasPrefix(last, before) && bytes.HasSuffix(last, after) {
			total += bucket
			continue
		}
		total, last = total+series+label*bytes.Count(line, []byte(`="`)), append(append(last[:0], before...), after...)
	}
	return total
}

func parse(text []byte) (families map[string]*dto.MetricFamily, err error) {
	defer func() {
		if p := recover(); p != nil {
			families, err = nil, fmt.Errorf("not Prometheus text: %v", p)
		}
	}()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if families, err = parser.TextToMetricFamilies(polite.Reader{Reader: bytes.NewReader(text)}); err != nil {
		return nil, errors.New("the reply is not Prometheus text") // the parser's error would quote it
	}
	return families, nil
}

// Snapshot adds up the series over engines.
func (m *Metrics) Snapshot(names engine.Series) *timing.Snapshot {
	s := &timing.Snapshot{
		Started: m.sum("process_start_time_seconds"),
		TTFT:    m.total(names.TTFT...), ITL: m.total(names.ITL...), Queue: m.total(names.Queue...),
		Prefill: m.total(names.Prefill...), TPOT: m.total(names.TPOT...), E2E: m.total(names.E2E...),

		PrefixQueries: m.sum(names.PrefixQueries...), PrefixHits: m.sum(names.PrefixHits...),
		ExternalQueries: m.sum(names.ExternalQueries...), ExternalHits: m.sum(names.ExternalHits...),
		PromptTokens: m.sum(names.PromptTokens...), OutputTokens: m.sum(names.OutputTokens...),
		Running: m.sum(names.Running...), Waiting: m.sum(names.Waiting...), Preemptions: m.sum(names.Preemptions...),

		KVUsage: m.sum(names.KVUsage...) / float64(len(m.series(names.KVUsage...))),
		Steps:   math.NaN(),
	}
	if m.series(names.Steps...) != nil {
		s.Steps = float64(m.total(names.Steps...).Count)
	}
	for _, series := range m.series(names.WaitingByReason...) {
		if label(series, "reason") != names.NoRoom {
			s.Deferred += valueOf(series)
		}
	}
	if info := m.series(names.CacheInfo...); len(info) > 0 {
		number := func(name string) int {
			n, _ := strconv.ParseUint(label(info[0], name), 10, 31) // vLLM writes None for what it does not know
			return int(n)
		}
		s.KVTokens = cmp.Or(number(names.CacheTokens), number(names.CacheBlocks)*number(names.BlockSize))
	}
	if sum := s.TTFT.Sum + s.ITL.Sum; !math.IsNaN(sum) && !math.IsInf(sum, 0) {
		s.Engines, s.Models = m.enginesAndModels(names)
	}
	return s
}

func (m *Metrics) enginesAndModels(names engine.Series) (int, []string) {
	all := slices.DeleteFunc(slices.Clone(m.series(names.TTFT...)), func(s *dto.Metric) bool { return s.Histogram == nil })
	if m.OpenMetrics { // an engine that has served nothing has no TTFT series yet
		all = append(all, m.series(names.Running...)...)
	}
	engines, models := map[string]bool{}, map[string]bool{}
	for _, series := range all {
		engines[label(series, names.EngineLabel)], models[label(series, names.ModelLabel)] = true, true
	}
	delete(models, "")
	return len(engines), slices.Sorted(maps.Keys(models))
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
