package model

import "slices"

// Settings are vLLM's flags that shape the schedule.
type Settings struct {
	TokenBudget  int  // --max-num-batched-tokens
	LongPrefill  int  // --long-prefill-token-threshold; 0 is none
	MaxSequences int  // --max-num-seqs
	KVTokens     int  // the KV cache's size; 0 is no limit
	Async        bool // --async-scheduling
}

// Sequence is one request in the engine.
type Sequence struct {
	Prompt, Cached int // tokens
	Steps          int // how many must give it output
	Owner          int // the caller's name for it
	Produced       int // how many have

	planned  int // the steps that give it output, with those that have not ended
	computed int // tokens, likewise
	held     int // tokens of the KV cache
	aborted  bool
	hidden   int     // of its steps, those before its first visible token
	leaves   float64 // when its client does, if it has only so much patience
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
}

func (s *Step) empty() bool { return len(s.Chunks)+len(s.Outputs) == 0 }

// Scheduler is one engine's. Between Finish and Next is the only time at which it takes in requests.
type Scheduler struct {
	Settings
	waiting, running []*Sequence
	used             int // tokens of the KV cache
	now, ahead       Step
}

// Add puts a sequence in the queue.
func (s *Scheduler) Add(q *Sequence) { s.waiting = append(s.waiting, q) }

// Load returns how many sequences are waiting and running, and the tokens that they hold in the KV cache.
func (s *Scheduler) Load() (waiting, running, tokens int) {
	return len(s.waiting), len(s.running), s.used
}

// Next returns the step to run now, or nil if there is nothing to do. It is valid until the next call.
func (s *Scheduler) Next() *Step {
	s.now, s.ahead = s.ahead, s.now
	if !s.Async || s.now.empty() {
		s.plan(&s.now)
	}
	if s.Async {
		s.plan(&s.ahead)
	}
	if s.now.empty() {
		return nil
	}
	return &s.now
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
		tokens := min(q.Prompt+q.planned-q.computed, budget)
		if s.LongPrefill > 0 {
			tokens = min(tokens, s.LongPrefill)
		}
		if !s.hold(q, q.computed+tokens, step) {
			break
		}
		if tokens > 1 || q.computed < q.Prompt {
			step.Work.AddChunk(float64(tokens), float64(q.computed))
			step.Chunks = append(step.Chunks, Chunk{q, tokens})
		}
		budget, q.computed = budget-tokens, q.computed+tokens
		if q.computed == q.Prompt+q.planned {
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
	q.computed = min(q.Cached, q.Prompt-1) // the last token is always computed
	need := q.Prompt + q.planned - q.computed
	if s.KVTokens > 0 && len(s.running) > 0 && s.used+need > s.KVTokens {
		return false
	}
	q.held, s.used = need, s.used+need
	s.waiting, s.running, step.Admitted = s.waiting[1:], append(s.running, q), append(step.Admitted, q)
	return true
}

// hold gets a sequence room for that many tokens, of which the cached ones are shared. It sends the
// newest sequences back to the queue until there is room, and fails if that comes to this one.
func (s *Scheduler) hold(q *Sequence, tokens int, step *Step) bool {
	more := max(0, tokens-min(q.Cached, q.Prompt-1)-q.held)
	for s.KVTokens > 0 && more > 0 && s.used+more > s.KVTokens && len(s.running) > 1 {
		newest := s.running[len(s.running)-1]
		s.free(newest)
		s.running, s.waiting = s.running[:len(s.running)-1], slices.Insert(s.waiting, 0, newest)
		step.Preempted++
		if newest == q {
			return false
		}
	}
	q.held, s.used = q.held+more, s.used+more
	return true
}

func (s *Scheduler) free(q *Sequence) { s.used, q.held = s.used-q.held, 0 }
