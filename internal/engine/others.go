package engine

// LlamaCPP is the dialect of llama.cpp's llama-server.
func LlamaCPP() Dialect {
	named := prefixed("llamacpp:")
	advice := generalAdvice()
	advice.SplitLongPrompts = "Lower --batch-size, so that a long prompt makes shorter steps."
	advice.MoreSequences = "Raise --parallel, and --ctx-size with it, if every slot is in use; otherwise add a replica."
	advice.FewerSequences = "Lower --parallel to make each step smaller."
	advice.Metrics = "start llama-server with --metrics, and set engine.bearer_token to its API key if it has one"
	return Dialect{
		Kind: "llama.cpp", Name: "llama.cpp", Owner: "llamacpp", ServerHeader: "llama.cpp", MetricsPath: "/metrics",
		Headers: Late, Ledger: true, Slots: true, Advice: advice,
		Series: Series{
			Prefix: "llamacpp:", Engines: named("requests_processing"),
			DecodeSeconds: named("tokens_predicted_seconds_total"), StepCount: named("n_decode_total"),
			PromptTokens: named("prompt_tokens_total"), CachedPromptTokens: named("prompt_tokens_cached_total"),
			OutputTokens: named("tokens_predicted_total"),
			Running:      named("requests_processing"), Waiting: named("requests_deferred"),
		},
	}
}

// SGLang is the dialect of SGLang. It is tested only on fixtures.
func SGLang() Dialect {
	named := prefixed("sglang:")
	advice := generalAdvice()
	advice.SplitLongPrompts = "Lower --chunked-prefill-size and set --enable-mixed-chunk, so that a long prompt makes shorter steps and leaves room in them."
	advice.MoreSequences = "Raise --max-running-requests if the number running is at that limit; otherwise add a replica."
	advice.FewerSequences = "Lower --max-running-requests to make each step smaller."
	advice.MoreKV = "Give the KV cache more room, with a higher --mem-fraction-static or --kv-cache-dtype fp8_e4m3."
	advice.CachedTokenCounts = "start SGLang with --enable-cache-report"
	advice.Metrics = "start SGLang with --enable-metrics"
	return Dialect{
		Kind: "sglang", Name: "SGLang", Owner: "sglang", MetricsPath: "/metrics", Headers: Late, Advice: advice,
		Series: Series{
			Prefix: "sglang:", Engines: named("num_running_reqs"),
			TTFT: named("time_to_first_token_seconds"), ITL: named("inter_token_latency_seconds"),
			Queue: named("queue_time_seconds"), E2E: named("e2e_request_latency_seconds"), StepCount: named("cuda_graph_passes_total"),
			PrefixQueries: named("prompt_tokens_total"), PrefixHits: named("cached_tokens_total"),
			Preemptions:  named("num_retracted_requests_total"),
			PromptTokens: named("prompt_tokens_total"), OutputTokens: named("generation_tokens_total"),
			Running: named("num_running_reqs"), Waiting: named("num_queue_reqs"), KVUsage: named("token_usage"),
			EngineLabel: "dp_rank", ModelLabel: "model_name", StreamingLabel: "is_streaming", PartLabel: "priority",
			RankLabels: []string{"tp_rank", "pp_rank", "moe_ep_rank"},
		},
	}
}

// TensorRTLLM is known only so that its /metrics is left alone: reading that empties the engine's statistics.
func TensorRTLLM() Dialect {
	d := Other()
	d.Kind, d.Name, d.Owner, d.MetricsPath = "tensorrt-llm", "TensorRT-LLM", "tensorrt_llm", "/prometheus/metrics"
	return d
}

// Other is the dialect of a server that is none of those known. Nothing is assumed of it.
func Other() Dialect {
	return Dialect{Kind: OtherKind, Name: "the engine", MetricsPath: "/metrics", Headers: Late, Advice: generalAdvice()}
}

// Balancer stands for a balancer or another proxy. The streams through it are of many engines, and its metrics of any one.
func Balancer() Dialect {
	d := Other()
	d.Kind, d.Name = BalancerKind, "the balancer"
	return d
}

// BalancerSeries begin the names of series that no engine has. The first two are production-stack's, whose router also says that it is vLLM.
var BalancerSeries = []string{"vllm:healthy_pods_total", "vllm:current_qps", "vllm_router_", "sgl_router_", "smg_", "litellm_", "ttftproxy_"}

// Unknown stands for a server that has not said what it is. It may yet turn out to be vLLM.
func Unknown() Dialect {
	d := Other()
	d.Kind, d.Headers, d.Ledger, d.Series = UnknownKind, Unsure, true, VLLM().Series
	d.Advice.Metrics = "let the proxy read the engine's /metrics (engine.metrics_url); ttftproxy check says what is wrong"
	return d
}

const askForUsage = "send stream_options.include_usage"

// generalAdvice names no engine's flags.
func generalAdvice() Advice {
	return Advice{
		SplitLongPrompts: "Have the engine cut long prompts into smaller pieces, or give them a replica of their own.",
		MoreSequences:    "Raise the engine's limit on running requests if it is reached; otherwise add a replica.",
		FewerSequences:   "Lower the engine's limit on running requests, to make each step smaller.",
		MoreKV:           "Give the KV cache more room.",
		HiddenReasoning:  "Stream the reasoning, or ask for less of it.",
		TokenCounts:      Ways{{How: askForUsage}},
	}
}
