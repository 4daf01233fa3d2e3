package engine

import "strings"

// VLLM is the dialect of vLLM. docs/how-it-works.md has its habits.
func VLLM() Dialect {
	named := prefixed("vllm:")
	return Dialect{
		Kind: VLLMKind, Name: "vLLM", Owner: "vllm", MetricsPath: "/metrics", Headers: OnArrival, Ledger: true, PagedCache: true, Simulated: true,
		Series: Series{
			Prefix:          "vllm:",
			Engines:         named("time_to_first_token_seconds"),
			TTFT:            named("time_to_first_token_seconds"),
			ITL:             named("inter_token_latency_seconds", "time_per_output_token_seconds"),
			Queue:           named("request_queue_time_seconds"),
			Prefill:         named("request_prefill_time_seconds"),
			TPOT:            named("request_time_per_output_token_seconds"),
			E2E:             named("e2e_request_latency_seconds"),
			Steps:           named("iteration_tokens_total"),
			PrefixQueries:   named("prefix_cache_queries_total", "gpu_prefix_cache_queries_total"),
			PrefixHits:      named("prefix_cache_hits_total", "gpu_prefix_cache_hits_total"),
			ExternalQueries: named("external_prefix_cache_queries_total"),
			ExternalHits:    named("external_prefix_cache_hits_total"),
			Preemptions:     named("num_preemptions_total"),
			PromptTokens:    named("prompt_tokens_total"),
			OutputTokens:    named("generation_tokens_total"),
			Running:         named("num_requests_running"),
			Waiting:         named("num_requests_waiting"),
			KVUsage:         named("kv_cache_usage_perc", "gpu_cache_usage_perc"),
			WaitingByReason: named("num_requests_waiting_by_reason"),
			CacheInfo:       named("cache_config_info"),
			CacheTokens:     "kv_cache_size_tokens", CacheBlocks: "num_gpu_blocks", BlockSize: "block_size", PrefixCaching: "enable_prefix_caching",
			CacheType: "cache_dtype",
			NoRoom:    "capacity", EngineLabel: "engine", ModelLabel: "model_name",
		},
		Advice: Advice{
			SplitLongPrompts: "Set --long-prefill-token-threshold below --max-num-batched-tokens, so that a long prompt makes shorter steps and leaves room in them.",
			MoreSequences:    "Raise --max-num-seqs if the number running is at that limit; otherwise add a replica.",
			FewerSequences:   "Lower --max-num-seqs to make each step smaller.",
			LoadAdapters:     "Send each adapter a one-token request before the replica takes traffic, and keep --max-loras at the number in use.",
			DeferredWaits:    "Look at the KV connector's transfers, or raise --max-loras if more adapters are in use than that.",
			MoreKV:           "Give the KV cache more room, with a higher --gpu-memory-utilization or --kv-cache-dtype fp8.",
			MoreSmallKV:      "Give the KV cache more room, with a higher --gpu-memory-utilization, or add a replica.",
			MoreAPIServers:   "Give vLLM more CPU, and more API servers with --api-server-count.",
			HiddenReasoning:  "Stream the reasoning (include_reasoning), or ask for less of it.",
			RequestTimings: Ways{
				{How: "start vLLM with --otlp-traces-endpoint pointing at the admin listener's /v1/traces (not with its Rust frontend)", Minor: 10, Patch: 2, Source: "span"},
				{How: "start vLLM with --enable-per-request-metrics", Minor: 25, Source: "body"},
			},
			TokenCounts:       Ways{{How: askForUsage}, {How: "start vLLM with --enable-force-include-usage", Minor: 11, Patch: 1}},
			CachedTokenCounts: "start vLLM with --enable-prompt-tokens-details",
			Metrics:           "let the proxy read vLLM's /metrics (engine.metrics_url), and do not pass --disable-log-stats",
		},
	}
}

// ResponseIDs returns the ids of the replies that a span's request id may belong to, the likeliest first.
// It undoes what vLLM adds to a reply's id: "<choice>_" before it (up to 0.13), "-<prompt>" after it for
// completions, and "_<number>" after it for a turn of Responses or a conversation of a batch.
func ResponseIDs(spanID string) []string {
	id := spanID
	if rest, ok := strings.CutPrefix(strings.TrimLeft(id, digits), "_"); ok && id[0] != '_' {
		id = rest
	}
	if prefix, ok := cutNumber(id, "-"); ok && strings.HasPrefix(id, "cmpl-") {
		return []string{prefix}
	}
	if prefix, ok := cutNumber(id, "_"); ok {
		return []string{prefix, id}
	}
	return []string{id}
}

const digits = "0123456789"

// cutNumber removes the separator and number that end an id.
func cutNumber(id, separator string) (prefix string, found bool) {
	rest := strings.TrimRight(id, digits)
	prefix, found = strings.CutSuffix(rest, separator)
	return prefix, found && rest != id
}
