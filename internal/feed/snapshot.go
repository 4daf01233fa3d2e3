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

// reading is some metrics, read in one dialect.
type reading struct {
	*Metrics
	names engine.Series
}

// Snapshot adds up the series over engines.
func (m *Metrics) Snapshot(names engine.Series) *timing.Snapshot {
	r := reading{m, names}
	s := &timing.Snapshot{
		Started: r.sum("process_start_time_seconds"), OfBalancer: m.OfBalancer(),
		TTFT: total(r.streaming(r.series(names.TTFT...))), ITL: r.total(names.ITL...), Queue: r.total(names.Queue...),
		Prefill: r.total(names.Prefill...), TPOT: r.total(names.TPOT...), E2E: r.total(names.E2E...),

		PrefixQueries: r.sum(names.PrefixQueries...), PrefixHits: r.sum(names.PrefixHits...),
		ExternalQueries: r.sum(names.ExternalQueries...), ExternalHits: r.sum(names.ExternalHits...),
		PromptTokens: r.sum(names.PromptTokens...), OutputTokens: r.sum(names.OutputTokens...),
		Running: r.sum(names.Running...), Waiting: r.sum(names.Waiting...), Preemptions: r.sum(names.Preemptions...),

		KVUsage: r.sum(names.KVUsage...) / float64(len(r.series(names.KVUsage...))),
		Steps:   r.sum(names.StepCount...),
	}
	if r.series(names.CachedPromptTokens...) != nil {
		s.PrefixHits = r.sum(names.CachedPromptTokens...)
		s.PromptTokens += s.PrefixHits
		s.PrefixQueries = s.PromptTokens
	}
	if r.series(names.Steps...) != nil {
		s.Steps = float64(r.total(names.Steps...).Count)
	}
	if seconds := r.sum(names.DecodeSeconds...); seconds >= 0 && s.OutputTokens >= 0 {
		s.ITL = timing.Total{Sum: seconds, Count: int(s.OutputTokens)}
	}
	for _, series := range r.series(names.WaitingByReason...) {
		if label(series, "reason") != names.NoRoom {
			s.Deferred += valueOf(series)
		}
	}
	if info := r.series(names.CacheInfo...); len(info) > 0 {
		number := func(name string) int {
			n, _ := strconv.ParseUint(label(info[0], name), 10, 31) // vLLM writes None for what it does not know
			return int(n)
		}
		s.KVTokens = cmp.Or(number(names.CacheTokens), number(names.CacheBlocks)*number(names.BlockSize))
		s.SmallKV = strings.HasPrefix(label(info[0], names.CacheType), "fp8")
		s.BlockTokens, s.NoPrefixCache = number(names.BlockSize), label(info[0], names.PrefixCaching) == "False"
	}
	if sum := s.TTFT.Sum + s.ITL.Sum; !math.IsNaN(sum) && !math.IsInf(sum, 0) {
		s.Engines, s.Models = r.enginesAndModels()
	}
	return s
}

func (r reading) enginesAndModels() (int, []string) {
	names := r.names
	all := slices.Clone(r.series(names.Engines...))
	if slices.Equal(names.Engines, names.TTFT) {
		all = slices.DeleteFunc(all, func(s *dto.Metric) bool { return s.Histogram == nil })
	}
	if r.OpenMetrics { // an engine that has served nothing has no TTFT series yet
		all = append(all, r.series(names.Running...)...)
	}
	engines, models := map[string]bool{}, map[string]bool{}
	for _, series := range all {
		engines[label(series, names.EngineLabel)], models[label(series, names.ModelLabel)] = true, true
	}
	delete(models, "")
	return len(engines), slices.Sorted(maps.Keys(models))
}

// series returns those of the first name that has any.
func (r reading) series(names ...string) []*dto.Metric {
	for _, name := range names {
		if series := r.totals[name].GetMetric(); len(series) > 0 {
			return r.oneOfEachEngine(r.withoutParts(series))
		}
	}
	return nil
}

// withoutParts leaves out the parts of a gauge that has their total too. A counter has no such total: there, the
// label is empty for the requests that have none.
func (r reading) withoutParts(all []*dto.Metric) []*dto.Metric {
	isPart := func(series *dto.Metric) bool { return label(series, r.names.PartLabel) != "" }
	if r.names.PartLabel == "" || all[0].Counter != nil || all[0].Histogram != nil {
		return all
	}
	if totals := slices.DeleteFunc(slices.Clone(all), isPart); len(totals) > 0 {
		return totals
	}
	return all
}

// oneOfEachEngine leaves out the series that differ from an earlier one only in their ranks.
func (r reading) oneOfEachEngine(all []*dto.Metric) []*dto.Metric {
	if r.names.RankLabels == nil {
		return all
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(all), func(series *dto.Metric) bool {
		var key strings.Builder
		for _, pair := range series.GetLabel() {
			if !slices.Contains(r.names.RankLabels, pair.GetName()) {
				key.WriteString(pair.GetName() + "=" + pair.GetValue() + "\x00")
			}
		}
		repeated := seen[key.String()]
		seen[key.String()] = true
		return repeated
	})
}

// streaming leaves out the series of requests that did not stream, of which the edge sees no first token.
func (r reading) streaming(all []*dto.Metric) []*dto.Metric {
	return slices.DeleteFunc(slices.Clone(all), func(s *dto.Metric) bool { return strings.EqualFold(label(s, r.names.StreamingLabel), "false") })
}

func (r reading) sum(names ...string) float64 {
	all := r.series(names...)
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

func (r reading) total(names ...string) timing.Total { return total(r.series(names...)) }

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
