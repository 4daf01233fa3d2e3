package feed

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"

	"ttftproxy/internal/engine"
	"ttftproxy/timing"
)

// Snapshot adds up the series over engines.
func (m *Metrics) Snapshot(names engine.Series) *timing.Snapshot {
	return reading{m, names}.snapshot()
}

// reading is some metrics, read in one dialect.
type reading struct {
	*Metrics
	names engine.Series
}

func (m reading) snapshot() *timing.Snapshot {
	names := m.names
	s := &timing.Snapshot{
		Started: m.sum("process_start_time_seconds"),
		TTFT:    total(m.streaming(m.series(names.TTFT...))), ITL: m.total(names.ITL...), Queue: m.total(names.Queue...),
		Prefill: m.total(names.Prefill...), TPOT: m.total(names.TPOT...), E2E: m.total(names.E2E...),

		PrefixQueries: m.sum(names.PrefixQueries...), PrefixHits: m.sum(names.PrefixHits...),
		ExternalQueries: m.sum(names.ExternalQueries...), ExternalHits: m.sum(names.ExternalHits...),
		PromptTokens: m.sum(names.PromptTokens...), OutputTokens: m.sum(names.OutputTokens...),
		Running: m.sum(names.Running...), Waiting: m.sum(names.Waiting...), Preemptions: m.sum(names.Preemptions...),

		KVUsage: m.sum(names.KVUsage...) / float64(len(m.series(names.KVUsage...))),
		Steps:   m.sum(names.StepCount...),
	}
	if m.series(names.CachedPromptTokens...) != nil {
		s.PrefixHits = m.sum(names.CachedPromptTokens...)
		s.PromptTokens += s.PrefixHits
		s.PrefixQueries = s.PromptTokens
	}
	if m.series(names.Steps...) != nil {
		s.Steps = float64(m.total(names.Steps...).Count)
	}
	if seconds := m.sum(names.DecodeSeconds...); seconds >= 0 && s.OutputTokens >= 0 {
		s.ITL = timing.Total{Sum: seconds, Count: int(s.OutputTokens)}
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
		s.Engines, s.Models = m.enginesAndModels()
	}
	return s
}

func (m reading) enginesAndModels() (int, []string) {
	names := m.names
	all := slices.Clone(m.series(names.Engines...))
	if slices.Equal(names.Engines, names.TTFT) {
		all = slices.DeleteFunc(all, func(s *dto.Metric) bool { return s.Histogram == nil })
	}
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
func (m reading) series(names ...string) []*dto.Metric {
	for _, name := range names {
		if series := m.totals[name].GetMetric(); len(series) > 0 {
			return m.oneOfEachEngine(m.withoutParts(series))
		}
	}
	return nil
}

// withoutParts leaves out the parts of a gauge that has their total too. A counter has no such total: there, the
// label is empty for the requests that have none.
func (m reading) withoutParts(all []*dto.Metric) []*dto.Metric {
	isPart := func(series *dto.Metric) bool { return label(series, m.names.PartLabel) != "" }
	if m.names.PartLabel == "" || all[0].Counter != nil || all[0].Histogram != nil {
		return all
	}
	if totals := slices.DeleteFunc(slices.Clone(all), isPart); len(totals) > 0 {
		return totals
	}
	return all
}

// oneOfEachEngine leaves out the series that differ from an earlier one only in their ranks.
func (m reading) oneOfEachEngine(all []*dto.Metric) []*dto.Metric {
	if m.names.RankLabels == nil {
		return all
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(all), func(series *dto.Metric) bool {
		var key strings.Builder
		for _, pair := range series.GetLabel() {
			if !slices.Contains(m.names.RankLabels, pair.GetName()) {
				key.WriteString(pair.GetName() + "=" + pair.GetValue() + "\x00")
			}
		}
		repeated := seen[key.String()]
		seen[key.String()] = true
		return repeated
	})
}

// streaming leaves out the series of requests that did not stream, of which the edge sees no first token.
func (m reading) streaming(all []*dto.Metric) []*dto.Metric {
	return slices.DeleteFunc(slices.Clone(all), func(s *dto.Metric) bool { return strings.EqualFold(label(s, m.names.StreamingLabel), "false") })
}

func (m reading) sum(names ...string) float64 {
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

func (m reading) total(names ...string) timing.Total { return total(m.series(names...)) }

func total(histograms []*dto.Metric) (t timing.Total) {
	for _, series := range histograms {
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
