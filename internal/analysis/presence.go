package analysis

import (
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file asks the general question: which requests were present when something happened, and absent when it did not?

const (
	mostSpells, mostControls = 100, 300
	// byChance is the most that it may be likely for any trait to stand out so by chance.
	byChance = 0.005
)

type span struct{ from, to float64 }

// trait is what some requests have in common: their sender, or one thing that they ask for.
type trait struct {
	sender string
	asks   record.Asks
}

// suspect is a trait that stands out.
type suspect struct {
	trait
	has            func(*store.Row) bool
	spells, of     int     // at whose onset it was present
	otherwise      float64 // the share of other such moments at which it was
	present        timeline
	presenceOfEach func(*store.Row) span
}

func traitsOf(senders store.Senders, r *store.Row) []trait {
	traits := []trait{{sender: senders.Key(r)}}
	for ask := range r.Asks.Each {
		traits = append(traits, trait{asks: ask})
	}
	return traits
}

// standsOut returns the trait that was present at the onset of most spells, and seldom otherwise, or nil. Only onsets count,
// since a spell keeps all its victims in the engine for longer.
func (d *data) standsOut(n *norms, spells []spell, presence func(*store.Row) span) *suspect {
	spells = slices.Clone(spells)
	slices.SortStableFunc(spells, func(a, b spell) int { return cmp.Compare(b.lost, a.lost) })
	var onsets []span
	var during timeline
	for i, s := range spells {
		if during.add(s.from, s.to, 1); i < mostSpells && s.lost > spells[min(2, len(spells)-1)].lost/8 {
			onsets = append(onsets, s.onset(n.step))
		}
	}
	if len(onsets) < 3 {
		return nil
	}
	senders := d.Senders()
	count := func(moments []span) map[trait]int {
		counts := map[trait]int{}
		for _, m := range moments {
			present := map[trait]bool{}
			for _, r := range n.rows.StartedBetween(m.from-n.longest-1, m.to+2*n.step).Each() {
				if p := presence(r); p.from < m.to && p.to > m.from {
					for _, t := range traitsOf(senders, r) {
						present[t] = true
					}
				}
			}
			for t := range present {
				counts[t]++
			}
		}
		return counts
	}
	controls := n.controls(onsets, &during)
	atOnsets, otherwise := count(onsets), count(controls)
	var best *suspect
	least := byChance / float64(max(1, len(atOnsets)))
	// What requests ask for comes first, and wins a tie: it says more than who sent them.
	for _, t := range slices.SortedFunc(maps.Keys(atOnsets), func(a, b trait) int { return cmp.Or(cmp.Compare(b.asks, a.asks), cmp.Compare(a.sender, b.sender)) }) {
		usually := float64(otherwise[t]+1) / float64(len(controls)+2)
		if chance := stats.AtLeast(atOnsets[t], len(onsets), usually); chance < least && usually < 0.3 && 4*atOnsets[t] >= 3*len(onsets) {
			least, best = chance, &suspect{trait: t, spells: atOnsets[t], of: len(onsets), otherwise: float64(otherwise[t]) / float64(len(controls))}
		}
	}
	if best != nil {
		best.presenceOfEach = presence
		best.has = func(r *store.Row) bool { return slices.Contains(traitsOf(senders, r), best.trait) }
		for _, r := range n.rows.Each() {
			if p := presence(r); best.has(r) {
				best.present.add(p.from, p.to, 1)
			}
		}
	}
	return best
}

// controls returns moments like some onsets, at which steps were being seen and none was slow.
func (n *norms) controls(onsets []span, during *timeline) (moments []span) {
	const perPage = 8
	for pages := range slices.Chunk(n.Pages, 1+perPage*len(n.Pages)/mostControls) {
		for i, p := 0, pages[0]; i < perPage && p.Plain.Known(); i++ {
			from, like := p.From+(p.To-p.From)*float64(i)/perPage, onsets[len(moments)%len(onsets)]
			if m := (span{from, from + like.to - like.from}); during.between(m.from-n.step, m.to+n.step) == 0 {
				moments = append(moments, m)
			}
		}
	}
	return moments
}

// addCausers shares some time among the suspect's requests that were present in it.
func (s *suspect) addCausers(g *diagnosis, n *norms, slow *timeline, to parties) {
	if s == nil {
		return
	}
	for _, r := range n.rows.Each() {
		if p := s.presenceOfEach(r); s.has(r) {
			to.add(g.senders, r, slow.between(p.from, p.to))
		}
	}
}

// say gives the evidence.
func (s *suspect) say(to *statement, verb string) {
	who := "One sender's requests"
	if s.asks != 0 {
		who = "Requests with " + record.AskTerms[s.asks].Words
	}
	to.say(who+" "+verb+" as %.0f of %.0f began, and at %.0f%% of other moments.",
		number{"present", float64(s.spells)}, number{"spells", float64(s.of)}, number{"otherwise_percent", 100 * s.otherwise})
}
