package analysis

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// listedParties is how many are named for one finding, and listedCulprits how many requests.
const listedParties, listedCulprits = 5, 3

// Party is the requests of one sender, and their share of something. Where no request has
// labels, the model stands for them. Requests that have none, or are not in the records, have an empty set.
type Party struct {
	Labels map[string]string `json:"labels"`
	Share  float64           `json:"share"`
}

// Culprit is one request, and how long others waited for its prompt in all.
type Culprit struct {
	ID string  `json:"id"`
	Ms float64 `json:"ms"`
}

// parties adds up time by who is behind it. Each Share is a time until they are listed.
type parties map[string]*Party

// add takes a request, or nil for one that is not in the records.
func (p parties) add(senders store.Senders, r *store.Row, ms float64) {
	key := senders.Key(r)
	if p[key] == nil {
		p[key] = &Party{Labels: senders.Of(r)}
	}
	p[key].Share += ms
}

func (p parties) total() (ms float64) {
	for _, key := range slices.Sorted(maps.Keys(p)) {
		ms += p[key].Share
	}
	return ms
}

// list returns the largest parties first.
func (p parties) list() []Party {
	total, list := p.total(), []Party{}
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if share := stats.Round(p[key].Share / total); share > 0 {
			list = append(list, Party{p[key].Labels, share})
		}
	}
	slices.SortStableFunc(list, func(a, b Party) int { return cmp.Compare(b.Share, a.Share) })
	return list[:min(len(list), listedParties)]
}

// blame is who is behind one cause's time, and who lost it.
type blame struct {
	victims, causers parties
	byShortPrompts   parties // the part of the causers' time that was for short prompts
	culprits         map[*store.Row]float64
	waiting          map[*store.Server]*timeline // when the victims were without room
	losing           map[*store.Server]*timeline // when they began, if the server has events
	loads            map[loader]bool             // of adapters, that held a victim up
	ownMisses        stats.Average               // what each request lost to its own prompt's misses
	lostToSelf       map[string]float64          // what each sender lost to its own prompts' misses
}

func newBlame() blame {
	return blame{
		victims: parties{}, causers: parties{}, byShortPrompts: parties{}, culprits: map[*store.Row]float64{}, waiting: map[*store.Server]*timeline{},
		losing: map[*store.Server]*timeline{}, loads: map[loader]bool{}, lostToSelf: map[string]float64{},
	}
}

// add takes a request's loss to a cause.
func (b *blame) add(g *diagnosis, c cause, r *store.Row, ms float64) {
	b.victims.add(g.senders, r, ms)
	if server := g.Server(r); len(server.Events) > 0 {
		b.losing[server] = cmp.Or(b.losing[server], new(timeline))
		b.losing[server].add(r.Start, r.Start+ms, 1)
	}
	switch c {
	case prefillStalls:
		b.addCulprits(g, r, ms)
	case prefixChanged, cacheEvicted, wrongReplica:
		b.addMisses(g, c, r, ms)
	case adapterLoad:
		b.addLoads(g, r)
	case queueing, kvPressure, slowDecode:
		server := g.Server(r)
		b.waiting[server] = cmp.Or(b.waiting[server], new(timeline))
		if c == slowDecode || !r.TTFT.Known() || cameInLumps(r) {
			b.waiting[server].add(r.Start, r.End(), 1)
		} else {
			b.waiting[server].add(r.Headers(), r.Chunk(), 1)
		}
	case longPrompts, withheldOutput, slowClients, structuredOutput:
		b.causers.add(g.senders, r, ms)
	default: // the engine's doing, or the proxy's
	}
}

func (b *blame) addLoads(g *diagnosis, r *store.Row) {
	for _, l := range g.norms[g.Server(r)].loaders {
		if overlap := min(l.To, r.End()) - max(l.From, r.Start); overlap > 0 {
			b.loads[l] = true
			b.causers.add(g.senders.WithModel(), l.row, min(overlap, l.Unexplained))
		}
	}
}

// addCulprits shares a wait for other prompts among the requests that its record names.
func (b *blame) addCulprits(g *diagnosis, r *store.Row, ms float64) {
	if !r.Explained() {
		for _, w := range g.promptsWaitedFor(nil, r) {
			if !w.culprit.Size().Known() || g.neededTokens(w.culprit) >= longPromptTokens { // a guess names no lesser one
				b.causers.add(g.senders, w.culprit, min(ms, w.ms)*g.neededShare(w.culprit))
			}
		}
	}
	waits := g.Waits(r)
	needed := func(w store.Wait) float64 {
		if n := g.norms[g.Server(r)]; g.tooLongFor(w, n) || (float64(w.Ms) < n.longEnough() && float64(waits[0].Ms) >= n.longEnough()) {
			return 0 // it is not what made the wait long
		}
		return float64(w.Ms) * g.neededShare(g.Culprit(w))
	}
	parts := make([]float64, 0, listedWaits)
	for _, w := range waits {
		parts = append(parts, needed(w))
	}
	for i, w := range waits {
		culprit, share := g.Culprit(w), ms*parts[i]/max(stats.Sum(parts), 1e-9)
		if culprit != nil && share > 0 {
			b.addCulprit(culprit, min(share, float64(w.Ms)))
		}
		b.causers.add(g.senders, culprit, share)
		if culprit != nil && g.neededTokens(culprit) < longPromptTokens {
			b.byShortPrompts.add(g.senders, culprit, share)
		}
	}
}

// sendsOrdinaryPrompts reports whether a causer's time is mostly for short prompts, and it sent no flood of them.
// Everyone's short prompts take long in a slow engine, which is none of their doing.
func (b *blame) sendsOrdinaryPrompts(p Party) bool {
	const floodShare = 0.6
	for key, short := range b.byShortPrompts {
		if maps.Equal(short.Labels, p.Labels) {
			return short.Share > b.causers[key].Share/2 && p.Share < floodShare
		}
	}
	return false
}

// addCulprit keeps to bounded memory by dropping the lesser half. One prompt's victims come together.
func (b *blame) addCulprit(culprit *store.Row, ms float64) {
	const kept = 1 << 12
	if len(b.culprits) >= kept {
		middle := slices.Sorted(maps.Values(b.culprits))[kept/2]
		maps.DeleteFunc(b.culprits, func(_ *store.Row, ms float64) bool { return ms <= middle })
	}
	b.culprits[culprit] += ms
}

// causedBy returns who is behind a cause's time. For a lack of room, those are who took most of it.
func (b *blame) causedBy(g *diagnosis, c cause) []Party {
	if c == wrongReplica { // that is the balancer's doing
		return []Party{}
	}
	causers, least := b.causers, 0.25
	for _, server := range g.SelectedServers() {
		switch n := g.norms[server]; c {
		case apiServer:
			n.blocker.addCausers(g, n, &n.blocked, causers)
		case heavyRequests:
			n.heavy.addCausers(g, n, &n.heavySteps, causers)
		default:
		}
	}
	for server, waiting := range b.waiting {
		from, to := waiting.span()
		if g.norms[server].unseenShare(span{from, to}) > 0.25 {
			continue // the room may have gone to others than these
		}
		for _, r := range g.Worked.StartedBetween(from-g.norms[server].longest-1, to).Each() { // among them are all that were open then
			if least = 0.6; g.Server(r) == server {
				causers.add(g.senders, r, waiting.between(g.norms[server].began(r), r.End())*g.room(c, r))
			}
		}
	}
	if c == cacheEvicted {
		causers, least = parties{}, 0.6
		for _, r := range g.Rows.Each() {
			causers.add(g.senders, r, g.Uncached(r).Or(0))
		}
	}
	if c == prefillStalls && causers.total() < b.victims.total()/4 { // those who can be named made little of it
		return []Party{}
	}
	list := causers.list()
	if i := slices.IndexFunc(list, func(p Party) bool { return p.Share < least*list[0].Share }); i >= 0 {
		list = list[:i]
	}
	return slices.DeleteFunc(b.withoutSufferers(list, len(b.waiting) == 0 || len(g.intervals) > 0), b.sendsOrdinaryPrompts)
}

// withoutSufferers leaves out those whose share of the loss is well above their share of its making. Only on firm evidence is the
// first kept, or any that lost as much as it made.
func (b *blame) withoutSufferers(causers []Party, firm bool) []Party {
	victims := b.victims.list()
	return slices.DeleteFunc(slices.Clone(causers), func(p Party) bool {
		i := slices.IndexFunc(victims, func(v Party) bool { return maps.Equal(v.Labels, p.Labels) })
		return i >= 0 && ((p.Share < causers[0].Share && victims[i].Share > 1.25*p.Share) || (!firm && victims[i].Share >= p.Share))
	})
}

// room is how much a running request takes of what a cause lacks. One that was preempted took none for a part of its time.
func (g *diagnosis) room(c cause, r *store.Row) float64 {
	running := 1 - r.OwnStall.Or(0)/max(1, r.End()-r.Chunk())
	if c == kvPressure {
		return running * max(1, g.Uncached(r).Or(0)+r.Output.Or(0)/2)
	}
	return running
}

// worstCulprits ends before the first that the reader may not know, since the rest were not waited for longest.
func (b *blame) worstCulprits(g *diagnosis) (worst []Culprit) {
	rows := slices.SortedFunc(maps.Keys(b.culprits), func(x, y *store.Row) int {
		return cmp.Or(cmp.Compare(stats.Round(b.culprits[y]), stats.Round(b.culprits[x])), bytes.Compare(x.ID[:], y.ID[:]))
	})
	for _, r := range rows[:min(len(rows), listedCulprits)] {
		if !g.Shows(r) {
			break
		}
		worst = append(worst, Culprit{r.ID.String(), stats.Round(b.culprits[r])})
	}
	return worst
}

// Delay is how long one sender's streams waited for another's prompts, which may be its own.
type Delay struct {
	// By and To are as in a Party. By is nil for prompts that are not in the records.
	By      map[string]string `json:"by"`
	To      map[string]string `json:"to"`
	Ms      float64           `json:"ms"`
	Streams int               `json:"streams"`
	Worst   string            `json:"worst,omitempty"` // the timing id of the prompt that one of them waited for longest

	longest stats.Value
	last    *store.Row
}

// Delays says who delayed the selected streams and, if they were selected by their labels, whom their prompts delayed. The longest
// come first. Each stream names only the five prompts that it waited for longest. A worst prompt is one that can be opened.
func Delays(t *store.Selection, canOpen func(id string) bool) []Delay {
	type pair struct {
		by, to  string
		unknown bool
	}
	senders := t.Senders()
	places, delays := map[pair]int{}, []Delay{}
	everyone := t.Query
	everyone.Where = nil
	for _, victim := range t.Select(everyone).WithRunning().Each() {
		for _, w := range t.Waits(victim) {
			culprit := t.Culprit(w)
			if !t.Matches(victim, t.Query.Where) && (culprit == nil || !t.Matches(culprit, t.Query.Where)) {
				continue
			}
			pair := pair{senders.Key(culprit), senders.Key(victim), culprit == nil}
			if _, known := places[pair]; !known {
				d := Delay{To: senders.Of(victim)}
				if culprit != nil {
					d.By = senders.Of(culprit)
				}
				places[pair], delays = len(delays), append(delays, d)
			}
			if culprit != nil && (!t.Shows(culprit) || w.Ms <= delays[places[pair]].longest || !canOpen(culprit.ID.String())) {
				culprit = nil
			}
			delays[places[pair]].add(victim, culprit, w.Ms)
		}
	}
	slices.SortStableFunc(delays, func(a, b Delay) int { return cmp.Compare(b.Ms, a.Ms) })
	return delays
}

func (d *Delay) add(victim, culprit *store.Row, ms stats.Value) {
	d.Ms = stats.Round(d.Ms + float64(ms))
	if victim != d.last {
		d.last, d.Streams = victim, d.Streams+1
	}
	if culprit != nil {
		d.longest, d.Worst = ms, culprit.ID.String()
	}
}
