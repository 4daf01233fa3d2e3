package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Finding is a cause of lost time.
type Finding struct {
	Cause     string             `json:"cause"`
	Explained float64            `json:"explained_ms"` // summed over requests
	Requests  int                `json:"requests"`     // that lost time to it
	Summary   string             `json:"summary"`
	Evidence  map[string]float64 `json:"evidence"`
	Try       string             `json:"try"`
}

var causeNames = [causeCount]string{
	"cold_prefix_cache", "cold_start", "long_prompts", "prefill_stalls", "queueing", "kv_pressure",
	"slow_decode", "api_server", "withheld_output", "slow_clients", "proxy_overload", "errors",
}

// tally adds up one cause's time, and describes the requests that lost it.
type tally struct {
	ttft, tail, later                        float64
	requests, hiddenReasoning                int
	prompt, frontend, withheld, pace, ownLag stats.Average
}

func (t *tally) total() float64 { return t.ttft + t.later }

func (t *tally) each() float64 { return t.total() / float64(t.requests) }

// diagnosis is the time lost by all requests.
type diagnosis struct {
	*baseline
	slo                  SLO
	causes               [causeCount]tally
	ttft, tail, duration stats.Average
}

func diagnose(d *data, slo SLO, tailFrom float64) (findings []Finding) {
	g := &diagnosis{baseline: newBaseline(d), slo: slo}
	for _, r := range d.Rows {
		g.add(r, float64(r.TTFT) >= tailFrom)
	}
	for c := range causeCount {
		if t := &g.causes[c]; g.matters(c) {
			f := Finding{Cause: causeNames[c], Explained: stats.Round(t.total()), Requests: t.requests, Evidence: map[string]float64{}}
			g.describe(c, &f)
			findings = append(findings, f)
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.Explained, a.Explained) })
	return findings
}

func (g *diagnosis) add(r *store.Row, slow bool) {
	g.ttft.Add(r.TTFT)
	g.duration.Add(r.Duration)
	if slow {
		g.tail.Add(r.TTFT)
	}
	l := g.blame(r, g.slo)
	for c := range causeCount {
		if l.ttft[c]+l.later[c] <= 0 && (c != failures || r.OK) {
			continue
		}
		t := &g.causes[c]
		t.ttft, t.later, t.requests = t.ttft+l.ttft[c], t.later+l.later[c], t.requests+1
		if slow {
			t.tail += l.ttft[c]
		}
		if r.HiddenReasoning {
			t.hiddenReasoning++
		}
		t.prompt.Add(stats.Value(g.uncached(r)))
		t.frontend.Add(r.Phases[phase.Frontend])
		t.withheld.Add(r.Phases[phase.Withheld])
		t.pace.Add(r.TPOT)
		t.ownLag.Add(r.ProxyDelay)
	}
}

// matters keeps healthy traffic free of findings: a cause must be a real part of the mean TTFT, of
// the slowest requests' or of the time after it.
func (g *diagnosis) matters(c cause) bool {
	t, all, aborted := &g.causes[c], len(g.Rows), g.Outcomes[timing.ClientGone]
	switch {
	case t.requests == 0:
		return false
	case c == failures:
		return 100*(t.requests-aborted) >= all || 20*aborted >= all
	case c == coldStart:
		return t.each() >= 150
	case c == coldPrefixCache:
		return t.each() >= 20
	case c == proxyOverload && t.ttft >= 5*g.ttft.Weight:
		return true
	}
	return t.ttft >= max(0.15*g.ttft.Sum, 15*g.ttft.Weight) ||
		t.tail >= max(g.tail.Sum/3, 250*g.tail.Weight, 1) ||
		t.later >= 0.05*g.duration.Sum && t.later > 0
}

func (g *diagnosis) describe(c cause, f *Finding) {
	t := &g.causes[c]
	// say adds a sentence and its numbers, unless one of them is unknown.
	say := func(format string, evidence ...any) {
		numbers, named := []any{}, map[string]float64{}
		for pair := range slices.Chunk(evidence, 2) {
			v := stats.Figure(pair[1].(float64))
			if v == nil {
				return
			}
			numbers, named[pair[0].(string)] = append(numbers, *v), *v
		}
		maps.Copy(f.Evidence, named)
		f.Summary = strings.TrimSpace(f.Summary + " " + fmt.Sprintf(format, numbers...))
	}
	n, gauges := float64(t.requests), g.gauges()
	switch c {
	case coldPrefixCache:
		say("The first %.0f requests found %.0f%% of their prompts cached and had a TTFT of %.0f ms; later ones found %.0f%% and had %.0f ms.",
			"cold_requests", float64(g.cache.requests), "cold_hit_percent", 100*g.cache.early, "cold_ttft_ms", g.cache.earlyTTFT,
			"warm_hit_percent", 100*g.cache.late, "warm_ttft_ms", g.cache.lateTTFT)
		f.Try = "Send the common prefixes once before taking traffic. In a benchmark, give each run its own --seed, or the second only measures the cache."
	case coldStart:
		say("The first %.0f requests after vLLM started each lost %.0f ms; the median TTFT is %.0f ms.", "requests", n, "lost_ms", t.each(), "median_ttft_ms", g.typicalTTFT)
		f.Try = "Send a warm-up request before the replica is marked ready."
	case longPrompts:
		say("%.0f requests each spent %.0f ms computing their own prompt.", "requests", n, "prefill_ms", t.each())
		say("They had %.0f uncached tokens on average.", "uncached_tokens", t.prompt.Mean())
		f.Try = "Put what prompts share at their start, so that the prefix cache serves it."
	case prefillStalls:
		say("%.0f requests each waited %.0f ms behind other requests' long steps; a decode step takes %.0f ms.", "requests", n, "wait_ms", t.each(), "step_ms", g.step)
		f.Try = g.advice.SplitLongPrompts
	case queueing:
		say("%.0f requests each lost %.0f ms in vLLM's queue.", "requests", n, "queue_ms", t.each())
		say("Up to %.0f were waiting, with at most %.0f running and the KV cache at most %.0f%% full.",
			"max_waiting", gauges.waiting, "max_running", gauges.running, "max_kv_percent", 100*gauges.kvUsage)
		f.Try = g.advice.MoreSequences
		if gauges.deferredShare > 0.5 {
			say("%.0f%% of the waiting was for a KV transfer or an adapter, not for room.", "deferred_percent", 100*gauges.deferredShare)
			f.Try = g.advice.DeferredWaits
		}
	case kvPressure:
		say("%.0f requests each lost %.0f ms waiting for room in the KV cache.", "requests", n, "lost_ms", t.each())
		say("It was up to %.0f%% full, and vLLM preempted %.0f times.", "max_kv_percent", 100*gauges.kvUsage, "preemptions", gauges.preemptions)
		f.Try = g.advice.MoreKV
	case slowDecode:
		say("%.0f requests took %.0f ms for each token, against a target of %.0f ms.", "requests", n, "tpot_ms", stats.Value(t.pace.Mean()).Or(g.step), "target_ms", g.slo.pace())
		say("Up to %.0f were running.", "max_running", gauges.running)
		f.Try = g.advice.FewerSequences + " If this pace is fine for you, say so with --slo tpot=."
	case apiServer:
		say("%.0f requests each spent %.0f ms in vLLM's API server before the engine had them.", "requests", n, "frontend_ms", t.frontend.Mean())
		f.Try = g.advice.MoreAPIServers
	case withheldOutput:
		if 2*t.hiddenReasoning > t.requests {
			say("In %.0f requests the first token came after %.0f ms of hidden reasoning.", "requests", n, "withheld_ms", t.withheld.Mean())
			f.Try = g.advice.HiddenReasoning
			return
		}
		say("In %.0f requests a parser held the first token back for %.0f ms after the engine began its output.", "requests", n, "withheld_ms", t.withheld.Mean())
		f.Try = "Send tools only in the requests that need them: the tool parser holds a call until it has read the name."
	case slowClients:
		say("%.0f requests each waited %.0f ms for their client to send or to read.", "requests", n, "client_ms", t.each())
		f.Try = "Look at those clients and what lies between: their records have client_blocked_ms and client_rtt_ms."
	case proxyOverload:
		say("%.0f requests each lost %.0f ms of TTFT inside the proxy.", "requests", n, "lost_ms", t.each())
		say("Their events waited %.1f ms for it on average.", "proxy_delay_ms", t.ownLag.Mean())
		f.Try = "Give the proxy more CPU, and remove any CPU limit that throttles it."
	default:
		say("%.0f of %.0f requests failed or were aborted:", "requests", n, "all_requests", float64(len(g.Rows)))
		for _, outcome := range slices.Sorted(maps.Keys(g.Outcomes)) {
			if name := string(outcome); outcome != timing.OK {
				say("%.0f "+strings.ReplaceAll(name, "%", "%%")+",", name, float64(g.Outcomes[outcome]))
			}
		}
		f.Summary = strings.TrimSuffix(f.Summary, ",") + "."
		f.Try = "Look up their status in the records, and their time in vLLM's log."
		if 2*g.Outcomes[timing.ClientGone] > t.requests {
			f.Try = "Most clients left first: see whether their timeout is shorter than these requests take."
		}
	}
}

// gauges holds the peaks of the engine's gauges, or NaN, and its preemptions.
type gauges struct{ running, waiting, kvUsage, preemptions, deferredShare float64 }

func (d *data) gauges() gauges {
	g := gauges{float64(stats.Unknown), float64(stats.Unknown), float64(stats.Unknown), 0, 0}
	peak := func(so *float64, v stats.Value) {
		if v.Known() && !(*so > float64(v)) {
			*so = float64(v)
		}
	}
	for _, in := range d.intervals {
		peak(&g.running, in.Running)
		peak(&g.waiting, in.Waiting)
		peak(&g.kvUsage, in.KVUsage)
		g.preemptions += in.Preemptions.Or(0)
	}
	g.deferredShare = d.intervals.Average(func(in *store.Interval) stats.Average {
		return stats.Average{Sum: float64(in.Deferred), Weight: in.Waiting.Or(0)}
	}).Mean()
	return g
}
