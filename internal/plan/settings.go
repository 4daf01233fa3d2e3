package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ttftproxy/internal/model"
)

// The settings, by vLLM's flags. The last two have none.
const (
	TokenBudget     = "max-num-batched-tokens"
	LongPrefill     = "long-prefill-token-threshold"
	MaxSequences    = "max-num-seqs"
	Async           = "async-scheduling"
	Engines         = "data-parallel-size"
	ActiveSequences = "max-num-active-seqs"
	QueuedRequests  = "max-num-queued-reqs"
	QueuedTokens    = "max-num-queued-tokens"
	KVTokens        = "kv-cache-tokens"
	WhenAlone       = "threshold-when-alone" // whether LongPrefill holds for the only request in the engine
)

// What can be set of a fleet.
const (
	Replicas = "replicas"
	Routing  = "routing"
)

var flags = []string{TokenBudget, LongPrefill, MaxSequences, Async, Engines, KVTokens, ActiveSequences, QueuedRequests, QueuedTokens, WhenAlone}

// IsSwitch reports whether a flag is on or off, and no number.
func IsSwitch(flag string) bool { return flag == Async || flag == WhenAlone }

// Where a setting's value came from.
const (
	fromLedger  = "ledger"
	fromMetrics = "metrics"
	fromRecords = "records"
	assumed     = "assumed"
	given       = "set"
)

// Setting is a flag's value. For a switch, 1 is on; for a limit, 0 is none.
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

// Notable leaves out the rare settings that nothing is known of.
func (s Settings) Notable() Settings {
	return slices.DeleteFunc(slices.Clone(s), func(setting Setting) bool {
		return setting.Source == assumed && slices.Index(flags, setting.Flag) > slices.Index(flags, KVTokens)
	})
}

// launch is about how long, in milliseconds, Python takes to start a step's kernels one by one, as it must for long prompts.
const launch = 10

func (s Settings) server(costs model.Costs) model.Server {
	sequences := s.Get(MaxSequences)
	return model.Server{
		Engines: s.Get(Engines), Costs: costs, Launch: launch, MostRequests: s.Get(QueuedRequests), MostPromptTokens: s.Get(QueuedTokens),
		Settings: model.Settings{
			TokenBudget: s.Get(TokenBudget), LongPrefill: s.Get(LongPrefill), MaxSequences: min(sequences, cmp.Or(s.Get(ActiveSequences), sequences)),
			KVTokens: s.Get(KVTokens), Async: s.Get(Async) == 1, WholeIfAlone: s.Get(WhenAlone) == 0,
		},
	}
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
	if IsSwitch(s.Flag) {
		if slices.Contains([]string{"true", "on", "1", "yes", ""}, value) {
			s.Value = 1
		} else if !slices.Contains([]string{"false", "off", "0", "no", "none"}, value) {
			return s, fmt.Errorf("%s takes true or false, not %q", s.Flag, value)
		}
		return s, nil
	}
	bounds := map[string][2]int{
		TokenBudget: {16, 1 << 24}, LongPrefill: {0, 1 << 24}, MaxSequences: {1, 1 << 16}, Engines: {1, 64}, KVTokens: {0, 1 << 30},
		ActiveSequences: {0, 1 << 16}, QueuedRequests: {0, 1 << 24}, QueuedTokens: {0, 1 << 30},
	}[s.Flag]
	s.Value, err = parseNumber(s.Flag, value, bounds[0], bounds[1])
	return s, err
}
