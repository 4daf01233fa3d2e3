package analysis

import (
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// sign is what was seen of time that has no cause.
type sign int

const (
	notTakenIn sign = iota
	longSteps
	outsideEngine
	beforeHeaders
	inLumps
	oddMisses
	resentPrompts
	signCount
)

// signs has for each what was seen, the likely kinds of cause, and what would tell them apart.
var signs = [signCount]struct{ seen, likely, next string }{
	notTakenIn: {
		"waiting to be taken in, with no sign that the engine was full or at work on a long prompt",
		"a gateway that holds requests, a burst of requests, work on their media, a wait for an adapter's slot, or traffic that goes around the proxy",
		"Compare the engine's own queue time for them with this wait: if it is short, look between the proxy and the engine.",
	},
	longSteps: {
		"in steps that took longer than any work that passed the proxy accounts for",
		"traffic that goes around the proxy, very long contexts, an image's encoder, compiling, garbage collection, or a GPU or CPU that is shared or throttled",
		"Look at those times in the engine's log and in the GPU's and CPU's metrics, and see whether it counts more requests than the proxy.",
	},
	outsideEngine: {
		"that the engine's own TTFT does not have",
		"the network, a gateway or sidecar between the proxy and the engine, or an API server that is late to accept requests",
		"Send a request to the engine's own port from its own machine, and compare.",
	},
	beforeHeaders: {
		"before the response headers",
		"the network, a gateway, fetching media, or an API server that is short of CPU",
		"Send a request to the engine's own port from its own machine, and compare.",
	},
	inLumps: {
		"before tokens that then came in lumps",
		"a proxy or a compressor that buffers replies",
		"Send a stream to the engine's own port, and see whether its tokens come one by one.",
	},
	oddMisses: {
		"on prompts that should have been in the prefix cache",
		"a cache that was reset, traffic that goes around the proxy, or another data-parallel engine's cache",
		"See whether the engine counts more requests than the proxy, and whether its cache was reset.",
	},
	resentPrompts: {
		"on long prompts that had mostly been sent before",
		"a prefix cache that is off or too small, or a prompt that changes near its start",
		"Compare the engine's own hit rate with the tokens that the records have as resent.",
	},
}

// puzzle adds TTFT that has no cause.
func (l *loss) puzzle(s sign, ms float64) {
	l.ttft[unexplained], l.signs[s] = l.ttft[unexplained]+ms, l.signs[s]+ms
}

func (g *diagnosis) mainSign() sign {
	seen := g.causes[unexplained].signs[:]
	return sign(slices.Index(seen, slices.Max(seen)))
}

func (g *diagnosis) describeUnexplained(s *statement) {
	t, main := &g.causes[unexplained], g.mainSign()
	s.say("%.0f requests each lost %.0f ms, most of it "+signs[main].seen+".", number{"requests", float64(t.requests)}, number{"lost_ms", t.each()})
	switch main {
	case notTakenIn:
		s.say("By its own count, up to %.0f were waiting.", g.peak("max_waiting", func(in *store.Interval) stats.Value { return in.Waiting }))
		if g.deferredShare() > 0.5 {
			s.say("%.0f%% of that was not for room.", number{"deferred_percent", 100 * g.deferredShare()})
		}
	case longSteps:
		spells := g.sumOverServers(func(n *norms) stats.Average { return n.oddSpells })
		s.say("That happened %.0f times, for %.0f ms each.", number{"spells", spells.Weight}, number{"spell_ms", spells.Mean()})
	case outsideEngine:
		g.describeDetours(s)
	default:
	}
	for ask := range t.asks.Each {
		s.say("All of them had " + record.AskTerms[ask].Words + ".")
	}
	s.say("It may be " + signs[main].likely + ".")
}

func (g *diagnosis) describeDetours(s *statement) {
	over := func(of func(*detour) float64) float64 {
		return g.overServers(func(n *norms) (a stats.Average) {
			for _, d := range n.detours {
				a.Add(stats.Value(of(d)))
			}
			return a
		})
	}
	s.say("By its own figures "+g.dialect.Name+"'s TTFT was then %.0f ms, and at the proxy it was %.0f ms.",
		number{"engine_ttft_ms", over(func(d *detour) float64 { return d.engineTTFT })}, number{"edge_ttft_ms", over(func(d *detour) float64 { return d.edgeTTFT })})
}

func (g *diagnosis) adviseUnexplained() string {
	switch main := g.mainSign(); {
	case main == notTakenIn && g.deferredShare() > 0.5 && g.dialect.Advice.DeferredWaits != "":
		return g.dialect.Advice.DeferredWaits
	case len(g.intervals) == 0 && g.dialect.Advice.Metrics != "":
		return "The engine's own figures would tell: " + g.dialect.Advice.Metrics + "."
	default:
		return signs[main].next
	}
}

// eventsBefore returns the calls that changed the engine's state shortly before some losses began or grew.
func (g *diagnosis) eventsBefore(losses map[*store.Server]*timeline) (events []record.Event) {
	const shortly, most = 5000, 5
	for _, server := range g.Servers {
		for _, e := range server.Events {
			// A call that only came amid losses did not begin them.
			if at, losing := store.Millis(e.Time), losses[server]; losing != nil && losing.between(at, at+shortly) > 2*losing.between(at-shortly, at) {
				events = append(events, e)
			}
		}
	}
	return events[:min(len(events), most)]
}
