// Package engine holds all that is particular to one kind of inference engine, as plain data. The
// rest of the proxy asks a Dialect, and names no series or flag itself. It imports only the standard library.
package engine

import "cmp"

// Dialect describes one kind of engine.
type Dialect struct {
	Kind string // in engine.kind and in records
	Name string // in a sentence

	// Owner is the owned_by of its models, and ServerHeader its Server header, if that tells.
	Owner, ServerHeader string
	MetricsPath         string

	Headers HeaderHabit
	// Ledger says that its streams show its steps, and that prompts are worked on within those.
	Ledger bool
	// Slots says that a request waits for one of a fixed number of slots. The engine times the prompt from
	// when it has one, so the time before that is its queue.
	Slots bool
	// PagedCache says that its prefix cache is as model.Cache has it, and that it counts a prompt's tokens and hits by its first token.
	PagedCache bool
	// Simulated says that the simulator follows its scheduler.
	Simulated bool

	Series Series
	Advice Advice
}

// The kinds that code tells apart.
const (
	VLLMKind    = "vllm"
	OtherKind   = "other"
	UnknownKind = "unknown"
	// BalancerKind is that of a balancer or another proxy. The proxy before it is a front.
	BalancerKind = "balancer"
)

// HeaderHabit is when an engine sends a stream's response headers.
type HeaderHabit int

// The habits.
const (
	OnArrival HeaderHabit = iota // once the prompt is cut into tokens, as the scheduler gets the request
	Late                         // at any time up to the first chunk, so they show nothing
	Unsure                       // taken as Late if they came with the first chunk
)

// Recognised lists the engines that are known by name.
func Recognised() []Dialect { return []Dialect{VLLM(), LlamaCPP(), SGLang(), TensorRTLLM()} }

var byKind = func() map[string]*Dialect {
	all := map[string]*Dialect{}
	for _, d := range append(Recognised(), Other(), Unknown(), Balancer()) {
		all[d.Kind] = &d
	}
	all[""] = all[VLLMKind]
	return all
}()

// OfKind returns a dialect, which must not be changed. A record that names no kind is of vLLM, and a kind from a
// later release is Other.
func OfKind(kind string) *Dialect { return cmp.Or(byKind[kind], byKind[OtherKind]) }

// InRecords is the kind as a record has it.
func (d *Dialect) InRecords() string {
	if d.Kind == VLLMKind {
		return ""
	}
	return d.Kind
}

// Named reports whether it is one of the recognised engines.
func (d *Dialect) Named() bool { return d.Kind != OtherKind && d.Kind != UnknownKind }

// EdgeOnly reports whether nothing is known of what goes on inside the engine.
func (d *Dialect) EdgeOnly() bool { return d.Series.Prefix == "" }

func prefixed(prefix string) func(names ...string) []string {
	return func(names ...string) []string {
		for i := range names {
			names[i] = prefix + names[i]
		}
		return names
	}
}

// Series names the engine's metrics. Of several names for one series the first that exists is read,
// since some versions export both.
type Series struct {
	Prefix string // of them all
	// Engines is a series that each engine has.
	Engines []string

	TTFT, ITL, Queue, Prefill, TPOT, E2E, Steps []string // histograms
	// StepCount is a counter in place of Steps, and DecodeSeconds over OutputTokens stands for ITL.
	StepCount, DecodeSeconds []string

	PrefixQueries, PrefixHits, ExternalQueries, ExternalHits []string
	Preemptions, PromptTokens, OutputTokens                  []string
	Running, Waiting, KVUsage                                []string

	// WaitingByReason has a label named reason, which is NoRoom for the requests that are queueing.
	WaitingByReason []string
	NoRoom          string
	// CacheInfo has the size of an engine's KV cache in its labels: in tokens, or else in blocks and their size.
	CacheInfo                           []string
	CacheTokens, CacheBlocks, BlockSize string
	CacheType                           string // a label of it that begins with fp8 if the cache is of that type
	PrefixCaching                       string // a label of it that is False if there is none
	// EngineLabel and ModelLabel tell the series of engines and of models apart.
	EngineLabel, ModelLabel string
	// StreamingLabel is "false" on the TTFT of requests that did not stream.
	StreamingLabel string
	// PartLabel splits a gauge into parts, beside a series of their total in which it is empty.
	PartLabel string
	// CachedPromptTokens counts those that PromptTokens leaves out.
	CachedPromptTokens []string
	// RankLabels tell apart the processes of one engine, each of which may report the same figure.
	RankLabels []string
}

// Advice is what to try in each situation that calls for one of the engine's own settings. It is
// empty where the engine cannot be in that situation, or nothing can be done.
type Advice struct {
	SplitLongPrompts string
	MoreSequences    string
	FewerSequences   string
	LoadAdapters     string
	DeferredWaits    string
	MoreKV           string
	MoreSmallKV      string // in place of that, if the cache is already of fp8
	MoreAPIServers   string
	HiddenReasoning  string
	// How to get what is missing from the records:
	RequestTimings, TokenCounts Ways
	CachedTokenCounts           string
	Metrics                     string
}
