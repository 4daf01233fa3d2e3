package analysis

import (
	"cmp"
	"slices"
	"time"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Finding is a cause of lost time.
type Finding struct {
	Cause     string  `json:"cause"`
	Explained float64 `json:"explained_ms"` // summed over requests, before and after their first tokens
	// TTFTShare is the part of all the requests' TTFT that it took, from 0 to 1.
	TTFTShare  float64            `json:"ttft_share"`
	Requests   int                `json:"requests"` // that lost time to it
	Summary    string             `json:"summary"`
	CausedBy   []Party            `json:"caused_by"`
	SufferedBy []Party            `json:"suffered_by"`
	Culprits   []Culprit          `json:"culprits,omitempty"`
	Evidence   map[string]float64 `json:"evidence"`
	Try        string             `json:"try"`
	// Advice is what Try says of a flag's value, if the traffic could be simulated.
	Advice *plan.Advice `json:"advice,omitempty"`

	// ChangedAt is where the first sender's prompts changed most often, and Since when they began to.
	ChangedAt *record.Change `json:"changed_at,omitempty"`
	Since     *time.Time     `json:"since,omitempty"`

	// Events are the calls that changed the engine's state just before its losses grew.
	Events []record.Event `json:"events,omitempty"`

	flag   string                // that Try names, if a value for it can be simulated
	mended func(*store.Row) bool // the requests that Try would change, if that can be simulated
}

// diagnosis judges the selected requests by the norms of all.
type diagnosis struct {
	*data
	targets      Targets
	norms        map[*store.Server]*norms
	cache        warming
	senders      store.Senders
	meanPrompt   float64 // by vLLM's counters, or NaN
	longDuration float64 // the 99th percentile, or NaN

	causes               [causeCount]tally
	failed               map[record.Outcome]int
	ttft, tail, duration stats.Average
}

// tally adds up one cause's time, and describes the requests that lost it.
type tally struct {
	blame
	ttft, tail, later                            float64
	requests, hiddenReasoning, guessed, inChunks int
	prompt, frontend, pace, target, proxyLag     stats.Average
	longest                                      float64
	shortPrompts                                 float64 // the part of the time that was for many short prompts
	signs                                        [signCount]float64
	asks                                         record.Asks // that all of the requests had
}

func (t *tally) total() float64 { return t.ttft + t.later }

func (t *tally) each() float64 { return t.total() / float64(t.requests) }

func newDiagnosis(d *data, targets Targets) *diagnosis {
	g := &diagnosis{
		data: d, targets: targets, failed: map[record.Outcome]int{},
		norms: d.findNorms(), cache: d.findWarming(), senders: d.Senders(),
		meanPrompt: d.promptTokens().Mean(), longDuration: d.All.Quantile(0.99, store.EndToEnd),
	}
	for c := range g.causes {
		g.causes[c].blame = newBlame()
	}
	return g
}

// findings ranks the causes that matter. tailFrom is the TTFT from which a request is among the slowest.
func (g *diagnosis) findings(tailFrom float64) []Finding {
	for _, r := range g.Rows.Each() {
		g.add(r, g.lossOf(r), float64(r.TTFT) >= tailFrom)
		if half := g.PrefillOf(r); half != nil && r.Phase(record.RemotePrefill) > 0 {
			g.addLoss(half, g.lossOfPrefill(half), float64(r.TTFT) >= tailFrom)
		}
	}
	g.lossesOfRunning(func(r *store.Row, l loss) { g.add(r, l, false) })
	g.addOlder()
	findings := []Finding{}
	for c := range causeCount {
		if !g.matters(c) {
			continue
		}
		t := &g.causes[c]
		f := Finding{
			Cause: causeNames[c], Explained: stats.Round(t.total()), TTFTShare: stats.Round(t.ttft / max(g.ttft.Sum, 1)), Requests: t.requests,
			CausedBy: t.causedBy(g, c), SufferedBy: t.victims.list(), Culprits: t.worstCulprits(g), Try: g.advise(c), flag: g.flagFor(c),
			Events: g.eventsBefore(t.losing),
		}
		if f.Summary, f.Evidence = g.describe(c); c == prefixChanged {
			g.describeChange(&f)
		}
		findings = append(findings, f)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.Explained, a.Explained) })
	return findings
}

// addOlder counts the requests that have no rows any more. They were quick, so only their failures are losses. Whether
// a client left for want of a token only its row could say.
func (g *diagnosis) addOlder() {
	g.ttft.Merge(g.Older.TTFT.Average())
	g.duration.Merge(g.Older.E2E.Average())
	for outcome, n := range g.Older.Outcomes {
		if outcome.Failed() {
			g.failed[outcome] += n
			g.causes[failures].requests += n
		}
	}
}

func (g *diagnosis) add(r *store.Row, l loss, slow bool) {
	g.ttft.Add(r.TTFT)
	if l.ttft[stuck] > 0 {
		g.ttft.Add(stats.Value(l.ttft[stuck]))
	}
	if g.duration.Add(r.Duration); slow {
		g.tail.Add(r.TTFT)
	}
	g.addLoss(r, l, slow)
}

func (g *diagnosis) addLoss(r *store.Row, l loss, slow bool) {
	g.causes[prefillStalls].shortPrompts += l.shortPrompts
	for s, ms := range l.signs {
		g.causes[unexplained].signs[s] += ms
	}
	if l.failed {
		g.failed[g.Kind(r).Outcome]++
	}
	for c := range causeCount {
		if l.of(c) <= 0 && (c != failures || !l.failed) {
			continue
		}
		t := &g.causes[c]
		t.ttft, t.later, t.longest = t.ttft+l.ttft[c], t.later+l.later[c], max(t.longest, l.of(c))
		if t.requests++; t.requests == 1 {
			t.asks = r.Asks
		}
		t.asks &= r.Asks
		t.add(g, c, r, max(l.of(c), 1e-3))
		if slow {
			t.tail += l.ttft[c]
		}
		if r.CountedInChunks() {
			t.inChunks++
		}
		if r.HiddenReasoning() {
			t.hiddenReasoning++
		}
		if r.TTFT.Known() && !r.Explained() {
			t.guessed++
		}
		t.prompt.Add(g.Uncached(r))
		t.frontend.Add(r.Phases[record.Frontend])
		if t.pace.Add(r.TPOT); c == slowDecode {
			t.target.Add(stats.Value(g.targets.of(g.Table, r).pace()))
		}
		t.proxyLag.Add(r.ProxyDelay)
	}
}

// matters keeps healthy traffic free of findings: a cause must be a real part of the mean TTFT, of
// the slowest requests' or of the time after it.
func (g *diagnosis) matters(c cause) bool {
	t := &g.causes[c]
	switch {
	case t.requests == 0:
		return false
	case c == stuck:
		return true
	case c == failures:
		return 100*t.requests >= g.ended()
	case c == coldStart:
		return t.each() >= 150
	case c == adapterLoad && t.longest >= 150:
		return true
	case c == coldPrefixCache:
		return t.each() >= 20
	case c == prefixChanged && t.ownMisses.Weight >= leastChanged && t.ownMisses.Mean() >= longPrefill:
		return true
	case c == proxyOverload && t.ttft >= 5*g.ttft.Weight:
		return true
	}
	return t.ttft >= max(0.15*g.ttft.Sum, 15*g.ttft.Weight, 1) ||
		t.tail >= max(g.tail.Sum/3, 250*g.tail.Weight, 1) ||
		t.later >= max(0.05*g.duration.Sum, 1)
}

// Explained counts the streams of whose TTFT the ledger left no more than a tenth, or 10 ms, unexplained.
// The loading of an adapter is an explanation.
type Explained struct {
	Requests int     `json:"requests"`
	Streams  int     `json:"streams"` // that have a TTFT
	Share    float64 `json:"share"`
}

func (g *diagnosis) explained() *Explained {
	var e Explained
	for _, r := range g.Rows.Each() {
		if r.TTFT.Known() && !g.Kind(r).Untimed {
			e.Streams++
		}
		loading := stats.Value(g.norms[g.Server(r)].adapterLoads.between(r.Headers(), r.Chunk()))
		if r.Explained() && r.Causes.Unexplained-loading <= max(10, r.TTFT/10) {
			e.Requests++
		}
	}
	if e.Streams == 0 {
		return nil
	}
	e.Share = stats.Round(float64(e.Requests) / float64(e.Streams))
	return &e
}
