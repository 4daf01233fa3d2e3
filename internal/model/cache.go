package model

import (
	"cmp"
	"container/list"
	"slices"
)

// Block is the first part of a stretch of tokens that several prompts may share. A prompt is a path of blocks, and a
// stretch always follows the same ones.
type Block struct {
	Key    uint64 // of the stretch
	Length int
	// Weight is the tokens in each unit of Length. 0 says that the units are tokens.
	Weight float64
}

// Cache is one engine's KV cache, as vLLM keeps it. What a running request holds takes room once, however many share
// it. What none holds stays until its room is needed, and then leaves in the order of its release, tail first.
type Cache struct {
	Tokens int // its size; 0 is no limit
	// Doubtful is how many of the held tokens may never be computed. What they push out is no hit, but comes back if they are dropped.
	Doubtful int

	stretches  map[uint64]*stretch
	idle       list.List // of spans, the next to leave first
	held, used float64   // tokens
}

// stretch is what the cache has of one: always its first part. That is held up to the longest hold, and idle from there.
type stretch struct {
	key    uint64
	weight float64
	length int
	holds  []int
	spans  []*list.Element // the outermost first, which is also the oldest
}

// span is a part of a stretch that was released at one time.
type span struct {
	of     *stretch
	length int
}

// lengthOf is how much of it must leave to free some tokens, or all of it.
func (s *span) lengthOf(tokens float64) int {
	return max(1, int(min(tokens/s.of.weight, float64(s.length))))
}

func (s *stretch) heldLength() int {
	if s == nil || len(s.holds) == 0 {
		return 0
	}
	return slices.Max(s.holds)
}

// Hits returns the length of a path's start that is cached.
func (c *Cache) Hits(path []Block) (length int) {
	pushedOut := c.pushedOut()
	for _, b := range path {
		have := 0
		if s := c.stretches[b.Key]; s != nil {
			have = s.length - pushedOut[s]
		}
		if length += min(have, b.Length); have < b.Length {
			break
		}
	}
	return length
}

// pushedOut returns the length of each stretch that is there only because some tokens are doubtful.
func (c *Cache) pushedOut() map[*stretch]int {
	over := c.used - float64(c.Tokens)
	if c.Tokens == 0 || over < 0.5 {
		return nil
	}
	lengths := map[*stretch]int{}
	for e := c.idle.Front(); e != nil && over >= 0.5; e = e.Next() {
		part := e.Value.(*span)
		lengths[part.of] += part.lengthOf(over)
		over -= part.of.weight * float64(part.length)
	}
	return lengths
}

// Held is the tokens that running requests hold.
func (c *Cache) Held() int { return int(c.held + 0.5) }

// Bytes is the memory that the Cache takes.
func (c *Cache) Bytes() int { return 200*len(c.stretches) + 80*c.idle.Len() }

// Fits reports whether a path of tokens can be held, with some tokens more, beside all that is held.
func (c *Cache) Fits(path []Block, more int) bool {
	for _, b := range path {
		more += max(0, b.Length-c.stretches[b.Key].heldLength())
	}
	return c.Tokens == 0 || c.Held()+more <= c.Tokens
}

// Hold gives a path room, which makes it cached. If more is held than fits, all that is released leaves at once.
func (c *Cache) Hold(path []Block) {
	for _, b := range path {
		s := c.stretches[b.Key]
		if s == nil {
			if s = (&stretch{key: b.Key}); c.stretches == nil {
				c.stretches = map[uint64]*stretch{}
			}
			c.stretches[b.Key] = s
		}
		held := s.heldLength()
		c.held, c.used = c.held-s.weight*float64(held), c.used-s.weight*float64(s.length)
		for wanted := b.Length - held; wanted > 0 && len(s.spans) > 0; {
			wanted -= c.shorten(s, len(s.spans)-1, wanted)
		}
		if 2*b.Length >= s.length { // a small part says little of the weight of the whole
			s.weight = cmp.Or(b.Weight, 1)
		}
		s.length, s.holds = max(s.length, b.Length), append(s.holds, b.Length)
		c.held, c.used = c.held+s.weight*float64(max(held, b.Length)), c.used+s.weight*float64(s.length)
	}
	c.evict()
}

// Reserve holds room for tokens that are not yet in any block, as a reply's are. A negative number gives it back.
func (c *Cache) Reserve(tokens int) {
	c.held, c.used = c.held+float64(tokens), c.used+float64(tokens)
	c.evict()
}

// Release ends one Hold of a path.
func (c *Cache) Release(path []Block) {
	for _, b := range slices.Backward(path) {
		s := c.stretches[b.Key]
		i := slices.Index(s.holds, b.Length)
		s.holds = slices.Delete(s.holds, i, i+1)
		if freed := b.Length - s.heldLength(); freed > 0 {
			s.spans, c.held = append(s.spans, c.idle.PushBack(&span{s, freed})), c.held-s.weight*float64(freed)
		}
		c.dropIfEmpty(s)
	}
	c.evict()
}

// Drop takes out what nobody holds of a stretch.
func (c *Cache) Drop(key uint64) {
	for s := c.stretches[key]; s != nil && len(s.spans) > 0; {
		c.cutTail(s, s.length)
	}
}

// Forget takes out what was released longest ago, until the Cache's own memory is within some bytes.
func (c *Cache) Forget(bytes int) {
	for c.idle.Len() > 0 && c.Bytes() > bytes {
		oldest := c.idle.Front().Value.(*span)
		c.cutTail(oldest.of, oldest.length)
	}
}

func (c *Cache) evict() {
	for c.idle.Len() > 0 && c.Tokens > 0 {
		over := c.used - float64(c.Tokens+c.Doubtful)
		if over < 0.5 {
			return
		}
		oldest := c.idle.Front().Value.(*span)
		c.cutTail(oldest.of, oldest.lengthOf(over))
	}
}

// cutTail takes at most some length off a stretch's outermost span.
func (c *Cache) cutTail(s *stretch, most int) {
	cut := c.shorten(s, 0, most)
	s.length, c.used = s.length-cut, c.used-s.weight*float64(cut)
	c.dropIfEmpty(s)
}

// shorten takes at most some length off one of a stretch's spans, and returns how much it took.
func (c *Cache) shorten(s *stretch, place, most int) int {
	part := s.spans[place].Value.(*span)
	taken := min(most, part.length)
	if part.length -= taken; part.length == 0 {
		c.idle.Remove(s.spans[place])
		s.spans = slices.Delete(s.spans, place, place+1)
	}
	return taken
}

func (c *Cache) dropIfEmpty(s *stretch) {
	if s.length == 0 && len(s.holds) == 0 {
		delete(c.stretches, s.key)
	}
}
