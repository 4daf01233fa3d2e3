package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Missing is data that would sharpen the report, and how to get it.
type Missing struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
}

func (d *data) missing() (missing []Missing) {
	add := func(lacking bool, what, fix string) {
		if lacking && fix != "" {
			missing = append(missing, Missing{what, fix})
		}
	}
	if missing = d.missingOfTools(); !slices.ContainsFunc(d.WithRunning(), func(r *store.Row) bool { return d.Kind(r).Tool == "" }) {
		return missing
	}
	unread, doubts := d.Count(func(k *store.Kind) string { return k.Unmeasured }), d.Count(func(k *store.Kind) string { return k.StepClock })
	for _, code := range slices.Sorted(maps.Keys(unread)) {
		reason := UnreadReason(code)
		add(true, fmt.Sprintf("what %d of the replies held, or some of it: each was not read, since %s (%s)", unread[code], reason.What, code), reason.Fix)
	}
	streamed := slices.ContainsFunc(d.Rows, func(r *store.Row) bool { return r.Stream })
	couldHave := slices.ContainsFunc(d.Rows, func(r *store.Row) bool { return r.OK && !r.Session() && !d.Kind(r).Prefills })
	add(!streamed && couldHave, "TTFT, and so most causes, since no request streamed", `send "stream": true`)
	add(slices.ContainsFunc(d.SelectedServers(), func(s *store.Server) bool { return s.Dialect.EdgeOnly() && !s.IsFront() }), "why requests waited inside the engine, since it is not vLLM, llama.cpp or SGLang",
		"if it is one of them behind a gateway, set engine.kind and engine.metrics_url")
	missing = append(missing, d.missingHops()...)
	if d.dialect.Kind == engine.BalancerKind {
		return missing
	}
	ledger := d.share(func(r *store.Row) stats.Value { return r.Causes.Own })
	add(d.dialect.Ledger && ledger < 0.5 && d.share(func(r *store.Row) stats.Value { return r.Causes.Outside }) < 0.5,
		"whose prompt each request waited for", "let the proxy read the engine's metrics, and give it a few seconds of streams; the first release kept no ledger")
	add(ledger >= 0.5 && len(d.LabelNames()) == 0, "who sent each request", "start the proxy with a label, such as --label team=X-Team")
	add(ledger < 0.5 && d.share(func(r *store.Row) stats.Value { return r.Phases[record.Prefill] }) < 0.5, "each request's queue and prefill time", d.how(d.dialect.Advice.RequestTimings))
	usage := d.share(func(r *store.Row) stats.Value { return r.Prompt })
	add(usage < 0.5, "token counts; output was counted in chunks", d.how(d.dialect.Advice.TokenCounts))
	// vLLM may leave out a count of zero, so none is missing if nothing was cached. Without usage, nothing shows whether the flag is set.
	noneCached := d.All.Average(func(r *store.Row) stats.Value { return r.Cached }).Weight == 0
	add(usage > 0 && noneCached && d.engineHits().Mean() != 0, "each request's cached tokens", d.dialect.Advice.CachedTokenCounts)
	add(len(d.intervals) == 0, d.dialect.Name+"'s queue, cache and means", d.dialect.Advice.Metrics)
	if len(doubts) > 0 && d.dialect.Ledger {
		reason := slices.MaxFunc(slices.Sorted(maps.Keys(doubts)), func(a, b string) int { return doubts[a] - doubts[b] })
		add(d.share(func(r *store.Row) stats.Value { return r.Phases[record.StepWait] }) < 0.5, "a request's wait for the running step, mostly because "+ClockReason(reason), "see docs/metrics.md")
	}
	return missing
}

// missingOfTools tells what other tools' files do not hold.
func (d *data) missingOfTools() (missing []Missing) {
	add := func(lacks func(*store.Row, *store.Kind) bool, what, fix string) {
		if slices.ContainsFunc(d.Rows, func(r *store.Row) bool { return d.Kind(r).Tool != "" && lacks(r, d.Kind(r)) }) {
			missing = append(missing, Missing{what, fix})
		}
	}
	add(func(_ *store.Row, k *store.Kind) bool { return k.Untimed },
		"when each request began, and so why any waited. Their times only keep their order", "use vllm bench serve of 2026 or later, whose --save-detailed has start_times")
	add(func(r *store.Row, k *store.Kind) bool { return !k.Untimed && r.TPOT.Known() && r.ITLCount == 0 },
		"the times of all tokens but the first and the last, and so the engine's steps, and whose prompt each request waited for",
		"run it through the proxy, or use vllm bench serve --save-detailed or AIPerf")
	add(func(r *store.Row, _ *store.Kind) bool { return r.Explained() },
		"the engine's own figures. Its steps were found as if one vLLM had served these requests, and no others", "run it through the proxy")
	return missing
}

// missingHops tells of the requests of which some hop is not in the records.
func (d *data) missingHops() (missing []Missing) {
	add := func(count float64, what, fix string) {
		if count > float64(len(d.Rows))/20 {
			missing = append(missing, Missing{fmt.Sprintf(what, count), fix})
		}
	}
	add(d.count(func(r *store.Row) bool { return d.IsFront(r) && r.OK }),
		"why %.0f requests waited, since their records are of a proxy before a balancer or another proxy", "read them together with those of a proxy before each replica")
	add(d.count(func(r *store.Row) bool { return d.Kind(r).Prefills && r.OK }),
		"the TTFT of %.0f requests, since their records are of the prefill half, whose whole duration is a part of it", "read them together with the decode pods' records")
	add(d.count(func(r *store.Row) bool { return r.Asks&record.AsksKV != 0 && d.PrefillOf(r) == nil && !d.IsFront(r) }),
		"the prefill of %.0f requests, since their records are of the decode half, whose TTFT leaves it out", "read them together with the prefill pods' records")
	if len(d.Replicas()) > 1 && !d.SharesKey() {
		missing = append(missing, Missing{"whether prompts missed the cache for going to the wrong replica: it cannot tell, since the replicas' keys differ", "set the same TTFTPROXY_LABEL_KEY on every proxy, and record again"})
	}
	return missing
}

// how lists the ways that work on every server, and are not yet in effect.
func (d *data) how(ways engine.Ways) (shortest string) {
	for i, server := range slices.DeleteFunc(d.SelectedServers(), (*store.Server).IsFront) {
		if text := ways.For(server.Version, server.TimedBy); i == 0 || len(text) < len(shortest) {
			shortest = text
		}
	}
	return shortest
}

// ClockReason says why the step clock has no figure for a request.
func ClockReason(code string) string {
	return cmp.Or(map[string]string{
		record.Unchecked:      "the engine's metrics could not be read, so it is not known how many engines there are",
		record.SeveralEngines: "it could not be told which engine it ran on",
		record.Mismatch:       "the engine counted other steps than the streams showed",
		record.IdleEngine:     "the engine was idle, with no step to wait for",
		record.Blurred:        "the API server was too busy for the steps to be told apart",
		record.NoTicks:        "no other stream was there to show the steps",
		record.NearBoundary:   "it came too near the end of a step to tell which one it caught",
		record.ProxyLate:      "the proxy itself was behind",
		record.OtherEngine:    "steps are read only from the streams of vLLM and llama.cpp",
	}[code], "its steps were not seen")
}

// UnreadReason says why a reply was not read, and how to have it read.
func UnreadReason(code string) Missing {
	return cmp.Or(map[string]Missing{
		"compressed":       {"it was compressed in a way that the proxy cannot undo", "have the upstream send it plain, or in gzip"},
		"memory":           {"the proxy was short of memory", "raise limits.memory"},
		"event_too_large":  {"an event was too large", "raise limits.event_size"},
		"bad_event":        {"an event was not JSON", "see what the upstream sends"},
		"too_many_choices": {"it had over 4,096 choices", "ask for fewer"},
	}[code], Missing{"measuring it failed", "see the proxy's log"})
}
