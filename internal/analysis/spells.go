package analysis

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file says why steps took longer than their work. The engine's own gaps between tokens show whether it was slow itself.

const (
	// slowerThanUsual is the factor on the usual plain step from which a step is slow.
	slowerThanUsual = 1.5
	// spellGap is the most milliseconds between two slow stretches of one spell.
	spellGap = 200
	// lastingSpell is the fewest milliseconds of a spell that is a state of the engine's, and no pause.
	lastingSpell = 3000
)

// slowStretch is a step, or a page of them, that took too long.
type slowStretch struct {
	span
	lost  float64
	plain stats.Value // of a page
	usual float64
}

// spell is slow stretches that follow each other.
type spell struct {
	span
	stretches []slowStretch
	lost      float64
}

// onset is the time within which it began.
func (s *spell) onset(step float64) span {
	if first := s.stretches[0]; first.plain.Known() {
		return first.span
	}
	return span{s.from, s.from + step}
}

// slowPages returns those whose plain steps were much longer than the engine has shown that it needs for as many sequences, or more.
func (n *norms) slowPages() (slow []slowStretch) {
	class := func(p store.Page) int { return int(2 * math.Log2(max(1, p.Sequences.Or(1)))) }
	var byClass [64]stats.Times
	for _, p := range n.Pages {
		if p.Plain.Known() && class(p) < len(byClass) {
			byClass[class(p)].Add(p.Plain)
		}
	}
	usual := usualSteps(byClass[:])
	for _, p := range n.Pages {
		if c := class(p); c < len(usual) && float64(p.Plain) > slowerThanUsual*usual[c] {
			slow = append(slow, slowStretch{span{p.From, p.To}, (1 - usual[c]/float64(p.Plain)) * (p.To - p.From), p.Plain, usual[c]})
		}
	}
	return slow
}

// usualSteps has for each class of sequences the most that a healthy step takes. A slow engine piles sequences up, so a class
// may be seen only then. So each sequence may add little more than it did in the classes below.
func usualSteps(byClass []stats.Times) []float64 {
	pages := func(c int) float64 { return byClass[c].Average().Weight }
	sequences := func(c int) float64 { return math.Exp2(float64(c) / 2) }
	usual, least := make([]float64, len(byClass)), math.Inf(1)
	for c := len(byClass) - 1; c >= 0; c-- {
		if pages(c) >= 3 {
			least = min(least, byClass[c].Quantile(0.25))
		}
		usual[c] = least
	}
	var first int
	var firstStep, each float64
	for c := range usual {
		if firstStep > 0 {
			usual[c] = min(usual[c], 1.08*usual[c-1]+each*(sequences(c)-sequences(c-1)))
		}
		switch step := byClass[c].Quantile(0); {
		case pages(c) == 0, step > slowerThanUsual*usual[c]:
		case firstStep == 0:
			first, firstStep, each = c, step, step/sequences(c)
		default:
			each = max(0, step-firstStep) / (sequences(c) - sequences(first))
		}
	}
	return usual
}

func spellsOf(stretches []slowStretch) (spells []spell) {
	slices.SortFunc(stretches, func(a, b slowStretch) int { return cmp.Compare(a.from, b.from) })
	for i, s := range stretches {
		if len(spells) == 0 || s.from > spells[len(spells)-1].to+spellGap {
			spells = append(spells, spell{span: s.span, stretches: stretches[i:i]})
		}
		last := &spells[len(spells)-1]
		last.to, last.stretches = max(last.to, s.to), last.stretches[:len(last.stretches)+1]
		last.lost = min(last.lost+s.lost, last.to-last.from) // a slow page may have slow steps in it
	}
	return spells
}

// judgeSpells gives each slow stretch to one cause.
func (d *data) judgeSpells(n *norms, holes []slowStretch) {
	var promptShares, gaps stats.Times
	for _, p := range n.Pages {
		promptShares.Add(p.Prompts / stats.Value(p.To-p.From))
	}
	for _, in := range n.Intervals {
		gaps.Add(stats.Value(in.ITL.Average().Mean()))
	}
	n.usualPromptShare, n.usualGap = promptShares.Quantile(0.6), gaps.Quantile(0.1)
	n.usualContext = n.rows.Average(func(r *store.Row) stats.Value { return r.Size() + stats.Value(r.Output.Or(0)/2) }).Mean()
	var blocks, others []spell
	for _, s := range spellsOf(append(holes, n.slowPages()...)) {
		if n.engineSteppedOn(s) {
			blocks = append(blocks, s)
		} else {
			others = append(others, s)
		}
	}
	n.blocker = d.standsOut(n, blocks, func(r *store.Row) span { return span{r.Start - n.step, r.Start + n.step} })
	for _, s := range blocks {
		n.count(s, &n.blocked)
		n.blocks.Add(stats.Value(s.lost))
	}
	n.heavy = d.standsOut(n, others, func(r *store.Row) span { return span{r.Chunk() - r.FirstStep.Or(n.step) - n.step, r.End()} })
	for _, s := range others {
		switch {
		case n.heavy != nil && n.heavy.present.between(s.from, s.to) > (s.to-s.from)/2:
			n.count(s, &n.heavySteps)
		case s.to-s.from >= lastingSpell && n.engineWasSlow(s) && n.unseenShare(s.span) == 0 && !n.hadLongContexts(s):
			n.count(s, &n.slowSteps)
			for _, page := range s.stretches {
				n.slowStep.Add(page.plain)
				n.usualStep.Add(stats.Value(page.usual))
			}
		default:
			n.count(s, &n.oddSteps)
			n.oddSpells.Add(stats.Value(s.lost))
		}
	}
}

func (n *norms) count(s spell, in *timeline) {
	for _, part := range s.stretches {
		share := part.lost / (part.to - part.from) / float64(max(1, n.Engines))
		if in.add(part.from, part.to, share); !part.plain.Known() {
			n.stopped.add(part.from, part.to, share)
		}
	}
}

// ownGaps sets the engine's mean gap between tokens around a spell against the usual one, stretched by prompts. It also returns
// what that ratio would be if the engine itself had lost the spell's time. Both are NaN if the engine did not say.
func (n *norms) ownGaps(s spell) (found, ifSlow float64) {
	const lag = 100 // within which the engine has counted a step
	lines := n.Between(s.from, s.to+lag)
	// A spell that lasts may go on after the latest line.
	if len(lines) == 0 || !lines.Cover(s.from, min(s.to+lag, max(s.from+lastingSpell, s.to-lastingSpell))) {
		return math.NaN(), math.NaN()
	}
	from, to := lines[0].End-lines[0].Length, lines[len(lines)-1].End
	// The ledger may have taken some of a spell for prompts.
	decoding := max(n.step, to-from-min(n.promptTime(from, to), n.usualPromptShare*(to-from)))
	usual := min(s.stretches[0].usual, 1.25*n.step) * (to - from) / decoding
	gap := lines.ITL().Mean()
	return gap / usual, decoding / max(decoding/4, decoding-s.lost/float64(max(1, n.Engines)))
}

// engineSteppedOn needs a spell that is long enough to show in the engine's figures.
func (n *norms) engineSteppedOn(s spell) bool {
	found, ifSlow := n.ownGaps(s)
	return ifSlow > 1.25 && found < min(1.3, 1+(math.Sqrt(ifSlow)-1)/2)
}

// hadStream reports whether some stream was getting tokens just before an instant. Only then does a silence say anything.
func (n *norms) hadStream(at float64) bool {
	const mostEarlier = 4096
	earlier := n.rows.StartedBetween(at-n.longest-1, at)
	return slices.ContainsFunc(earlier[max(0, len(earlier)-mostEarlier):], func(r *store.Row) bool {
		return r.TTFT.Known() && r.Chunk() < at+n.step && r.End() > at+2*n.step
	})
}

func (n *norms) engineWasSlow(s spell) bool {
	found, ifSlow := n.ownGaps(s)
	gap := n.Between(s.from, s.to).ITL().Mean()
	return ifSlow > 1.3 && found > math.Sqrt(ifSlow) && gap > slowerThanUsual*n.usualGap
}

// unseenShare is the part of the requests, or of the prompts' tokens, that the engine began in some time and that cannot have
// passed the proxy.
func (n *norms) unseenShare(s span) float64 {
	lines := n.Between(s.from, s.to)
	if len(lines) == 0 {
		return 0
	}
	from, to := lines[0].End-lines[0].Length-n.step, lines[len(lines)-1].End+n.step
	// A few may be counted on the other side of a fetch, and tokens may be estimates.
	const margin = 1.5
	passed, tokens := 2.0, 2.0*longPromptTokens
	for _, r := range n.rows.StartedBetween(from-n.longest-1, to).Each() {
		if r.TTFT.Known() && r.Chunk() > from && r.Chunk() < to || !r.TTFT.Known() && r.End() > from {
			if passed, tokens = passed+1, tokens+margin*r.Size().Or(math.Inf(1)); r.Asks&record.AsksChoices != 0 {
				return 0 // the engine counts each choice
			}
			if r.Asks&(record.AsksInlineMedia|record.AsksLinkedMedia) != 0 && !r.Prompt.Known() {
				tokens = math.Inf(1)
			}
		}
	}
	counted := lines.Average(func(in *store.Interval) stats.Average { return one(float64(in.PromptTokens)) }).Sum
	return max(0, 1-passed/lines.TTFT().Weight, 1-tokens/max(1, counted))
}

// hadLongContexts reports whether a spell's steps had so many tokens to attend to that it may be no fault.
func (n *norms) hadLongContexts(s spell) bool {
	const some, many = 10_000, 100_000
	var context stats.Average // of a sequence, by its time in the spell
	for _, r := range n.rows.StartedBetween(s.from-n.longest-1, s.to).Each() {
		ms := max(0, min(r.End(), s.to)-max(n.began(r), s.from))
		context.Merge(stats.Average{Sum: ms * (r.Size().Or(0) + r.Output.Or(0)/2), Weight: ms})
	}
	tokens := context.Sum / (s.to - s.from)
	return tokens > many || (tokens > some && context.Mean() > 2*n.usualContext)
}
