package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// statement is sentences, and the numbers in them.
type statement struct {
	text     string
	evidence map[string]float64
}

// number is one of a sentence's, and its key in the evidence.
type number struct {
	key   string
	value float64
}

// say adds a sentence, unless one of its numbers is unknown.
func (s *statement) say(format string, numbers ...number) {
	var values []any
	for _, n := range numbers {
		if stats.Figure(n.value) == nil {
			return
		}
		values = append(values, n.value)
	}
	for _, n := range numbers {
		s.evidence[n.key] = stats.Round(n.value)
	}
	s.text = strings.TrimSpace(singular.Replace(s.text + " " + fmt.Sprintf(format, values...)))
}

// singular mends the sentences in which a count is 1.
var singular = strings.NewReplacer("first 1 requests after vLLM started each", "first request after vLLM started", " 1 requests each ", " 1 request ", " 1 requests have ", " 1 request has ", " 1 requests", " 1 request", " 1 times", " once",
	" 1 were ", " 1 was ", " 1 lost their ", " 1 lost its ")

func (g *diagnosis) peak(key string, of func(*store.Interval) stats.Value) number {
	return number{key, float64(g.intervals.Peak(of))}
}

// deferredShare is the part of vLLM's waiting requests that were not waiting for room.
func (g *diagnosis) deferredShare() float64 {
	return g.intervals.Average(func(in *store.Interval) stats.Average {
		return stats.Average{Sum: float64(in.Deferred), Weight: in.Waiting.Or(0)}
	}).Mean()
}

// overServers averages a figure of each server's norms.
func (g *diagnosis) overServers(of func(*norms) stats.Average) float64 {
	return g.sumOverServers(of).Mean()
}

func (g *diagnosis) sumOverServers(of func(*norms) stats.Average) (all stats.Average) {
	for _, server := range g.Servers {
		all.Merge(of(g.norms[server]))
	}
	return all
}

func one(v float64) (a stats.Average) {
	a.Add(stats.Value(v))
	return a
}

// describe says what a cause did.
func (g *diagnosis) describe(c cause) (summary string, evidence map[string]float64) {
	t, s := &g.causes[c], statement{evidence: map[string]float64{}}
	requests := number{"requests", float64(t.requests)}
	each := func(key string) number { return number{key, t.each()} }
	step := number{"step_ms", g.overServers(func(n *norms) stats.Average { return one(n.step) })}
	median := number{"median_ttft_ms", g.overServers(func(n *norms) stats.Average { return one(n.typicalTTFT) })}
	running := g.peak("max_running", func(in *store.Interval) stats.Value { return in.Running })
	kv := g.peak("max_kv_percent", func(in *store.Interval) stats.Value { return 100 * in.KVUsage })
	switch c {
	case coldPrefixCache:
		w := g.cache
		s.say("The first %.0f requests found %.0f%% of their prompts cached and had a TTFT of %.0f ms; later ones found %.0f%% and had %.0f ms.",
			number{"cold_requests", float64(w.requests)}, number{"cold_hit_percent", 100 * w.early}, number{"cold_ttft_ms", w.earlyTTFT},
			number{"warm_hit_percent", 100 * w.late}, number{"warm_ttft_ms", w.lateTTFT})
	case coldStart:
		s.say("The first %.0f requests after "+g.dialect.Name+" started each lost %.0f ms; the median TTFT is %.0f ms.", requests, each("lost_ms"), median)
	case longPrompts:
		s.say("%.0f requests each spent %.0f ms computing their own prompt.", requests, each("prefill_ms"))
		s.say("They had %.0f uncached tokens on average.", number{"uncached_tokens", t.prompt.Mean()})
		if g.causes[prefixChanged].total()+g.causes[cacheEvicted].total()+g.causes[wrongReplica].total() > t.total()/10 {
			s.say("Work on tokens that could have been cached is counted apart.")
		}
	case prefillStalls:
		s.say("%.0f requests each waited %.0f ms while the engine worked on other requests' prompts; a step without any takes %.0f ms.",
			requests, each("wait_ms"), step)
	case queueing:
		s.say("%.0f requests each lost %.0f ms in "+g.dialect.Name+"'s queue.", requests, each("queue_ms"))
		if waiting := g.peak("max_waiting", func(in *store.Interval) stats.Value { return in.Waiting }); math.IsNaN(kv.value) {
			s.say("Up to %.0f were waiting, with at most %.0f running.", waiting, running)
		} else {
			s.say("Up to %.0f were waiting, with at most %.0f running and the KV cache at most %.0f%% full.", waiting, running, kv)
		}
		if t.ttft > t.later { // only streams show it
			s.say("Most found the engine at a limit, and no later request got in first.")
		}
	case structuredOutput:
		s.say("%.0f requests with a schema each waited %.0f ms to be taken in, which was not for room.", requests, each("wait_ms"))
	case kvTransfer:
		s.say("%.0f requests whose prompts another engine had computed each waited %.0f ms to be taken in, which was not for room.", requests, each("wait_ms"))
	case heavyRequests:
		s.say("%.0f requests each lost %.0f ms in spells of slow steps.", requests, each("lost_ms"))
		g.describeSuspect(&s, func(n *norms) *suspect { return n.heavy }, "were running")
	case buffering:
		s.say("%.0f requests each had their first token held for %.0f ms on its way from the engine, and then got their tokens in lumps.", requests, each("held_ms"))
		g.describeDetours(&s)
		s.say("Between the proxy before the balancer and the one behind it, the wait was %.0f ms.", number{"between_proxies_ms", g.meanPhase(record.Buffering)})
	case router:
		s.say("%.0f requests each lost %.0f ms between the proxy before the balancer and the one behind it.", requests, each("lost_ms"))
		s.say("The median request spent %.1f ms there.", number{"median_router_ms", g.Rows.Quantile(0.5, func(r *store.Row) stats.Value { return r.Phases[record.Router] })})
	case wrongReplica:
		g.describeWrongReplica(&s)
	case unexplained:
		g.describeUnexplained(&s)
	case kvPressure:
		preemptions := g.intervals.Average(func(in *store.Interval) stats.Average { return one(float64(in.Preemptions)) }).Sum
		s.say("%.0f requests each lost %.0f ms waiting for room in the KV cache.", requests, each("lost_ms"))
		s.say("It was up to %.0f%% full, and "+g.dialect.Name+" preempted %.0f times.", kv, number{"preemptions", preemptions})
	case slowDecode:
		s.say("%.0f requests took %.0f ms for each token, against a target of %.0f ms.",
			requests, number{"tpot_ms", stats.Value(t.pace.Mean()).Or(step.value)}, number{"target_ms", t.target.Mean()})
		if t.inChunks > 0 {
			s.say("The tokens of %.0f were counted in chunks.", number{"in_chunks", float64(t.inChunks)})
		}
		s.say("Up to %.0f were running.", running)
	case apiServer:
		if blocks := g.sumOverServers(func(n *norms) stats.Average { return n.blocks }); t.later > 0 {
			s.say("All streams stood still %.0f times, for %.0f ms each, while by its own figures the engine stepped on. That held up %.0f requests.",
				number{"blocks", blocks.Weight}, number{"block_ms", blocks.Mean()}, requests)
			g.describeSuspect(&s, func(n *norms) *suspect { return n.blocker }, "arrived")
		} else {
			s.say("%.0f requests each spent %.0f ms in vLLM's API server before the engine had them.", requests, number{"frontend_ms", t.frontend.Mean()})
		}
	case withheldOutput:
		if g.reasoningWasHidden() {
			s.say("In %.0f requests the first token came after %.0f ms of hidden reasoning.", requests, each("withheld_ms"))
		} else {
			s.say("In %.0f requests a parser held the first token back for %.0f ms after the engine began its output.", requests, each("withheld_ms"))
		}
	case slowClients:
		s.say("%.0f requests each waited %.0f ms for their client to send or to read.", requests, each("client_ms"))
	case proxyOverload:
		s.say("%.0f requests each lost %.0f ms of TTFT inside the proxy.", requests, each("lost_ms"))
		s.say("Their events waited %.1f ms for it on average.", number{"proxy_delay_ms", t.proxyLag.Mean()})
	case adapterLoad:
		var loads stats.Average
		for l := range t.loads {
			loads.Add(stats.Value(l.Unexplained))
		}
		s.say("The engine stood still %.0f times, for %.0f ms each, at the first request to an adapter. That held up %.0f requests.",
			number{"loads", loads.Weight}, number{"load_ms", loads.Mean()}, requests)
	case lowThroughput:
		s.say("%.0f requests each lost %.0f ms because the engine got less done than it can.", requests, each("lost_ms"))
		s.say("Steps without prompt work took %.0f ms, where as many sequences usually take %.0f ms.",
			number{"slow_step_ms", g.overServers(func(n *norms) stats.Average { return n.slowStep })},
			number{"usual_step_ms", g.overServers(func(n *norms) stats.Average { return n.usualStep })})
		s.say("Its own gaps between tokens rose with them, and it had no traffic beside the proxy's.")
	case cacheEvicted:
		g.describeEvictions(&s)
	case prefixChanged: // describeChange has more than words to give
	case stuck:
		s.say("%.0f requests have had no token for up to %.0f s.", requests, number{"longest_s", t.longest / 1e3})
		s.say("The median TTFT is %.0f ms.", median)
	default:
		g.describeFailures(&s)
	}
	if t.guessed > t.requests/2 && slices.Contains([]cause{longPrompts, prefillStalls, queueing, kvPressure}, c) {
		s.say("This is estimated from the phases, since the records have no ledger of those requests.")
	}
	return s.text, s.evidence
}

// meanPhase is over the requests that have it, or NaN.
func (g *diagnosis) meanPhase(p record.Phase) float64 {
	return g.Rows.Average(func(r *store.Row) stats.Value { return r.Phases[p] }).Mean()
}

func (g *diagnosis) describeSuspect(s *statement, of func(*norms) *suspect, verb string) {
	for _, server := range g.SelectedServers() {
		if found := of(g.norms[server]); found != nil {
			found.say(s, verb)
			return
		}
	}
}

func (g *diagnosis) reasoningWasHidden() bool {
	t := &g.causes[withheldOutput]
	return 2*t.hiddenReasoning > t.requests
}

func (g *diagnosis) describeFailures(s *statement) {
	s.say("%.0f of %.0f requests failed:", number{"requests", float64(g.causes[failures].requests)}, number{"all_requests", float64(g.ended())})
	for _, outcome := range slices.Sorted(maps.Keys(g.failed)) {
		s.say("%.0f "+strings.ReplaceAll(FailureText(outcome), "%", "%%")+",", number{string(outcome), float64(g.failed[outcome])})
	}
	s.text = strings.TrimSuffix(s.text, ",") + "."
}

// FailureText says what became of requests, as in "3 timed out".
func FailureText(o record.Outcome) string {
	return cmp.Or(map[record.Outcome]string{
		record.HTTPError:   "got an error status",
		record.StreamError: "ended in an error",
		record.Truncated:   "broke off",
		record.ClientGone:  "lost their client",
		record.Unreachable: "could not reach the engine",
		record.Timeout:     "timed out",
		record.Refused:     "were refused by the proxy",
		record.Shutdown:    "were cut by a shutdown",
	}[o], string(o))
}
