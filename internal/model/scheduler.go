package model

import (
	"slices"
	"sort"
)

// Settings are vLLM's flags that shape the schedule.
type Settings struct {
	TokenBudget  int  // --max-num-batched-tokens
	LongPrefill  int  // --long-prefill-token-threshold; 0 is none
	MaxSequences int  // --max-num-seqs
	KVTokens     int  // the KV cache's size; 0 is no limit
	Async        bool // --async-scheduling
	// WholeIfAlone lifts LongPrefill for the only request in the engine, as later versions do.
	WholeIfAlone bool
}

// Prompt is a request's, with what it has in common with others.
type Prompt struct {
	Tokens int
	// Shared is its start, as far as that belongs to earlier prompts. Key is that of the stretch that holds the rest of it,
	// and then its reply.
	Shared []Block
	Key    uint64
	// Cached is its hits if the cache has all of Shared.
	Cached int
}

// Sequence is one request in the engine.
type Sequence struct {
	Prompt   Prompt
	Steps    int // how many must give it output
	Owner    int // the caller's name for it
	Produced int // how many have
	Priority int // the lowest is served first, and preempted last
	Hits     int // its cached tokens, from when it is admitted

	planned  int     // the steps that give it output, with those that have not ended
	computed int     // tokens, likewise
	path     []Block // that it holds in the KV cache, or last held
	admitted int     // the tokens in that
	reserved int     // further tokens that it holds
	aborted  bool
	hidden   int     // of its steps, those before its first visible token
	leaves   float64 // when its client does, if it has only so much patience
	outcome  Outcome
}

// pathOf returns the blocks of the first tokens of a prompt and its reply, and the length of those that are shared.
func (p Prompt) pathOf(tokens int) (path []Block, shared int) {
	for _, b := range p.Shared {
		shared += b.Length
	}
	return append(slices.Clip(p.Shared), Block{Key: p.Key, Length: max(0, tokens-shared)}), shared
}

// Abort ends a sequence. Steps that are planned already still work on it.
func (q *Sequence) Abort() { q.aborted = true }

func (q *Sequence) over() bool { return q.aborted || q.Produced >= q.Steps }

// Step is what the engine does in one forward pass.
type Step struct {
	Work      Work
	Admitted  []*Sequence // taken from the queue
	Chunks    []Chunk
	Outputs   []*Sequence // that get a token
	Preempted int
}

// Chunk is some of a prompt.
type Chunk struct {
	*Sequence
	Tokens int
	Depth  int // the tokens before them
}

func (s *Step) empty() bool { return len(s.Chunks)+len(s.Outputs) == 0 }

// Scheduler is one engine's. Between Finish and Next is the only time at which it takes in requests.
type Scheduler struct {
	Settings
	waiting, running []*Sequence
	cache            Cache
	now, ahead       Step
}

// Add puts a sequence in the queue, behind all that are as urgent.
func (s *Scheduler) Add(q *Sequence) { s.enqueue(q, q.Priority+1) }

// enqueue puts a sequence before those of some priority, or a worse one.
func (s *Scheduler) enqueue(q *Sequence, priority int) {
	place := sort.Search(len(s.waiting), func(i int) bool { return s.waiting[i].Priority >= priority })
	s.waiting = slices.Insert(s.waiting, place, q)
}

// Load returns how many sequences are waiting and running, and the tokens that they hold in the KV cache.
func (s *Scheduler) Load() (waiting, running, tokens int) {
	return len(s.waiting), len(s.running), s.cache.Held()
}

// Next returns the step to run now, or nil if there is nothing to do. It is valid until the next call.
func (s *Scheduler) Next() *Step {
	step, _ := s.begin()
	s.planAhead()
	return step
}

// begin also says whether the step had to be planned now.
func (s *Scheduler) begin() (_ *Step, fresh bool) {
	s.now, s.ahead = s.ahead, s.now
	if fresh = !s.Async || s.now.empty(); fresh {
		s.plan(&s.now)
	}
	if s.now.empty() {
		return nil, fresh
	}
	return &s.now, fresh
}

func (s *Scheduler) planAhead() {
	if s.Async {
		s.plan(&s.ahead)
	}
}

// Finish counts the outputs of the step that Next returned.
func (s *Scheduler) Finish() {
	for _, q := range s.now.Outputs {
		q.Produced++
	}
}

// plan gives the token budget to the running sequences, oldest first, and then to the queue.
func (s *Scheduler) plan(step *Step) {
	*step = Step{Admitted: step.Admitted[:0], Chunks: step.Chunks[:0], Outputs: step.Outputs[:0]}
	s.running = slices.DeleteFunc(s.running, func(q *Sequence) bool {
		if q.over() {
			s.free(q)
		}
		return q.over()
	})
	budget := s.TokenBudget
	for i := 0; budget > 0 && (i < len(s.running) || (step.Preempted == 0 && s.admit(step))); i++ {
		q := s.running[i]
		if q.planned >= q.Steps {
			continue // its last step is under way, and it keeps its place until that ends
		}
		tokens := min(q.Prompt.Tokens+q.planned-q.computed, budget)
		if s.LongPrefill > 0 && (!s.WholeIfAlone || len(s.running)+len(s.waiting) != 1) {
			tokens = min(tokens, s.LongPrefill)
		}
		if !s.hold(q, q.computed+tokens, step) {
			break
		}
		if tokens > 1 || q.computed < q.Prompt.Tokens {
			step.Work.AddChunk(float64(tokens), float64(q.computed))
			step.Chunks = append(step.Chunks, Chunk{q, tokens, q.computed})
		}
		budget, q.computed = budget-tokens, q.computed+tokens
		if q.computed == q.Prompt.Tokens+q.planned {
			step.Work.Sequences, step.Work.Context = step.Work.Sequences+1, step.Work.Context+float64(q.computed)
			step.Outputs = append(step.Outputs, q)
			q.planned++
		}
	}
}

// admit moves the head of the queue among the running, if there is room for its whole prompt.
func (s *Scheduler) admit(step *Step) bool {
	for len(s.waiting) > 0 && s.waiting[0].over() {
		s.waiting = s.waiting[1:]
	}
	if len(s.waiting) == 0 || len(s.running) >= s.MaxSequences {
		return false
	}
	q := s.waiting[0]
	tokens := q.Prompt.Tokens + q.planned
	path, shared := q.Prompt.pathOf(tokens)
	if s.cache.Tokens = s.KVTokens; len(s.running) > 0 && !s.cache.Fits(path, 0) {
		return false
	}
	// One that was preempted hits whatever is left of its own tokens. The last is always computed.
	q.computed = min(s.cache.Hits(path), tokens-1)
	if q.path == nil {
		if q.computed >= shared || q.computed > q.Prompt.Cached {
			q.computed = min(q.Prompt.Cached, tokens-1)
		}
		q.Hits = q.computed
	}
	q.path, q.admitted = path, tokens
	s.cache.Hold(path)
	s.waiting, s.running, step.Admitted = s.waiting[1:], append(s.running, q), append(step.Admitted, q)
	return true
}

// hold gets a sequence room for that many tokens. Of those that the step has not yet planned, it sends the least urgent and
// newest back to the queue until there is room, and fails if that comes to this one.
func (s *Scheduler) hold(q *Sequence, tokens int, step *Step) bool {
	more := max(0, tokens-q.admitted-q.reserved)
	for more > 0 && !s.cache.Fits(nil, more) && len(s.running) > 1 {
		place := len(s.running) - 1
		for i := place; s.running[i] != q; i-- {
			if s.running[i-1].Priority > s.running[place].Priority {
				place = i - 1
			}
		}
		victim := s.running[place]
		s.free(victim)
		s.running = slices.Delete(s.running, place, place+1)
		s.enqueue(victim, victim.Priority)
		step.Preempted++
		if victim == q {
			return false
		}
	}
	q.reserved += more
	s.cache.Reserve(more)
	return true
}

// free releases a sequence's room. Its reply so far stays in the cache behind its prompt.
func (s *Scheduler) free(q *Sequence) {
	whole, _ := q.Prompt.pathOf(q.admitted + q.reserved)
	own := whole[len(whole)-1:]
	s.cache.Reserve(-q.reserved)
	s.cache.Hold(own)
	s.cache.Release(own)
	s.cache.Release(q.path)
	s.cache.Forget(cacheBytes)
	q.reserved = 0
}

// cacheBytes bounds the memory of a simulated cache. One of ten million tokens takes less unless prompts are tiny.
const cacheBytes = 10 << 20
