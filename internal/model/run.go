package model

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/budget"
)

// Request is one of a load's. Times are milliseconds.
type Request struct {
	Arrival  float64 // at the engine
	Prompt   Prompt  // without a Key it gets one of its own
	Steps    int     // that give it output
	Hidden   int     // of those, how many come before its first visible token
	Priority int
	Patience float64 // after how long its client leaves, or 0 if it stays
}

// Outcome is when a request's first and last visible tokens were made, both NaN if it got none, and its cached tokens.
type Outcome struct {
	First, Last float64
	Hits        int
}

// Server is one vLLM, with its data-parallel engines.
type Server struct {
	Settings
	Engines int
	Costs   Costs
	// Observe, if set, sees each step as it begins, and returns the length that it is to have.
	Observe func(engine int, start, length float64, step *Step) float64
}

// lane is an engine in virtual time.
type lane struct {
	Scheduler
	inbox []*Sequence
	step  *Step   // the running one, or nil
	until float64 // its end
}

// Run serves that many requests, which are in order of arrival, and returns an outcome for each. It asks for a request
// only when that is next, and holds it only until it is done.
func (s Server) Run(count int, request func(i int) Request) []Outcome {
	outcomes := make([]Outcome, count)
	lanes := make([]lane, max(1, s.Engines))
	for i := range lanes {
		lanes[i].Settings, lanes[i].until = s.Settings, math.Inf(1)
	}
	var impatient []*Sequence
	rounds := 0
	// serveBefore ends and begins the steps that come before a time.
	serveBefore := func(at float64) {
		for engine := least(lanes, (*lane).end); lanes[engine].until < at; engine = least(lanes, (*lane).end) {
			rounds++
			if rounds%64 == 0 {
				budget.Rest()
			}
			impatient = leave(impatient, lanes[engine].until)
			lanes[engine].finish(outcomes)
			s.begin(engine, &lanes[engine])
		}
	}
	for i := range count {
		r := request(i)
		serveBefore(r.Arrival)
		q := &Sequence{Prompt: r.Prompt, Steps: max(1, r.Steps), Owner: i, Priority: r.Priority, hidden: r.Hidden, leaves: r.Arrival + r.Patience}
		q.Prompt.Tokens, q.Prompt.Key = max(1, r.Prompt.Tokens), cmp.Or(r.Prompt.Key, ^uint64(i))
		outcomes[i] = Outcome{First: math.NaN(), Last: math.NaN()}
		if r.Patience > 0 {
			impatient = append(impatient, q)
		}
		l := &lanes[least(lanes, (*lane).score)]
		l.inbox = append(l.inbox, q)
		if l.step == nil {
			l.until = r.Arrival
		}
	}
	serveBefore(math.Inf(1))
	return outcomes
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

// leave aborts the sequences whose clients have left by now, and returns the rest.
func leave(impatient []*Sequence, now float64) []*Sequence {
	return slices.DeleteFunc(impatient, func(q *Sequence) bool {
		if q.leaves <= now {
			q.Abort()
		}
		return q.aborted
	})
}

func (l *lane) finish(outcomes []Outcome) {
	if l.step == nil {
		return
	}
	l.Finish()
	for _, q := range l.step.Outputs {
		if o := &outcomes[q.Owner]; q.Produced > q.hidden && !q.aborted {
			o.Last, o.Hits = l.until, q.Hits
			if math.IsNaN(o.First) {
				o.First = l.until
			}
		}
	}
}

func (s Server) begin(engine int, l *lane) {
	for _, q := range l.inbox {
		l.Add(q)
	}
	l.inbox = l.inbox[:0]
	l.step = l.Next()
	if l.step == nil {
		l.until = math.Inf(1)
		return
	}
	length := s.Costs.Step(l.step.Work)
	if s.Observe != nil {
		length = s.Observe(engine, l.until, length, l.step)
	}
	l.until += length
}
