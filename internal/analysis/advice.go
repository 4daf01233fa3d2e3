package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// addValues replaces advice that names a flag by a value for it, with its gain and its price, where the
// traffic can be simulated.
func (g *diagnosis) addValues(findings []Finding, costs *plan.Costs) {
	if !slices.ContainsFunc(findings, func(f Finding) bool { return f.flag != "" || f.mended != nil }) {
		return
	}
	advisor := plan.NewAdvisor(g.Selection, costs)
	if advisor == nil {
		return
	}
	for i := range findings {
		f := &findings[i]
		switch f.flag {
		case plan.LongPrefill:
			f.Advice = advisor.ShorterSteps(g.victimsAndSenders(f))
		case plan.MaxSequences:
			f.Advice = advisor.MoreSequences()
		case plan.KVTokens:
			f.Advice = advisor.MoreCache()
		}
		if f.mended != nil {
			f.Advice = advisor.Mend(f.mended)
		}
		if f.Advice != nil {
			f.Try = adviceText(f.Try, f.Advice)
		}
	}
}

// victimsAndSenders goes by labels if those tell the two apart, and else by the prompts' length.
func (g *diagnosis) victimsAndSenders(f *Finding) (victims, senders plan.Party) {
	labelled := func(p Party) plan.Party {
		return plan.Party{Name: store.LabelText(p.Labels), Has: func(r *store.Row) bool { return g.Matches(r, p.Labels) }}
	}
	if len(f.CausedBy) > 0 && len(f.CausedBy[0].Labels) > 0 {
		for _, p := range f.SufferedBy {
			if len(p.Labels) > 0 && !maps.Equal(p.Labels, f.CausedBy[0].Labels) && p.Share >= 0.2 {
				return labelled(p), labelled(f.CausedBy[0])
			}
		}
	}
	return plan.Party{Name: "short prompts", Has: func(r *store.Row) bool { return g.Uncached(r) < longPromptTokens }},
		plan.Party{Name: "long prompts", Has: func(r *store.Row) bool { return g.Uncached(r) >= longPromptTokens }}
}

// adviceText words what a simulation gave. usual is the advice without one.
func adviceText(usual string, a *plan.Advice) string {
	switch {
	case a.Gain == nil && a.Flag == "":
		return usual
	case a.Gain == nil && a.Flag == plan.KVTokens:
		return "Keep each conversation on one replica, and add a replica: in simulation, even eight times the cache gains little."
	case a.Gain == nil && a.Flag == plan.MaxSequences:
		return "Add a replica: in simulation, no higher limit on sequences shortens the queue by much."
	case a.Gain == nil:
		return "Give the long prompts a replica of their own: in simulation, cutting them finer no longer helps the others much."
	}
	effect := func(e *plan.Effect) string {
		figure := map[string]string{"ttft.p99": "p99 TTFT", "ttft.mean": "mean TTFT", "tpot.mean": "mean TPOT"}[e.Figure]
		if e.InChunks {
			figure += ", counted in chunks,"
		}
		return fmt.Sprintf("the %s of %s from %.0f to %.0f ms", figure, e.Of, e.Before, e.After)
	}
	switch a.Flag {
	case "":
		return fmt.Sprintf("%s In simulation that takes %s.", usual, effect(a.Gain))
	case plan.KVTokens:
		return fmt.Sprintf("%s In simulation, a cache of %d tokens takes %s.", usual, a.Value, effect(a.Gain))
	}
	text := fmt.Sprintf("Set --%s %d. In simulation that takes %s", a.Flag, a.Value, effect(a.Gain))
	if a.Price != nil {
		text += ", and " + effect(a.Price)
	}
	return text + "."
}

// flagFor returns the flag that a cause's advice is to set, if a value for it can be simulated.
func (g *diagnosis) flagFor(c cause) string {
	switch t := &g.causes[c]; {
	case c == prefillStalls && t.shortPrompts <= t.total()/2:
		return plan.LongPrefill
	case c == queueing && !g.matters(slowDecode) && !g.matters(kvPressure):
		return plan.MaxSequences
	case c == cacheEvicted:
		return plan.KVTokens
	default:
		return ""
	}
}

// advise says what to try. It knows of the other findings, so that no advice undoes another.
func (g *diagnosis) advise(c cause) string {
	switch {
	case c == prefillStalls && g.flagFor(c) != plan.LongPrefill:
		return "Add a replica: the prompts are short, and too many at once."
	case (c == kvPressure || c == cacheEvicted) && slices.ContainsFunc(g.SelectedServers(), func(s *store.Server) bool { return s.SmallKV }):
		return cmp.Or(g.dialect.Advice.MoreSmallKV, "Give the KV cache more room.")
	case c == cacheEvicted && g.matters(wrongReplica):
		return "First keep each conversation on one replica, so that no two caches hold it."
	case c == unexplained:
		return g.adviseUnexplained()
	case c == apiServer && g.causes[c].later > 0:
		return "Look at what the API server did at those times, such as cutting a huge prompt into tokens or decoding media, and at whether its CPU is throttled."
	case c == queueing && g.flagFor(c) != plan.MaxSequences:
		return "Add a replica: this one has no room for more sequences."
	case c == slowDecode && (g.matters(queueing) || g.matters(kvPressure)):
		return "Add a replica: smaller steps would lengthen the queue."
	case c == withheldOutput && g.reasoningWasHidden():
		return g.dialect.Advice.HiddenReasoning
	case c == failures && 2*g.failed[record.ClientGone] > g.causes[c].requests:
		return "Most clients left before any token: see whether their timeout is shorter than these requests take."
	}
	return usualAdvice(g.dialect)[c]
}

func usualAdvice(d *engine.Dialect) [causeCount]string {
	return [causeCount]string{
		coldPrefixCache:  "Send the common prefixes once before taking traffic. In a benchmark, give each run its own --seed, or the second only measures the cache.",
		coldStart:        "Send a warm-up request before the replica is marked ready.",
		longPrompts:      "Put what prompts share at their start, so that the prefix cache serves it.",
		prefillStalls:    d.Advice.SplitLongPrompts,
		queueing:         d.Advice.MoreSequences,
		kvPressure:       d.Advice.MoreKV,
		slowDecode:       d.Advice.FewerSequences,
		apiServer:        d.Advice.MoreAPIServers,
		withheldOutput:   "Send tools only in the requests that need them: the tool parser holds a call until it has read the name.",
		slowClients:      "Look at those clients and what lies between: their records say how long each blocked, and its round trip.",
		proxyOverload:    "Give the proxy more CPU, and remove any CPU limit that throttles it.",
		failures:         "Look up their status in the records, and their time in " + d.Name + "'s log.",
		adapterLoad:      d.Advice.LoadAdapters,
		lowThroughput:    "Look for another process on the GPU, or a GPU or CPU that is throttled.",
		structuredOutput: "Use few schemas and keep them the same, since each new one is compiled, and send each once before taking traffic.",
		kvTransfer:       "Look at the link between the prefill and the decode engines, and at the KV connector's own metrics.",
		heavyRequests:    "Give those requests a replica of their own, or limit what they may ask for.",
		buffering:        "Turn off buffering and compression of replies in whatever lies between the clients and the engine, as with nginx's proxy_buffering off.",
		wrongReplica:     "Keep each conversation, and other requests that begin alike, on one replica: route by session or by prefix. ttftproxy plan --set routing=prefix says what that gains.",
		router:           "Look at the balancer: its queue and limits, its retries, the time that it takes to choose a replica, and its CPU.",
		prefixChanged:    moveToTheEnd,
		cacheEvicted:     cmp.Or(d.Advice.MoreKV, "Give the KV cache more room."),
		stuck:            "Look at " + d.Name + "'s log, and at whether its counters still move. If they do not, restart it.",
	}
}
