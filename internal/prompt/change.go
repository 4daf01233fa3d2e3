package prompt

import (
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/budget"
)

const (
	// leastChange is the fewest bytes, about 128 tokens, that must have been sent before for a prompt to be called changed.
	leastChange = 512
	// mostCompared is how many earlier prompts one is compared with, beside the one that it begins like.
	mostCompared = 3
)

// Change is where a prompt stops matching an earlier one, though it goes on to repeat much of it.
type Change struct {
	Place
	Like string // the earlier one's name
	Size Size   // of what it repeats, beyond the longest start that it shares with any

	length, pieces int
}

func (c *Change) add(p *Piece) {
	c.length, c.pieces = c.length+p.Length(), c.pieces+1
	c.Size.addPiece(p)
}

// Change returns nil for a prompt that adds only new text to its match, or that goes on from a reply.
func (m *Memory) Change(p *Prompt, found Match) (best *Change) {
	if found.Reply > 0 {
		return nil
	}
	likely := m.holders(p, found.Pieces)
	if len(likely) == 0 {
		return nil
	}
	held := make(map[uint64]int, len(p.Pieces)) // by which of the earlier prompts, counted from 1
	for i := range budget.Paced(p.Pieces) {
		held[p.Pieces[i].hash] = 0
	}
	if last := found.Last().Strand; last != nil {
		likely = slices.Insert(slices.DeleteFunc(likely, func(s *Strand) bool { return s == last }), 0, last)
	}
	for i, s := range likely {
		// The first wins unless another is clearly more alike, since the cache broke where that one differs.
		if c := p.compare(found, s, held, i+1); c != nil && (best == nil || 4*c.length > 5*best.length) {
			best = c
		}
	}
	return best
}

// holders returns the strands whose prompts seem to have most of a prompt's pieces from one on.
func (m *Memory) holders(p *Prompt, first int) []*Strand {
	own := map[*Strand]int{}
	for _, piece := range budget.Paced(p.Pieces[first:]) {
		if s := m.anywhere[p.scope^piece.hash]; s != nil {
			own[s]++
		}
	}
	withParents := map[*Strand]int{nil: 0}
	var count func(*Strand) int
	count = func(s *Strand) int {
		if _, known := withParents[s]; !known {
			withParents[s] = own[s] + count(s.fork.parent)
		}
		return withParents[s]
	}
	strands := slices.SortedFunc(maps.Keys(own), func(a, b *Strand) int { return cmp.Or(count(b)-count(a), cmp.Compare(b.Key, a.Key)) })
	return strands[:min(len(strands), mostCompared)]
}

// hashesUpTo returns those of the prompt that ends with a strand.
func hashesUpTo(last *Strand) []uint64 {
	parts := [][]uint64{last.hashes}
	for f := last.fork; f.parent != nil; f = f.parent.fork {
		parts = append(parts, f.parent.hashes[:f.after])
	}
	slices.Reverse(parts)
	return slices.Concat(parts...)
}

// compare sets a prompt against the one that ends with a strand. From where they part, it takes the stretch in which
// the repeated text most outweighs the new. So a common ending after a long new text is no change. The pieces at the
// edges of what was moved or changed never match, so a short gap counts as repeated.
func (p *Prompt) compare(found Match, earlier *Strand, held map[uint64]int, number int) *Change {
	hashes, parting := hashesUpTo(earlier), 0
	for parting < min(len(hashes), found.Pieces) && hashes[parting] == p.Pieces[parting].hash {
		parting++
	}
	// Many templates leave out earlier turns' reasoning, and then the two do not differ there.
	if parting < len(hashes) && (hashes[parting]|p.Pieces[parting].hash)&reasoningBit != 0 {
		return nil
	}
	for _, hash := range budget.Paced(hashes[parting:]) {
		if _, has := held[hash]; has {
			held[hash] = number
		}
	}
	var soFar, withGap, best Change
	balance, bestBalance := 0, 0
	for i := range budget.Paced(p.Pieces[parting:]) {
		piece := &p.Pieces[parting+i]
		if parting+i >= found.Pieces {
			withGap.add(piece)
		}
		if held[piece.hash] != number {
			balance -= piece.Length()
			continue
		}
		if balance += piece.Length(); withGap.length-soFar.length <= longestPiece+piece.Length() && piece.Length() >= leastTelling {
			soFar = withGap
		} else if parting+i >= found.Pieces {
			soFar.add(piece)
		}
		if withGap = soFar; balance > bestBalance {
			best, bestBalance = soFar, balance
		}
	}
	rest := p.Pieces[parting:]
	repeats := func(piece Piece) bool { return held[piece.hash] == number && piece.kind != opening }
	if best.length < leastChange || (balance < 0 && best.pieces < passedOver(hashes[parting:], rest, repeats)) || isAnotherTask(rest, repeats) {
		return nil
	}
	best.Place, best.Like = p.placeOf(parting), earlier.Owner
	return &best
}

// passedOver counts an earlier prompt's pieces before those that are repeated. A prompt that repeats less than it skips,
// and is mostly new, is the next of some chunks that overlap.
func passedOver(earlier []uint64, rest []Piece, repeats func(Piece) bool) int {
	first := slices.IndexFunc(rest, func(piece Piece) bool { return repeats(piece) && piece.Length() >= leastTelling })
	if first < 0 {
		return 0
	}
	return slices.Index(earlier, rest[first].hash)
}

// isAnotherTask reports whether some pieces begin with a user's new words, and have an assistant's new answers to them.
// What they repeat is then what tools gave both conversations, such as one file.
func isAnotherTask(rest []Piece, repeats func(Piece) bool) bool {
	end := slices.IndexFunc(rest, func(piece Piece) bool { return !piece.samePart(&rest[0]) })
	if rest[0].role != userRole || end < 0 || rest[end].role != assistantRole || slices.ContainsFunc(rest[:end], repeats) {
		return false
	}
	answered := 0
	for _, piece := range budget.Paced(rest) {
		if piece.role == assistantRole && piece.Length() >= leastTelling && repeats(piece) {
			answered += piece.Length()
		}
	}
	return answered < leastChange/4
}
