// Package engine holds all that is particular to one kind of inference engine, as plain data. The
// rest of the proxy asks a Dialect, and names no series or flag itself. It imports only the standard library.
package engine

// Dialect describes one kind of engine.
type Dialect struct {
	Series Series
	// ResponseIDs returns the ids of the replies that a span's request id may belong to, the likeliest first.
	ResponseIDs func(spanID string) []string
	Advice      Advice
}

// Series names the engine's metrics. Of several names for one series the first that exists is read,
// since some versions export both.
type Series struct {
	TTFT, ITL, Queue, Prefill, TPOT, E2E, Steps []string // histograms

	PrefixQueries, PrefixHits, ExternalQueries, ExternalHits []string
	Preemptions, PromptTokens, OutputTokens                  []string
	Running, Waiting, KVUsage                                []string

	// WaitingByReason has a label named reason, which is NoRoom for the requests that are queueing.
	WaitingByReason []string
	NoRoom          string
	// CacheInfo has the size of an engine's KV cache in its labels: in tokens, or else in blocks and their size.
	CacheInfo                           []string
	CacheTokens, CacheBlocks, BlockSize string
	// EngineLabel and ModelLabel tell the series of engines and of models apart.
	EngineLabel, ModelLabel string
}

// Advice is what to try in each situation that calls for one of the engine's own settings.
type Advice struct {
	SplitLongPrompts  string
	MoreSequences     string
	FewerSequences    string
	LoadAdapters      string
	DeferredWaits     string
	MoreKV            string
	MoreAPIServers    string
	HiddenReasoning   string
	RequestTimings    string // how to get what is missing from the records
	TokenCounts       string
	CachedTokenCounts string
	Metrics           string
}
