package tape

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/replay"
)

// Call is one request of a simulated load.
type Call struct {
	Ms             float64
	Team           string
	Prompt, Output int
	Stream, Usage  bool
	// Shared is the start of the prompt: for each block, the first words of a text that follows from its key.
	Shared []model.Block
	// ImageBytes, if set, is the size of an image that stands for ImageTokens of the prompt.
	ImageBytes, ImageTokens int
	TellsCached             bool // its usage has the cached tokens

	Stamp    bool   // something new comes before Shared, so that the cache has none of it
	Options  string // more of its body, each key after a comma
	Model    string // if it is an adapter
	Priority int
	Refused  bool // the engine answers 500
	Unseen   bool // it goes around the proxy
	// What it costs beside its tokens: the API server stands still at its arrival, the engine defers it, the step that takes
	// it in is longer, and so is each step that gives it output.
	BlockMs, DeferMs, AdmitMs, StepMs float64
}

// MixedLoad draws count requests at a rate a second: chat, a batch job that does not stream, and long prompts from team rag.
func MixedLoad(seed uint64, count int, rate float64) (calls []Call) {
	random, at := rand.New(rand.NewPCG(seed, 0)), 300.0
	for range count {
		c := Call{Ms: at, Team: "chat", Stream: true, Usage: random.IntN(2) == 0}
		c.Prompt, c.Output = 20+int(120*random.ExpFloat64()), 20+random.IntN(80)
		switch kind := random.Float64(); {
		case kind < 0.08:
			c.Team, c.Prompt = "rag", 2000+random.IntN(6000)
		case kind < 0.25:
			c.Team, c.Stream, c.Prompt = "batch", false, 100+random.IntN(600)
		}
		calls, at = append(calls, c), at+1e3*random.ExpFloat64()/rate
	}
	return calls
}

// UsualServer has about the settings and costs of the recorded tapes.
func UsualServer() model.Server {
	return model.Server{
		Settings: model.Settings{TokenBudget: 4096, MaxSequences: 256, Async: true},
		Costs:    model.Rates{Step: 22, Sequence: 0.08, ContextToken: 1e-4, PromptToken: 0.11, Attention: 0.11 / 30_000}.Costs(),
	}
}

// Trouble is what is wrong with a simulated engine, or on the way to it.
type Trouble struct {
	// Slow, if set, gives the factor on the length of a step that an engine begins at some time.
	Slow  func(engine int, ms float64) float64
	Stops []Span // of the API server
	// A hop between the proxy and the engine holds so many events, answers at once and holds requests, or is far away.
	BufferedEvents     int
	HoldMs, DistanceMs float64
	NoMetrics          bool
	Fresh              bool // the engine started with the tape
}

// Span is a stretch of a tape's milliseconds.
type Span struct{ From, To float64 }

// simulation writes down what the clients of a simulated engine would see.
type simulation struct {
	Trouble
	random *rand.Rand
	costs  model.Costs
	calls  []Call
	lives  []life // of each call
	order  []int  // in which the scheduler has them
	events []Event
	gaps   [][2]float64 // when each of a sequence's later steps ended, and its length
	steps  []stepFigures
}

// life is when things happened to a request in the engine.
type life struct {
	known, queued, admitted, first, last float64
	hits                                 int
}

// Simulate makes a tape of a simulated engine. Each step has 3% of noise and is seen 3 ms late, now and
// then much later. The seed decides only that noise.
func Simulate(name string, seed uint64, server model.Server, calls []Call) *Tape {
	return Trouble{}.Simulate(name, seed, server, calls)
}

// Simulate is the function of that name, with something wrong. The calls are in order of time.
func (t Trouble) Simulate(name string, seed uint64, server model.Server, calls []Call) *Tape {
	s := &simulation{Trouble: t, random: rand.New(rand.NewPCG(seed, 1)), costs: server.Costs, calls: calls, lives: make([]life, len(calls))}
	for _, c := range calls {
		if c.BlockMs > 0 {
			s.Stops = append(slices.Clip(s.Stops), Span{c.Ms + 2, c.Ms + 2 + c.BlockMs})
		}
	}
	slices.SortFunc(s.Stops, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	var known float64
	for n, c := range calls {
		known = max(known, s.awake(c.Ms+t.HoldMs+t.DistanceMs+3+2*s.random.Float64()))
		s.lives[n] = life{known: known, queued: known + c.DeferMs, last: known}
		if s.request(n, c); !c.Refused {
			s.order = append(s.order, n)
		}
	}
	slices.SortStableFunc(s.order, func(a, b int) int { return cmp.Compare(s.lives[a].queued, s.lives[b].queued) })
	server.Observe = s.step
	server.Run(len(s.order), s.asModel)
	s.relay()
	if !t.NoMetrics {
		s.metrics(max(1, server.Engines), server.KVTokens)
	}
	slices.SortStableFunc(s.events, func(a, b Event) int { return cmp.Compare(a.Ms, b.Ms) })
	return &Tape{Name: name, Start: simulatedStart, Events: s.events}
}

var simulatedStart = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// awake is the first instant, from one on, at which the API server runs.
func (s *simulation) awake(ms float64) float64 {
	for _, stop := range s.Stops {
		if ms >= stop.From {
			ms = max(ms, stop.To)
		}
	}
	return ms
}

func (s *simulation) asModel(i int) model.Request {
	c := s.calls[s.order[i]]
	r := model.Request{Arrival: s.lives[s.order[i]].queued, Prompt: model.Prompt{Tokens: c.Prompt}, Steps: c.Output, Priority: c.Priority}
	if !c.Stamp {
		r.Prompt.Shared = c.Shared
	}
	for _, b := range r.Prompt.Shared {
		r.Prompt.Cached += b.Length
	}
	return r
}

func (s *simulation) request(n int, c Call) {
	var parts []string // of one message
	if c.Stamp {
		parts = append(parts, fmt.Sprintf(`{"text":"It is %.0f."}`, c.Ms))
	}
	own := c.Prompt - c.ImageTokens
	for _, b := range c.Shared {
		parts, own = append(parts, fmt.Sprintf(`{"text":%q}`, replay.Words(rand.New(rand.NewPCG(b.Key, 2)), b.Length))), own-b.Length
	}
	if c.ImageBytes > 0 {
		parts = append(parts, fmt.Sprintf(`{"image_url":{"url":"data:;base64,%d%s"}}`, n, strings.Repeat("A", c.ImageBytes)))
	}
	// A word is a token, give or take.
	words := int(float64(own) * (1 + 0.04*s.random.NormFloat64()))
	parts = append(parts, fmt.Sprintf(`{"text":%q}`, replay.Words(rand.New(rand.NewPCG(uint64(n), 3)), words)))
	s.events = append(s.events, Event{
		Kind: "request", Ms: c.Ms, N: n + 1, Path: "/v1/chat/completions", Headers: map[string]string{"X-Request-Id": fmt.Sprint(n + 1), "X-Team": c.Team},
		Body: fmt.Sprintf(`{"stream":%v,"messages":[{"role":"user","content":[%s]}]%s}`, c.Stream, strings.Join(parts, ","), c.Options),
	})
	switch head := s.lives[n].known - s.HoldMs; {
	case c.Refused:
		s.events = append(s.events, Event{Kind: "head", Ms: head, N: n + 1, Status: 500, Type: "application/json"}, Event{Kind: "end", Ms: head, N: n + 1})
	case c.Stream:
		s.events = append(s.events, Event{Kind: "head", Ms: head, N: n + 1, Status: 200, Type: "text/event-stream"})
	}
}

func (s *simulation) step(engine int, start, length float64, step *model.Step) float64 {
	noise := 1 + 0.03*s.random.NormFloat64()
	if s.Slow != nil {
		noise *= s.Slow(engine, start)
	}
	length *= noise
	truth := Event{Kind: "step", Step: Step{Engine: engine, StartMs: start, Admitted: map[int]int{}}}
	for _, q := range step.Admitted {
		n := s.order[q.Owner]
		if truth.Admitted[n+1] = q.Hits; s.lives[n].admitted == 0 {
			s.lives[n].admitted, length = start, length+s.calls[n].AdmitMs
		}
	}
	for _, q := range step.Outputs {
		length += s.calls[s.order[q.Owner]].StepMs
	}
	truth.Ms, s.steps = start+length, append(s.steps, stepFigures{start + length, step.Work.Context, step.Preempted})
	alone := func(c model.Chunk) float64 { return s.costs.Prompt(float64(c.Tokens), float64(c.Depth)) }
	var all float64
	for _, c := range step.Chunks {
		all += alone(c)
	}
	for _, c := range step.Chunks {
		truth.Prefill = append(truth.Prefill, Prefill{s.order[c.Owner] + 1, c.Tokens, noise * s.costs.Prefill(step.Work) * alone(c) / all})
	}
	seen := truth.Ms + 2.5 + s.random.Float64()
	if s.random.IntN(50) == 0 {
		seen += 4 * s.random.ExpFloat64()
	}
	for i, q := range step.Outputs {
		n := s.order[q.Owner]
		l := &s.lives[n]
		at, last := max(s.awake(seen)+0.08*float64(i), l.last), q.Produced+1 == q.Steps
		if q.Produced == 0 {
			truth.FirstToken, l.first, l.hits = append(truth.FirstToken, n+1), at, q.Hits
		} else {
			truth.Decode, s.gaps = append(truth.Decode, n+1), append(s.gaps, [2]float64{at, length})
		}
		// An API server that has stood still merges the deltas of that time.
		if merged := q.Produced > 0 && l.last >= s.awake(seen) && s.awake(seen) > seen; last || !merged {
			s.output(n, at, last)
		}
	}
	s.events = append(s.events, truth)
	return length
}

func (s *simulation) output(n int, at float64, last bool) {
	c, reason := s.calls[n], map[bool]string{false: "null", true: `"length"`}[last]
	add := func(e Event) {
		e.Ms, e.N, s.lives[n].last = at, n+1, at
		s.events = append(s.events, e)
	}
	choices := fmt.Sprintf(`{"id":"cmpl-%d","model":%q,"choices":[{"index":0,"text":" a","finish_reason":%s}]`, n+1, cmp.Or(c.Model, "simulated"), reason)
	details := map[bool]string{true: fmt.Sprintf(`,"prompt_tokens_details":{"cached_tokens":%d}`, s.lives[n].hits)}[c.TellsCached]
	usage := fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":%d%s}}`, c.Prompt, c.Output, details)
	switch {
	case c.Stream && last && c.Usage:
		add(Event{Kind: "data", Text: "data: " + choices + "}\n\n" + `data: {"choices":[]` + usage + "\n\ndata: [DONE]\n\n"})
	case c.Stream && last:
		add(Event{Kind: "data", Text: "data: " + choices + "}\n\ndata: [DONE]\n\n"})
	case c.Stream:
		add(Event{Kind: "data", Text: "data: " + choices + "}\n\n"})
	case last:
		add(Event{Kind: "head", Status: 200, Type: "application/json"})
		add(Event{Kind: "data", Text: choices + usage})
	}
	if last {
		add(Event{Kind: "end"})
	}
}

// relay does to the replies what the way to the proxy does.
func (s *simulation) relay() {
	s.events = slices.DeleteFunc(s.events, func(e Event) bool { return e.N > 0 && s.calls[e.N-1].Unseen })
	held := map[int][]*Event{}
	for i := range s.events {
		e := &s.events[i]
		if e.N == 0 || e.Kind == "request" {
			continue
		}
		e.Ms += s.DistanceMs
		if held[e.N] = append(held[e.N], e); len(held[e.N]) > s.BufferedEvents || e.Kind == "end" {
			for _, earlier := range held[e.N] {
				earlier.Ms = e.Ms
			}
			held[e.N] = held[e.N][:0]
		}
	}
}
