package analysis

// cause is a reason for lost time.
type cause int

const (
	coldPrefixCache cause = iota
	coldStart
	longPrompts
	prefillStalls
	queueing
	kvPressure
	slowDecode
	apiServer
	withheldOutput
	slowClients
	proxyOverload
	failures
	adapterLoad
	lowThroughput
	stuck
	prefixChanged
	cacheEvicted
	structuredOutput
	kvTransfer
	heavyRequests
	buffering
	wrongReplica
	router
	unexplained
	causeCount
)

var causeNames = [causeCount]string{
	"cold_prefix_cache", "cold_start", "long_prompts", "prefill_stalls", "queueing", "kv_pressure", "slow_decode",
	"api_server", "withheld_output", "slow_clients", "proxy_overload", "errors", "adapter_load", "low_throughput", "stuck",
	"prefix_changed", "cache_evicted", "structured_output", "kv_transfer", "heavy_requests", "buffering",
	"wrong_replica", "router", "unexplained",
}
