package ledger

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/model"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
)

// refusalTime is how long after a request is sent the engine may be expected to turn it down.
const refusalTime = 250 * time.Millisecond

// nearlyFull is the share of the cache from which it may be full, since tokens are estimated and replies grow.
const nearlyFull = 0.9

// picture is the proxy's own of the engine's prefix cache. It takes in prompts in the order in which the engine got
// them, which is the order in which that serves them. It is a prior: what the engine reports or shows outranks it.
type picture struct {
	inbox   inbox[pictureEvent]
	counter atomic.Pointer[prompt.Counter] // the ledger's
	budget  *budget.Budget

	mu      sync.Mutex
	memory  prompt.Memory
	cache   *model.Cache
	claim   budget.Claim
	unheard []*Request // that do not stream, and that the engine may yet turn down; oldest first
	writing int        // the tokens of running streams' replies, which take room too
	streams int        // that are running
}

// sight is what the picture saw of one prompt. It is not changed once it is handed out.
type sight struct {
	whole prompt.Size
	// read says that the body showed the prompt, so that the rest is known.
	read         bool
	seen, cached prompt.Size // its starts that were sent before, and that are still in the cache
	repeats      string      // the request that has all of seen
	change       *prompt.Change
	marks        record.Marks

	// resumed says that it has an assistant's turns that the proxy never saw, so that the engine may have them all the same.
	resumed bool
	// crowded says that the cache had no room for it beside the requests before it. The engine may then break off its prompt.
	crowded bool
}

// pictured is one request's place in the picture.
type pictured struct {
	sight atomic.Pointer[sight]
	told  stage // its owner's alone

	prompt *prompt.Prompt // until it is taken in
	sent   time.Duration
	stream bool
	in     *model.Cache // that it holds its path in
	path   []model.Block
	strand *prompt.Strand // that its prompt ends with, if any does
	// doubtful is the tokens that a stream must have computed, until it shows that they were. Its client may leave the queue.
	doubtful int
}

type pictureEvent struct {
	request *Request
	stage   stage
	facts   Facts
}

// Give hands over a request's prompt, which the ledger releases. It is called once, before the request has ended.
func (r *Request) Give(p *prompt.Prompt) {
	r.pictured.prompt = p
	r.pictured.sight.Store(&sight{whole: p.Size})
}

// sight is the latest, and never nil.
func (r *Request) sight() *sight { return cmp.Or(r.pictured.sight.Load(), noSight) }

// tell takes all that is known of a request by now. Calls for one request must not overlap.
func (p *picture) tell(r *Request, f Facts) {
	now := unheard
	switch {
	case r.pictured.sight.Load() == nil:
	case f.End != Forever:
		now = ended
	case f.Accepted && f.Chunk != Forever:
		now = answered
	case f.Accepted:
		now = begun
	case f.Forwarded != Forever && !f.Stream && !f.Rejected:
		now = arrived
	}
	if now > r.pictured.told {
		r.pictured.told = now
		p.inbox.put(pictureEvent{r, now, f})
	}
}

// catchUp takes in what has been told, and the tokens that streams have got since it was last told of any.
func (p *picture) catchUp(now time.Duration, tokens int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	events := p.inbox.take()
	defer clear(events)
	p.write(tokens)
	for _, e := range events {
		budget.Pause()
		switch r := e.request; {
		case e.stage == arrived:
			r.pictured.sent, p.unheard = e.facts.Forwarded, append(p.unheard, r)
			soFar, _ := p.look(r.pictured.prompt, p.memory.Find(r.pictured.prompt))
			r.pictured.sight.Store(soFar)
		case !e.facts.Rejected && e.facts.Forwarded != Forever:
			p.admitUnheard(e.facts.Forwarded)
			p.admit(r, e.facts.Stream)
		}
		if e.stage >= answered {
			p.endDoubt(e.request, e.facts)
		}
		if e.stage == ended {
			p.release(e.request, e.facts)
		}
	}
	p.admitUnheard(now - refusalTime)
	p.fit(min(p.budget.PromptBytes(), p.bytes()-p.budget.OverSpare()))
	// Anyone may read what the budget has left, so that must not show whether one prompt was new.
	const coarsely = 1 << 20
	p.claim.Set(p.budget, p.bytes()/coarsely*coarsely)
}

func (p *picture) bytes() int { return p.memory.Bytes() + p.cache.Bytes() }

// fit forgets the prompts that were used longest ago, until the rest take no more than some bytes.
func (p *picture) fit(bytes int) {
	p.cache.Forget(bytes * 2 / 3) // it never has so much but for strands that were forgotten while they were held
	for p.bytes() > bytes {
		s := p.memory.ForgetOldest()
		if s == nil {
			return
		}
		p.cache.Drop(s.Key)
		p.cache.Drop(replyKey(s))
	}
}

// write changes the tokens of the running replies. When no stream is running there are none, whatever was miscounted.
func (p *picture) write(tokens int) {
	if tokens = max(tokens, -p.writing); p.streams == 0 {
		tokens = -p.writing
	}
	p.writing += tokens
	p.cache.Reserve(tokens)
}

// admitUnheard takes in the requests that were sent by a time, and have not been turned down.
func (p *picture) admitUnheard(by time.Duration) {
	for len(p.unheard) > 0 && p.unheard[0].pictured.sent <= by {
		p.admit(p.unheard[0], false)
		p.unheard[0], p.unheard = nil, p.unheard[1:]
	}
}

// replyKey is that of the block that holds the reply to the prompt that ends with a strand.
func replyKey(s *prompt.Strand) uint64 { return ^s.Key }

// blocks measures a prompt's path in bytes, since its tokens are known ever better. It also returns the size of all of it.
func (p *picture) blocks(pieces []prompt.Piece, path []prompt.Stretch) (blocks []model.Block, all prompt.Size) {
	for _, stretch := range path {
		own := pieces[:stretch.Pieces]
		length, size := max(1, prompt.Length(own)), prompt.SizeOf(own)
		blocks = append(blocks, model.Block{Key: stretch.Key, Length: length, Weight: max(1, p.counter.Load().Tokens(&size)) / float64(length)})
		all.Add(1, size)
		pieces = pieces[stretch.Pieces:]
	}
	return blocks, all
}

// look says what the cache has of a prompt, and returns the blocks of its match. It changes nothing.
func (p *picture) look(given *prompt.Prompt, found prompt.Match) (*sight, []model.Block) {
	s, last := &sight{whole: given.Size, read: len(given.Pieces) > 0}, found.Last()
	if found.Pieces == 0 {
		return s, nil
	}
	blocks, seen := p.blocks(given.Pieces, found.Path)
	missing := -p.cache.Hits(blocks)
	for _, b := range blocks {
		missing += b.Length
	}
	cached := found.Pieces
	for ; missing > 0 && cached > 0; cached-- {
		missing -= given.Pieces[cached-1].Length()
	}
	s.seen, s.cached, s.repeats = seen, seen, last.Owner
	if cached < found.Pieces {
		s.cached = prompt.SizeOf(given.Pieces[:cached])
	}
	if reply := prompt.SizeOf(given.Pieces[found.Pieces:][:found.Reply]); found.Reply > 0 && p.isReply(&reply, last.Reply) {
		s.seen.Add(1, reply)
		if cached == found.Pieces && p.cache.Hits([]model.Block{{Key: replyKey(last.Strand), Length: last.Reply}}) > last.Reply/2 {
			s.cached = s.seen
		}
	}
	return s, blocks
}

// isReply reports whether an assistant's messages are about as long as the reply that the engine gave. Replies are not
// hashed, which would cost something for each token.
func (p *picture) isReply(messages *prompt.Size, replyTokens int) bool {
	const factor, slack = 1.5, 16
	tokens, reply := p.counter.Load().Tokens(messages), float64(replyTokens)
	return replyTokens > 0 && tokens <= factor*reply+slack && reply <= factor*tokens+slack
}

// admit puts a request's prompt in the cache, unless it has been.
func (p *picture) admit(r *Request, stream bool) {
	own := &r.pictured
	given := own.prompt
	if given == nil {
		return
	}
	found := p.memory.Find(given)
	s, matched := p.look(given, found)
	s.change, s.marks = p.memory.Change(given, found), given.Marks(p.counter.Load())
	s.resumed = s.change == nil && given.HasReplyAfter(found.Pieces+found.Reply)
	if found.Reply > 0 { // the reply is now a part of this prompt, or will never be hit
		p.cache.Drop(replyKey(found.Last().Strand))
	}
	if path := p.memory.Add(given, found, r.ID); len(path) > 0 {
		added, _ := p.blocks(given.Pieces[found.Pieces:], path[len(found.Path):])
		if own.path = append(matched, added...); path[len(path)-1].Whole() {
			own.strand = path[len(path)-1].Strand
		}
	}
	if stream {
		counter := p.counter.Load()
		own.doubtful = max(0, int(counter.Tokens(&s.whole)-counter.Tokens(&s.cached)))
		p.cache.Doubtful += own.doubtful
	}
	p.cache.Hold(own.path)
	s.crowded = p.cache.Tokens > 0 && float64(p.cache.Held()) > nearlyFull*float64(p.cache.Tokens)
	own.sight.Store(s)
	if own.in, own.stream, own.prompt = p.cache, stream, nil; stream {
		p.streams++
	}
	given.Release()
}

// endDoubt is called at a stream's first chunk, and at its end.
func (p *picture) endDoubt(r *Request, f Facts) {
	own := &r.pictured
	if own.in != p.cache || !own.stream {
		return
	}
	if f.Left && f.Chunk == Forever && own.strand != nil {
		p.cache.Release(own.path)
		if p.memory.TakeBack(own.strand) {
			p.cache.Drop(own.strand.Key)
		}
		own.path, own.strand = nil, nil
	}
	p.cache.Doubtful, own.doubtful = p.cache.Doubtful-own.doubtful, 0
}

func (p *picture) release(r *Request, f Facts) {
	own := &r.pictured
	own.prompt.Release() // if it was turned down
	if own.in == p.cache {
		if own.stream {
			p.streams--
			p.write(-f.Deltas)
		}
		if own.strand != nil && f.Output > 0 {
			reply := model.Block{Key: replyKey(own.strand), Length: f.Output}
			p.cache.Hold([]model.Block{reply})
			own.strand.Reply, own.path = f.Output, append(slices.Clip(own.path), reply)
		}
		p.cache.Release(own.path)
	}
	own.prompt, own.in, own.path, own.strand = nil, nil, nil, nil
}

// resize gives the cache its size in tokens.
func (p *picture) resize(tokens int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cache.Tokens = tokens
}

// clear forgets all, as an engine does that restarts.
func (p *picture) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fit(0)
	p.cache, p.writing, p.streams = new(model.Cache), 0, 0
}

// peek is look for a prompt that has not been sent.
func (p *picture) peek(given *prompt.Prompt) *sight {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, _ := p.look(given, p.memory.Find(given))
	return s
}
