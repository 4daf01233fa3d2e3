package plan

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// The settings, by vLLM's flags. The last has none of its own.
const (
	TokenBudget  = "max-num-batched-tokens"
	LongPrefill  = "long-prefill-token-threshold"
	MaxSequences = "max-num-seqs"
	Async        = "async-scheduling"
	Engines      = "data-parallel-size"
	KVTokens     = "kv-cache-tokens"
)

// What can be set of a fleet.
const (
	Replicas = "replicas"
	Routing  = "routing"
)

var flags = []string{TokenBudget, LongPrefill, MaxSequences, Async, Engines, KVTokens}

// Where a setting's value came from.
const (
	fromLedger  = "ledger"
	fromMetrics = "metrics"
	fromRecords = "records"
	assumed     = "assumed"
	given       = "set"
)

// What is assumed where nothing shows: vLLM's defaults on most GPUs.
const defaultBudget, defaultSequences = 2048, 256

// leastLikelyBudget is the least that is believed without the simulation's fitting better for it.
const leastLikelyBudget = 1024

// Setting is a flag's value. For async-scheduling, 1 is on; for a threshold or the KV cache, 0 is no limit.
type Setting struct {
	Flag   string `json:"flag"`
	Value  int    `json:"value"`
	Source string `json:"source"`
	Was    *int   `json:"was,omitempty"` // in the recording, if it is set
}

// Settings has one for each flag, in a fixed order.
type Settings []Setting

// Get returns a flag's value.
func (s Settings) Get(flag string) int { return s.find(flag).Value }

func (s Settings) find(flag string) *Setting { return &s[slices.Index(flags, flag)] }

func (s Settings) with(flag string, value int, source string) Settings {
	s = slices.Clone(s)
	setting := s.find(flag)
	if source == given && setting.Was == nil {
		setting.Was = new(setting.Value)
	}
	setting.Value, setting.Source = value, source
	return s
}

func (s Settings) server(costs model.Costs) model.Server {
	return model.Server{Engines: s.Get(Engines), Costs: costs, Settings: model.Settings{
		TokenBudget: s.Get(TokenBudget), LongPrefill: s.Get(LongPrefill), MaxSequences: s.Get(MaxSequences),
		KVTokens: s.Get(KVTokens), Async: s.Get(Async) == 1,
	}}
}

// Change takes FLAG=VALUE, as in replicas=3, max-num-seqs=64 or --async-scheduling=false.
func (q *Question) Change(text string) (err error) {
	name, value, _ := strings.Cut(text, "=")
	name, value = strings.ReplaceAll(strings.TrimLeft(strings.TrimSpace(name), "-"), "_", "-"), strings.ToLower(strings.TrimSpace(value))
	switch name {
	case Replicas:
		q.Replicas, err = parseNumber(name, value, 1, mostReplicas)
	case Routing:
		q.Routing, err = parseRouting(value)
	default:
		var s Setting
		if s, err = parseSetting(name, value); err == nil {
			q.Set = append(q.Set, s)
		}
	}
	return err
}

func parseRouting(value string) (model.Routing, error) {
	routing := model.Routing(strings.ReplaceAll(value, "_", "-"))
	if !slices.Contains([]model.Routing{model.RoundRobin, model.LeastRequests, model.Prefix}, routing) {
		return "", fmt.Errorf("%s takes %s, %s or %s, not %q", Routing, model.RoundRobin, model.LeastRequests, model.Prefix, value)
	}
	return routing, nil
}

func parseNumber(name, value string, least, most int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s takes a whole number from %d to %d, not %q", name, least, most, value)
	}
	return n, nil
}

func parseSetting(name, value string) (s Setting, err error) {
	s = Setting{Flag: name, Source: given}
	if s.Flag == "no-"+Async && value == "" {
		s.Flag, value = Async, "off"
	}
	if !slices.Contains(flags, s.Flag) {
		return s, fmt.Errorf("%q cannot be simulated; these can: %s, %s, %s", name, strings.Join(flags, ", "), Replicas, Routing)
	}
	if s.Flag == Async {
		if slices.Contains([]string{"true", "on", "1", "yes", ""}, value) {
			s.Value = 1
		} else if !slices.Contains([]string{"false", "off", "0", "no", "none"}, value) {
			return s, fmt.Errorf("%s takes true or false, not %q", s.Flag, value)
		}
		return s, nil
	}
	bounds := map[string][2]int{
		TokenBudget: {16, 1 << 24}, LongPrefill: {0, 1 << 24}, MaxSequences: {1, 1 << 16}, Engines: {1, 64}, KVTokens: {0, 1 << 30},
	}[s.Flag]
	s.Value, err = parseNumber(s.Flag, value, bounds[0], bounds[1])
	return s, err
}

// findSettings reads what shows in the ledger and the metrics. Where several settings could have made
// what was seen, the one whose simulation is nearest to the recording wins.
func (m *simulation) findSettings() {
	seen := m.costs.limits
	running, engines := 0, 1
	for _, server := range m.servers {
		running = max(running, int(server.Intervals.Peak(func(in *store.Interval) stats.Value { return in.Running }).Or(0)))
		engines = max(engines, server.Engines)
	}
	sequences := max(1, seen.sequences, running/engines)
	m.settings = Settings{
		{Flag: TokenBudget, Value: max(defaultBudget, powerOfTwoAbove(0.9*seen.stepTokens)), Source: assumed},
		{Flag: LongPrefill, Source: assumed},
		{Flag: MaxSequences, Value: max(defaultSequences, powerOfTwoAbove(float64(sequences))), Source: assumed},
		{Flag: Async, Value: 1, Source: assumed},
		{Flag: Engines, Value: engines, Source: fromMetrics},
		{Flag: KVTokens, Source: assumed},
	}
	if sizes := cacheSizes(m.servers); len(sizes) > 0 {
		m.settings = m.settings.with(KVTokens, sizes[(len(sizes)-1)/2], fromMetrics)
	}
	if seen.ahead > seen.behind {
		m.settings = m.settings.with(Async, 1, fromLedger)
	} else {
		m.prefer(m.settings.with(Async, 0, fromLedger))
	}
	var limited []Settings
	for _, most := range slices.Compact([]int{sequences, max(1, running/engines), max(1, sequences-1), sequences + 1}) {
		limited = append(limited, m.settings.with(MaxSequences, most, fromLedger))
	}
	// The most that ran were the limit only if somebody waited.
	waited := func(r *store.Row) bool { return float64(r.Causes.NoRoom+r.Causes.Unexplained) > 1.5*m.step }
	if slices.ContainsFunc(m.rows, waited) {
		m.prefer(limited...)
	}
	m.findChunking(seen)
}

// findChunking tells whether long prompts were cut by the budget, or by a threshold below it, which lets later prompts overtake them.
func (m *simulation) findChunking(seen limits) {
	if len(seen.chunks) == 0 {
		return
	}
	slices.Sort(seen.chunks)
	fullest, threshold := roundSetting(seen.stepTokens), roundSetting(model.Median(seen.chunks))
	shared := m.settings.with(LongPrefill, threshold, fromLedger).with(TokenBudget, max(m.settings.Get(TokenBudget), 2*threshold), assumed)
	// A prompt's first step has only what the one before it left of the budget.
	tokens := roundSetting(stats.Quantile(seen.chunks, 0.75))
	cut := m.settings.with(TokenBudget, tokens, fromLedger).with(LongPrefill, 0, fromLedger)
	if 4*fullest <= 5*tokens && tokens >= leastLikelyBudget {
		m.settings = cut
	}
	m.prefer(cut, cut.with(TokenBudget, fullest, fromLedger), shared, shared.with(TokenBudget, max(threshold, fullest), fromLedger))
}

// prefer takes other settings if they fit the recording clearly better. Of those that fit alike, it takes the first.
func (m *simulation) prefer(others ...Settings) {
	best := m.distance(m.settings)
	for _, s := range others {
		if d := m.distance(s); d < 0.9*best {
			m.settings, best = s, d
		}
	}
}

// distance is the mean error of a request's simulated TTFT, with a large one counted by its ratio.
func (m *simulation) distance(s Settings) float64 {
	sample := *m.workload
	sample.rows = m.rows[:min(len(m.rows), calibrationRequests)] // links lead only to earlier rows
	var distance stats.Average
	simulated := sample.simulate(m.asRecorded(s.server(m.costs.Costs)), 1, 1)
	for i, r := range sample.rows {
		distance.Add(stats.Value(math.Abs(math.Log(float64(simulated.at(i).ttft / r.TTFT)))))
	}
	return distance.Mean()
}

// calibrationRequests bounds the time that finding the settings takes.
const calibrationRequests = 20_000

func powerOfTwoAbove(v float64) int { return 1 << int(math.Ceil(math.Log2(min(max(1, v), 1<<24)))) }

// roundSetting returns what someone is likely to have typed: a power of two if one is near, or else two digits.
func roundSetting(v float64) int {
	v = min(max(16, v), 1<<24)
	if power := math.Exp2(math.Round(math.Log2(v))); math.Abs(v/power-1) < 0.12 {
		return int(power)
	}
	unit := math.Pow(10, math.Floor(math.Log10(v))-1)
	return int(unit * math.Round(v/unit))
}
