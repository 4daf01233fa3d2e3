package prompt

import (
	"math/bits"
	"slices"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// A piece is marked if it is among the few highest in rank of all up to it, or of all from it on. Its rank follows from the prompt
// up to it alone, so two prompts that begin alike mark the same pieces, most densely near their starts and their ends.
const highestRanks = 5

// leastMarked is the length, in bytes, of the shortest start of a prompt that is worth knowing to be shared.
const leastMarked = 400

// Marks returns nil if the prompt is short, or if its key is this process's alone.
func (p *Prompt) Marks(c *Counter) record.Marks {
	first, length := 0, 0
	for ; first < len(p.Pieces); first++ {
		if length += p.Pieces[first].Length(); length >= leastMarked {
			break
		}
	}
	if p.key == 0 || first == len(p.Pieces) {
		return nil
	}
	ranks := p.ranks()
	places := marked(ranks, first, highestRanks)
	for highest := highestRanks - 1; len(places) > record.MostMarks && highest > 0; highest-- {
		places = marked(ranks, first, highest)
	}
	var marks []record.Mark
	upTo, done := Size{perPrompt: 1}, 0
	for _, place := range places[max(0, len(places)-record.MostMarks):] {
		upTo.Add(1, SizeOf(p.Pieces[done:place+1]))
		marks, done = append(marks, record.Mark{Hash: ranks[place] & (1<<48 - 1), Share: c.Tokens(&upTo) / max(1, c.Tokens(&p.Size))}), place+1
	}
	return record.NewMarks(p.key, marks)
}

// ranks has the hash of the prompt up to each piece. That of a piece that ends a message has the top bit, since prompts
// most often part there.
func (p *Prompt) ranks() []uint64 {
	const mixer = 0x9e3779b97f4a7c15
	ranks, chain := make([]uint64, len(p.Pieces)), p.scope
	for i := range budget.Paced(p.Pieces) {
		high, low := bits.Mul64(chain^p.Pieces[i].hash, mixer)
		chain = high ^ low
		if ranks[i] = chain >> 1; i == len(p.Pieces)-1 || !p.Pieces[i].samePart(&p.Pieces[i+1]) {
			ranks[i] |= 1 << 63
		}
	}
	return ranks
}

// marked returns, in order, the places from first on whose rank is among the highest so far from either end.
func marked(ranks []uint64, first, highest int) (places []int) {
	fromStart, fromEnd := make([]uint64, highest), make([]uint64, highest) // the lowest first
	enter := func(best []uint64, place int) {
		if ranks[place] > best[0] {
			best[0], places = ranks[place], append(places, place)
			slices.Sort(best)
		}
	}
	for i := range len(ranks) - first {
		enter(fromStart, first+i)
		enter(fromEnd, len(ranks)-1-i)
	}
	slices.Sort(places)
	return slices.Compact(places)
}
