package analysis

import (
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
func (p *parties) add(senders store.Senders, r *store.Row, ms float64) {
	if *p == nil {
		*p = parties{}
	}
	key := senders.Key(r)
	if (*p)[key] == nil {
		(*p)[key] = &Party{Labels: senders.Of(r)}
	}
	(*p)[key].Share += ms
}

// list returns the largest parties first.
func (p parties) list() []Party {
	var total float64
	keys, list := slices.Sorted(maps.Keys(p)), []Party{}
	for _, key := range keys {
		total += p[key].Share
	}
	for _, key := range keys {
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
	culprits         map[*store.Row]float64
	waiting          map[*store.Server]*timeline // when the victims were without room
	loads            map[loader]bool             // of adapters, that held a victim up
}

// add takes a request's loss to a cause.
func (b *blame) add(g *diagnosis, c cause, r *store.Row, ms float64) {
	b.victims.add(g.senders, r, ms)
	switch c {
	case prefillStalls:
		b.addCulprits(g, r, ms)
	case adapterLoad:
		b.addLoads(g, r)
	case queueing, kvPressure, slowDecode:
		if b.waiting == nil {
			b.waiting = map[*store.Server]*timeline{}
		}
		server := g.Server(r)
		b.waiting[server] = cmp.Or(b.waiting[server], new(timeline))
		if c == slowDecode || !r.TTFT.Known() {
			b.waiting[server].add(r.Start, r.End(), 1)
		} else {
			b.waiting[server].add(r.Headers(), r.Chunk(), 1)
		}
	case longPrompts, coldPrefixCache, withheldOutput, slowClients:
		b.causers.add(g.senders, r, ms)
	default: // the engine's doing, or the proxy's
	}
}

func (b *blame) addLoads(g *diagnosis, r *store.Row) {
	if b.loads == nil {
		b.loads = map[loader]bool{}
	}
	for _, l := range g.norms[g.Server(r)].loaders {
		if overlap := min(l.To, r.End()) - max(l.From, r.Start); overlap > 0 {
			b.loads[l] = true
			b.causers.add(g.senders.WithModel(), l.row, min(overlap, l.Unexplained))
		}
	}
}

// addCulprits shares a wait for other prompts among the requests that its record names.
func (b *blame) addCulprits(g *diagnosis, r *store.Row, ms float64) {
	waits := g.Waits(r)
	var named float64
	for _, w := range waits {
		named += float64(w.Ms)
	}
	for _, w := range waits {
		culprit, share := g.Culprit(w), ms*float64(w.Ms)/named
		if culprit != nil && g.Shows(culprit) {
			b.addCulprit(culprit, min(share, float64(w.Ms)))
		}
		b.causers.add(g.senders, culprit, share)
	}
}

// addCulprit keeps to bounded memory by dropping the lesser half. One prompt's victims come together.
func (b *blame) addCulprit(culprit *store.Row, ms float64) {
	const kept = 1 << 12
	if b.culprits == nil {
		b.culprits = map[*store.Row]float64{}
	}
	if len(b.culprits) >= kept {
		middle := slices.Sorted(maps.Values(b.culprits))[kept/2]
		maps.DeleteFunc(b.culprits, func(_ *store.Row, ms float64) bool { return ms <= middle })
	}
	b.culprits[culprit] += ms
}

// causedBy returns who is behind the time. For a lack of room, that is who was in the engine meanwhile.
func (b *blame) causedBy(g *diagnosis) []Party {
	for server, waiting := range b.waiting {
		from, to := waiting.span()
		for _, r := range g.openBetween(from, to).Each() {
			if g.Server(r) == server {
				b.causers.add(g.senders, r, waiting.between(r.Chunk(), r.End()))
			}
		}
	}
	return b.causers.list()
}

func (b *blame) worstCulprits() (worst []Culprit) {
	for r, ms := range b.culprits {
		worst = append(worst, Culprit{r.ID.String(), stats.Round(ms)})
	}
	slices.SortFunc(worst, func(a, b Culprit) int { return cmp.Or(cmp.Compare(b.Ms, a.Ms), cmp.Compare(a.ID, b.ID)) })
	return worst[:min(len(worst), listedCulprits)]
}
