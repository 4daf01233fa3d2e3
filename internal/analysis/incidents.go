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
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// In a fleet, Instances are the replicas that it was on, and Instance is the worst of them. Serving is how many
	// had streams enough to show it. Reach is one, some or all, and absent if the others were not looked at.
	Instance  string   `json:"instance,omitempty"`
	Instances []string `json:"instances,omitempty"`
	Serving   int      `json:"serving,omitempty"`
	Reach     string   `json:"reach,omitempty"`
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
	case g.Kind(r).Untimed:
		return stats.Unknown
	case r.Explained():
		return r.TTFT - r.Causes.Own
	case r.TTFT.Known():
		return r.TTFT - stats.Value(g.waitOf(r, g.norms[g.Server(r)]).own)
	case r.Stream && !r.HadChunk && !r.OK && !r.Opaque() && (r.Aborted || g.isStuck(r)):
		return r.Duration
	default:
		return stats.Unknown
	}
}

func firstTokenOrEnd(r *store.Row) float64 { return r.Start + r.TTFT.Or(r.Duration.Or(0)) }

// incidents returns those in which most time was lost, the worst first.
func (g *diagnosis) incidents() (_ []Incident, leftOut int) {
	selected := g.Rows
	if len(g.Running) > 0 {
		selected = slices.Concat(g.Rows, g.Running)
		selected.Sort()
	}
	var stretches []store.Rows
	byServer := g.ByServer(selected)
	for server, rows := range byServer {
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
	for len(stretches) > 0 && len(incidents) < listedIncidents {
		var in Incident
		in, stretches = g.worstIncident(stretches, byServer)
		incidents = append(incidents, in)
	}
	return incidents, len(stretches)
}

// worstIncident makes one of the first stretch, and of those that other replicas had at its time and for its cause.
func (g *diagnosis) worstIncident(stretches []store.Rows, byServer map[*store.Server]store.Rows) (in Incident, rest []store.Rows) {
	victims, servers := slices.Clip(stretches[0]), []*store.Server{g.Server(stretches[0][0])}
	in = g.incident(victims, servers)
	for _, other := range stretches[1:] {
		server := g.Server(other[0])
		if server == servers[0] || !coincide(stretches[0], other) || g.incident(other, []*store.Server{server}).Cause != in.Cause {
			rest = append(rest, other)
			continue
		}
		if victims = append(victims, other...); !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	if len(servers) > 1 {
		victims.Sort()
		in = g.incident(victims, servers)
	}
	if len(g.Servers) > 1 {
		g.place(&in, servers, byServer)
	}
	return in, rest
}

// coincide reports whether half of the shorter of two stretches is within the other.
func coincide(a, b store.Rows) bool {
	aFrom, aTo, bFrom, bTo := a[0].Start, lastWait(a), b[0].Start, lastWait(b)
	return min(aTo, bTo)-max(aFrom, bFrom) >= min(aTo-aFrom, bTo-bFrom)/2
}

func lastWait(victims store.Rows) (end float64) {
	for _, r := range victims {
		end = max(end, firstTokenOrEnd(r))
	}
	return end
}

// place says which of a fleet's replicas an incident was on.
func (g *diagnosis) place(in *Incident, servers []*store.Server, byServer map[*store.Server]store.Rows) {
	if slices.ContainsFunc(servers, (*store.Server).IsFront) {
		in.Instance = servers[0].Instance
		return
	}
	if len(slices.DeleteFunc(slices.Clone(g.Servers), (*store.Server).IsFront)) < 2 {
		return
	}
	in.Instance = servers[0].Instance
	for _, server := range servers {
		in.Instances = append(in.Instances, server.Instance)
	}
	for server, rows := range byServer {
		streams := rows.StartedBetween(store.Millis(in.From), store.Millis(in.To)).Average(g.waited).Weight
		if slices.Contains(servers, server) || (!server.IsFront() && streams >= leastVictims) {
			in.Serving++
		}
	}
	switch {
	case g.Query.Where[store.ByInstance] != "":
		in.Serving = 0
	case len(servers) == 1:
		in.Reach = "one"
	case len(servers) < in.Serving:
		in.Reach = "some"
	default:
		in.Reach = "all"
	}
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

// incident describes the victims of some servers.
func (g *diagnosis) incident(victims store.Rows, servers []*store.Server) Incident {
	var totals [causeCount]float64
	losses := make([]loss, len(victims))
	var ttfts stats.Times
	until := lastWait(victims)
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
	}
	main := cause(slices.Index(totals[:], slices.Max(totals[:])))
	b, sufferers := newBlame(), parties{}
	for i, r := range victims {
		sufferers.add(g.senders, r, float64(g.waited(r)))
		if ms := losses[i].ttft[main]; ms > 0 {
			b.add(g, main, r, ms)
		}
	}
	var usual stats.Times
	for _, server := range servers {
		usual.Add(stats.Value(g.norms[server].usualTTFT))
	}
	in := Incident{
		From: store.Time(victims[0].Start), To: store.Time(until), Cause: causeNames[main], CausedBy: b.causedBy(g, main), Culprits: b.worstCulprits(g),
		Victims: len(victims), SufferedBy: sufferers.list(), TTFT: *ttfts.Summary(), Usual: stats.Round(stats.Value(usual.Quantile(0.5)).Or(0)),
	}
	if totals[main] < victims.Average(g.waited).Sum/5 {
		in.Cause, in.CausedBy, in.Culprits = causeNames[unexplained], []Party{}, nil
	}
	var lasting timeline
	lasting.add(victims[0].Start, until, 1)
	timelines := map[*store.Server]*timeline{}
	for _, server := range servers {
		timelines[server] = &lasting
	}
	in.Events = g.eventsBefore(timelines)
	return in
}
