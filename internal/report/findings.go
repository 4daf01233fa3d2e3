package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ttftproxy/internal/stats"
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
	prompt, frontend, withheld, pace, ownLag mean
}

func (t *tally) total() float64 { return t.ttft + t.later }

func (t *tally) each() float64 { return t.total() / float64(t.requests) }

// diagnosis is the time lost by all requests.
type diagnosis struct {
	*baseline
	slo                  SLO
	causes               [causeCount]tally
	ttft, tail, duration mean
}

func diagnose(d *Data, slo SLO, tailFrom float64) (findings []Finding) {
	g := &diagnosis{baseline: newBaseline(d), slo: slo}
	for _, r := range d.rows {
		g.add(r, float64(r.ttft) >= tailFrom)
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

func (g *diagnosis) add(r *row, slow bool) {
	g.ttft.add(r.ttft)
	g.duration.add(r.duration)
	if slow {
		g.tail.add(r.ttft)
	}
	l := g.blame(r, g.slo)
	for c := range causeCount {
		if l.ttft[c]+l.later[c] <= 0 && (c != failures || r.ok) {
			continue
		}
		t := &g.causes[c]
		t.ttft, t.later, t.requests = t.ttft+l.ttft[c], t.later+l.later[c], t.requests+1
		if slow {
			t.tail += l.ttft[c]
		}
		if r.hiddenReasoning {
			t.hiddenReasoning++
		}
		t.prompt.add(value(g.uncached(r)))
		t.frontend.add(r.phases[frontend])
		t.withheld.add(r.phases[withheld])
		t.pace.add(r.tpot)
		t.ownLag.add(r.ownLag)
	}
}

// matters keeps healthy traffic free of findings: a cause must be a real part of the mean TTFT, of
// the slowest requests' or of the time after it.
func (g *diagnosis) matters(c cause) bool {
	t, all, aborted := &g.causes[c], len(g.rows), g.outcomes[timing.ClientGone]
	switch {
	case t.requests == 0:
		return false
	case c == failures:
		return 100*(t.requests-aborted) >= all || 20*aborted >= all
	case c == coldStart:
		return t.each() >= 150
	case c == coldPrefixCache:
		return t.each() >= 20
	case c == proxyOverload && t.ttft >= 5*g.ttft.weight:
		return true
	}
	return t.ttft >= max(0.15*g.ttft.sum, 15*g.ttft.weight) ||
		t.tail >= max(g.tail.sum/3, 250*g.tail.weight, 1) ||
		t.later >= 0.05*g.duration.sum && t.later > 0
}

func (g *diagnosis) describe(c cause, f *Finding) {
	t := &g.causes[c]
	// say adds a sentence and its numbers, unless one of them is unknown.
	say := func(format string, evidence ...any) {
		numbers, named := []any{}, map[string]float64{}
		for pair := range slices.Chunk(evidence, 2) {
			v := figure(pair[1].(float64))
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
		say("They had %.0f uncached tokens on average.", "uncached_tokens", t.prompt.value())
		f.Try = "Put what prompts share at their start, so that the prefix cache serves it."
	case prefillStalls:
		say("%.0f requests each waited %.0f ms behind other requests' long steps; a decode step takes %.0f ms.", "requests", n, "wait_ms", t.each(), "step_ms", g.step)
		f.Try = "Set --long-prefill-token-threshold below --max-num-batched-tokens, so that a long prompt makes shorter steps and leaves room in them."
	case queueing:
		say("%.0f requests each lost %.0f ms in vLLM's queue.", "requests", n, "queue_ms", t.each())
		say("Up to %.0f were waiting, with at most %.0f running and the KV cache at most %.0f%% full.",
			"max_waiting", gauges.waiting, "max_running", gauges.running, "max_kv_percent", 100*gauges.kvUsage)
		f.Try = "Raise --max-num-seqs if the number running is at that limit; otherwise add a replica."
		if gauges.deferredShare > 0.5 {
			say("%.0f%% of the waiting was for a KV transfer or an adapter, not for room.", "deferred_percent", 100*gauges.deferredShare)
			f.Try = "Look at the KV connector's transfers, or raise --max-loras if more adapters are in use than that."
		}
	case kvPressure:
		say("%.0f requests each lost %.0f ms waiting for room in the KV cache.", "requests", n, "lost_ms", t.each())
		say("It was up to %.0f%% full, and vLLM preempted %.0f times.", "max_kv_percent", 100*gauges.kvUsage, "preemptions", gauges.preemptions)
		f.Try = "Give the KV cache more room, with a higher --gpu-memory-utilization or --kv-cache-dtype fp8."
	case slowDecode:
		say("%.0f requests took %.0f ms for each token, against a target of %.0f ms.", "requests", n, "tpot_ms", value(t.pace.value()).or(g.step), "target_ms", g.slo.pace())
		say("Up to %.0f were running.", "max_running", gauges.running)
		f.Try = "Lower --max-num-seqs to make each step smaller. If this pace is fine for you, say so with --slo tpot=."
	case apiServer:
		say("%.0f requests each spent %.0f ms in vLLM's API server before the engine had them.", "requests", n, "frontend_ms", t.frontend.value())
		f.Try = "Give vLLM more CPU, and more API servers with --api-server-count."
	case withheldOutput:
		if 2*t.hiddenReasoning > t.requests {
			say("In %.0f requests the first token came after %.0f ms of hidden reasoning.", "requests", n, "withheld_ms", t.withheld.value())
			f.Try = "Stream the reasoning (include_reasoning), or ask for less of it."
			return
		}
		say("In %.0f requests a parser held the first token back for %.0f ms after the engine began its output.", "requests", n, "withheld_ms", t.withheld.value())
		f.Try = "Send tools only in the requests that need them: the tool parser holds a call until it has read the name."
	case slowClients:
		say("%.0f requests each waited %.0f ms for their client to send or to read.", "requests", n, "client_ms", t.each())
		f.Try = "Look at those clients and what lies between: their records have client_blocked_ms and client_rtt_ms."
	case proxyOverload:
		say("%.0f requests each lost %.0f ms of TTFT inside the proxy.", "requests", n, "lost_ms", t.each())
		say("Their events waited %.1f ms for it on average.", "proxy_delay_ms", t.ownLag.value())
		f.Try = "Give the proxy more CPU, and remove any CPU limit that throttles it."
	default:
		say("%.0f of %.0f requests failed or were aborted:", "requests", n, "all_requests", float64(len(g.rows)))
		for _, outcome := range slices.Sorted(maps.Keys(g.outcomes)) {
			if name := printable(string(outcome)); outcome != timing.OK {
				say("%.0f "+strings.ReplaceAll(name, "%", "%%")+",", name, float64(g.outcomes[outcome]))
			}
		}
		f.Summary = strings.TrimSuffix(f.Summary, ",") + "."
		f.Try = "Look up their status in the records, and their time in vLLM's log."
		if 2*g.outcomes[timing.ClientGone] > t.requests {
			f.Try = "Most clients left first: see whether their timeout is shorter than these requests take."
		}
	}
}

// gauges holds the peaks of the engine's gauges, or NaN, and its preemptions.
type gauges struct{ running, waiting, kvUsage, preemptions, deferredShare float64 }

func (d *Data) gauges() gauges {
	g := gauges{float64(unknown), float64(unknown), float64(unknown), 0, 0}
	peak := func(so *float64, v value) {
		if v.known() && !(*so > float64(v)) {
			*so = float64(v)
		}
	}
	for _, in := range d.intervals {
		peak(&g.running, in.running)
		peak(&g.waiting, in.waiting)
		peak(&g.kvUsage, in.kvUsage)
		g.preemptions += in.preemptions.or(0)
	}
	g.deferredShare = d.engineMean(func(in *interval) mean { return mean{float64(in.deferred), in.waiting.or(0)} }).value()
	return g
}
