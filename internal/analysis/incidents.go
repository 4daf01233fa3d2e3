package analysis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	// A stream is a victim if it waited this many times as long as is usual, and this many milliseconds longer.
	victimFactor, victimMargin = 3, 150
	// An incident has at least this many victims, who are this share of its streams.
	leastVictims, leastVictimShare = 5, 0.25
	// An incident lasts at least this many milliseconds. One long prompt makes a shorter one.
	shortestIncident = 2000
	// calm is how long, in milliseconds, there must be no victim for an incident to be over.
	calm            = 3000
	listedIncidents = 20
)

// Incident is a stretch in which TTFT left its norm.
type Incident struct {
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	Instance string    `json:"instance,omitempty"`
	// Cause is that of a finding.
	Cause      string         `json:"cause"`
	CausedBy   []Party        `json:"caused_by"`
	Culprits   []Culprit      `json:"culprits,omitempty"`
	Victims    int            `json:"victims"`
	SufferedBy []Party        `json:"suffered_by"`
	TTFT       stats.Summary  `json:"ttft_ms"` // of the victims; so far, for those that are stuck
	Usual      float64        `json:"usual_ttft_ms"`
	Events     []record.Event `json:"events,omitempty"`
}

// waited is a stream's TTFT without its own prompt, which is long by its own choice. For one that is
// stuck it is the wait so far.
func (g *diagnosis) waited(r *store.Row) stats.Value {
	switch {
	case r.TTFT.Known():
		return r.TTFT - stats.Value(g.waitOf(r, g.norms[g.Server(r)]).own)
	case r.Stream && !r.HadChunk && !r.OK && !r.Opaque && (r.Aborted || g.isStuck(r)):
		return r.Duration
	default:
		return stats.Unknown
	}
}

func firstTokenOrEnd(r *store.Row) float64 { return r.Start + r.TTFT.Or(r.Duration.Or(0)) }

// incidents returns those in which most time was lost, the worst first.
func (g *diagnosis) incidents() []Incident {
	selected := g.Rows
	if len(g.Running) > 0 {
		selected = slices.Concat(g.Rows, g.Running)
		selected.Sort()
	}
	var stretches []store.Rows
	for server, rows := range g.ByServer(selected) {
		stretches = append(stretches, g.slowStretches(g.norms[server], rows)...)
	}
	lost := map[*store.Row]float64{}
	for _, victims := range stretches {
		lost[victims[0]] = victims.Average(g.waited).Sum
	}
	slices.SortFunc(stretches, func(a, b store.Rows) int {
		return cmp.Or(cmp.Compare(lost[b[0]], lost[a[0]]), cmp.Compare(a[0].Start, b[0].Start))
	})
	incidents := []Incident{}
	for _, victims := range stretches[:min(len(stretches), listedIncidents)] {
		incidents = append(incidents, g.incident(victims))
	}
	return incidents
}

// slowStretches returns the victims of each incident among one server's selected requests.
func (g *diagnosis) slowStretches(n *norms, rows store.Rows) (stretches []store.Rows) {
	usual := n.usual(g.waited)
	if math.IsNaN(usual) {
		return nil
	}
	limit := stats.Value(max(victimFactor*usual, usual+victimMargin))
	pause := max(calm, 3*(n.rows[len(n.rows)-1].End()-n.rows[0].Start)/float64(len(n.rows)))

	var victims store.Rows
	var until float64
	streams, calmStreams := 0, 0
	end := func() {
		if len(victims) >= leastVictims && until-victims[0].Start >= shortestIncident &&
			float64(len(victims)) >= leastVictimShare*(float64(streams)+g.OlderStreams(victims[0].Start, until)) {
			stretches = append(stretches, victims)
		}
		victims, streams = nil, 0
	}
	for _, r := range rows.Each() {
		waited := g.waited(r)
		if waited <= limit {
			calmStreams++
		}
		if !(waited > limit) {
			continue
		}
		// On a busy engine a stray slow request is never far off, so calm also shows in the count.
		if r.Start > until+pause || (r.Start > until && calmStreams > max(50, 4*len(victims))) {
			end()
		} else {
			streams += calmStreams
		}
		victims, until, calmStreams = append(victims, r), max(until, firstTokenOrEnd(r)), 0
		streams++
	}
	end()
	return stretches
}

func (g *diagnosis) incident(victims store.Rows) Incident {
	var totals [causeCount]float64
	losses := make([]loss, len(victims))
	var ttfts stats.Times
	var until float64
	for i, r := range victims {
		if g.isStuck(r) {
			losses[i].ttft[stuck] = r.Duration.Or(0)
		} else if r.TTFT.Known() {
			losses[i] = g.lossOf(r)
			losses[i].ttft[longPrompts] = 0
		}
		for c, ms := range losses[i].ttft {
			totals[c] += ms
		}
		ttfts.Add(stats.Value(firstTokenOrEnd(r) - r.Start))
		until = max(until, firstTokenOrEnd(r))
	}
	main := cause(slices.Index(totals[:], slices.Max(totals[:])))
	b, sufferers := newBlame(), parties{}
	for i, r := range victims {
		sufferers.add(g.senders, r, float64(g.waited(r)))
		if ms := losses[i].ttft[main]; ms > 0 {
			b.add(g, main, r, ms)
		}
	}
	n := g.norms[g.Server(victims[0])]
	in := Incident{
		From: store.Time(victims[0].Start), To: store.Time(until), Cause: causeNames[main], CausedBy: b.causedBy(g, main), Culprits: b.worstCulprits(g),
		Victims: len(victims), SufferedBy: sufferers.list(), TTFT: *ttfts.Summary(), Usual: stats.Round(stats.Value(n.usualTTFT).Or(0)),
	}
	if totals[main] < victims.Average(g.waited).Sum/5 {
		in.Cause, in.CausedBy, in.Culprits = causeNames[unexplained], []Party{}, nil
	}
	var lasting timeline
	lasting.add(victims[0].Start, until, 1)
	in.Events = g.eventsBefore(map[*store.Server]*timeline{n.Server: &lasting})
	if len(g.Servers) > 1 {
		in.Instance = n.Instance
	}
	return in
}
