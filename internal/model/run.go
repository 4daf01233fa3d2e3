package model

import (
	"math"
	"slices"

	"ttftproxy/internal/budget"
)

// Request is one of a load's. Times are milliseconds.
type Request struct {
	Arrival   float64 // at the engine
	Prompt    Prompt  // without a Key it gets one of its own
	Steps     int     // that give it output
	Hidden    int     // of those, how many come before its first visible token
	Priority  int
	Patience  float64 // after how long its client leaves, or 0 if it stays
	Replica   int     // of a Fleet whose routing is Pinned
	Continues bool    // it is a conversation's next turn
}

// Outcome is when a request came, when its first and last visible tokens were made, both NaN if it got none, and its cached tokens.
type Outcome struct {
	Arrival, First, Last float64
	Hits                 int
	Refused              bool // by a limit on the queue
}

// Server is one vLLM, with its data-parallel engines.
type Server struct {
	Settings
	Engines int
	Costs   Costs
	// It refuses a request while so many are unfinished, or so many prompt tokens have no first token yet. 0 is no limit.
	MostRequests, MostPromptTokens int
	// Launch is how long it takes to hand an idle GPU a step with prompts. With Async, the next is planned only then.
	Launch float64
	// Observe, if set, sees each step as it begins, and returns the length that it is to have.
	Observe func(engine int, start, length float64, step *Step) float64
}

// lane is an engine in virtual time.
type lane struct {
	Scheduler
	inbox []*Sequence
	step  *Step   // the running one, or nil
	until float64 // its end, or that of its launch
	rest  float64 // of the step, after its launch
}

// Run serves requests as a Fleet of one does, and returns an outcome for each.
func (s Server) Run(count int, request func(i int) Request) []Outcome {
	outcomes := make([]Outcome, count)
	Fleet{Server: s}.Serve(count, request, func(i int, o Outcome) { outcomes[i] = o })
	return outcomes
}

// replica is a Server in virtual time.
type replica struct {
	*Server
	lanes     []lane
	impatient []*Sequence
	ended     func(owner int, o Outcome)
	steps     int
	// unfinished is its requests, and queuedTokens the prompts of those without a token.
	unfinished, queuedTokens int
}

func newReplica(s *Server, ended func(int, Outcome)) replica {
	r := replica{Server: s, lanes: make([]lane, max(1, s.Engines)), ended: ended}
	for i := range r.lanes {
		r.lanes[i].Settings, r.lanes[i].until = s.Settings, math.Inf(1)
	}
	return r
}

// serveBefore ends and begins the steps that come before a time.
func (r *replica) serveBefore(at float64) {
	for r.next() < at {
		r.advance()
	}
}

// next is when a step next ends or begins, which is never if it is idle.
func (r *replica) next() float64 { return r.lanes[least(r.lanes, (*lane).end)].until }

// advance goes to that time.
func (r *replica) advance() {
	if r.steps++; r.steps%64 == 0 {
		budget.Rest()
	}
	engine := least(r.lanes, (*lane).end)
	l := &r.lanes[engine]
	if r.leave(l.until); l.rest > 0 {
		l.takeIn()
		l.planAhead()
		l.until, l.rest = l.until+l.rest, 0
		return
	}
	r.finish(l)
	r.begin(engine, l)
}

// take gives a request that arrives now to one of the engines.
func (r *replica) take(request Request, owner int) {
	q := &Sequence{
		Prompt: request.Prompt, Steps: max(1, request.Steps), Owner: owner, Priority: request.Priority,
		hidden: request.Hidden, leaves: request.Arrival + request.Patience, outcome: Outcome{Arrival: request.Arrival, First: math.NaN(), Last: math.NaN()},
	}
	if reached(r.unfinished, r.MostRequests) || reached(r.queuedTokens, r.MostPromptTokens) {
		q.outcome.Refused = true
		r.ended(owner, q.outcome)
		return
	}
	r.unfinished, r.queuedTokens = r.unfinished+1, r.queuedTokens+q.Prompt.Tokens
	if request.Patience > 0 {
		r.impatient = append(r.impatient, q)
	}
	l := &r.lanes[least(r.lanes, (*lane).score)]
	l.inbox = append(l.inbox, q)
	if l.step == nil {
		l.until = request.Arrival
	}
}

func reached(count, limit int) bool { return limit > 0 && count >= limit }

func (r *replica) end(q *Sequence) {
	r.unfinished--
	r.ended(q.Owner, q.outcome)
}

func (l *lane) end() float64 { return l.until }

func least(lanes []lane, of func(*lane) float64) (place int) {
	for i := range lanes {
		if of(&lanes[i]) < of(&lanes[place]) {
			place = i
		}
	}
	return place
}

// score is what vLLM's own balancer sends a request to the least of.
func (l *lane) score() float64 {
	waiting, running, _ := l.Load()
	return float64(4*(waiting+len(l.inbox)) + running)
}

// leave aborts the sequences whose clients have left by now.
func (r *replica) leave(now float64) {
	r.impatient = slices.DeleteFunc(r.impatient, func(q *Sequence) bool {
		if q.leaves <= now && !q.over() {
			if q.Abort(); q.Produced == 0 {
				r.queuedTokens -= q.Prompt.Tokens
			}
			r.end(q)
		}
		return q.over()
	})
}

func (r *replica) finish(l *lane) {
	if l.step == nil {
		return
	}
	l.Finish()
	for _, q := range l.step.Outputs {
		if q.aborted {
			continue
		}
		if q.Produced == 1 {
			r.queuedTokens -= q.Prompt.Tokens
		}
		if o := &q.outcome; q.Produced > q.hidden {
			o.Last, o.Hits = l.until, q.Hits
			if math.IsNaN(o.First) {
				o.First = l.until
			}
		}
		if q.Produced == q.Steps {
			r.end(q)
		}
	}
}

func (l *lane) takeIn() {
	for _, q := range l.inbox {
		l.Add(q)
	}
	l.inbox = l.inbox[:0]
}

func (s *Server) begin(engine int, l *lane) {
	l.takeIn()
	var fresh bool
	l.step, fresh = l.begin()
	launching := fresh && s.Async && s.Launch > 0 && l.step != nil && l.step.Work.Prompt > 0
	if !launching {
		l.planAhead()
	}
	if l.step == nil {
		l.until = math.Inf(1)
		return
	}
	length := s.Costs.Step(l.step.Work)
	if s.Observe != nil {
		length = s.Observe(engine, l.until, length, l.step)
	}
	if launching {
		l.rest = max(1e-6, length-s.Launch)
	}
	l.until += length - l.rest
}
