package prompt

import (
	"container/list"
	"slices"

	"ttftproxy/internal/budget"
)

// Memory holds the latest prompts as a tree, in which those that begin alike share a path. It is not safe for concurrent use.
type Memory struct {
	branches map[fork]*Strand
	// anywhere has the latest strand that holds a piece, wherever in its prompt. It has only a sample of a long strand's.
	anywhere map[uint64]*Strand
	byUse    list.List // the least recently used first, and so each strand before its parent
	made     uint64
	bytes    int
}

// Strand is the pieces by which one prompt went beyond all earlier ones.
type Strand struct {
	Key   uint64 // no other has it
	Owner string // that prompt's name
	Reply int    // the tokens of the latest reply to it

	fork   fork
	scope  uint64
	hashes []uint64
	use    *list.Element
	uses   int
}

// fork is where a strand begins: after some pieces of its parent, or of none, with a piece of its own.
type fork struct {
	parent *Strand
	after  int
	first  uint64 // within its scope
}

// Stretch is the first pieces of a strand.
type Stretch struct {
	*Strand
	Pieces int
}

// Match is the longest start of a prompt that was sent before.
type Match struct {
	Path   []Stretch
	Pieces int
	// Reply is how many of the next pieces are an assistant's answer, if the match is the whole of an earlier prompt.
	Reply int
}

// Last is empty if nothing matched.
func (m Match) Last() Stretch {
	if len(m.Path) == 0 {
		return Stretch{}
	}
	return m.Path[len(m.Path)-1]
}

// Whole reports whether the stretch ends where a prompt did.
func (s Stretch) Whole() bool { return s.Strand != nil && s.Pieces == len(s.hashes) }

// Find changes nothing.
func (m *Memory) Find(p *Prompt) (found Match) {
	for found.Pieces < len(p.Pieces) {
		rest := p.Pieces[found.Pieces:]
		s := m.branches[p.forkAfter(found)]
		if s == nil {
			break
		}
		n := 1
		for n < min(len(s.hashes), len(rest)) && s.hashes[n] == rest[n].hash {
			n++
		}
		found.Path, found.Pieces = append(found.Path, Stretch{s, n}), found.Pieces+n
	}
	if found.Last().Whole() {
		found.Reply = p.replyAt(found.Pieces)
	}
	return found
}

func (p *Prompt) forkAfter(found Match) fork {
	last := found.Last()
	return fork{last.Strand, last.Pieces, p.scope ^ p.Pieces[found.Pieces].hash}
}

// Add remembers a prompt under a name, given what Find has just said of it. It returns the path of the whole prompt.
func (m *Memory) Add(p *Prompt, found Match, name string) []Stretch {
	path := found.Path
	if rest := p.Pieces[found.Pieces:]; len(rest) > 0 {
		if m.made++; m.branches == nil {
			m.branches, m.anywhere = map[fork]*Strand{}, map[uint64]*Strand{}
		}
		s := &Strand{Key: m.made, Owner: name, fork: p.forkAfter(found), scope: p.scope, hashes: make([]uint64, len(rest))}
		for i := range budget.Paced(rest) {
			if s.hashes[i] = rest[i].hash; sampled(i, rest[i].hash) && rest[i].Length() >= leastTelling {
				m.anywhere[p.scope^rest[i].hash] = s
			}
		}
		m.branches[s.fork], s.use, m.bytes = s, m.byUse.PushBack(s), m.bytes+s.bytes()
		path = append(path, Stretch{s, len(rest)})
	}
	for _, s := range slices.Backward(path) {
		s.uses++
		m.byUse.MoveToBack(s.use)
	}
	return path
}

// The sample of a strand's pieces is all of the first few, and one in some of the rest.
const allSampled, oneSampledIn = 64, 4

// leastTelling is the length of the shortest piece that two prompts do not have in common by chance.
const leastTelling = 32

func sampled(place int, hash uint64) bool { return place < allSampled || hash%oneSampledIn == 0 }

func (s *Strand) bytes() int {
	const fixed, hash, entry = 320, 8, 48
	return fixed + hash*len(s.hashes) + entry*(min(len(s.hashes), allSampled)+len(s.hashes)/oneSampledIn)
}

// Bytes is the memory that it takes.
func (m *Memory) Bytes() int { return m.bytes }

// ForgetOldest forgets the strand that was used longest ago, and returns it, or nil if there is none.
func (m *Memory) ForgetOldest() *Strand {
	if m.byUse.Len() == 0 {
		return nil
	}
	s := m.byUse.Front().Value.(*Strand)
	m.forget(s)
	return s
}

// TakeBack forgets a strand that one prompt has added, and reports whether it did. It does not if another has gone through it.
func (m *Memory) TakeBack(s *Strand) bool {
	alone := s.uses == 1 && s.hashes != nil
	if alone {
		m.forget(s)
	}
	return alone
}

func (m *Memory) forget(s *Strand) {
	budget.Pause()
	for i, hash := range s.hashes {
		if sampled(i, hash) && m.anywhere[s.scope^hash] == s {
			delete(m.anywhere, s.scope^hash)
		}
	}
	delete(m.branches, s.fork)
	m.byUse.Remove(s.use)
	m.bytes -= s.bytes()
	s.hashes, s.fork = nil, fork{} // a request that is running still has the strand
}
