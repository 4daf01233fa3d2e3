package tape

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/model"
)

// Call is one request of a simulated load.
type Call struct {
	Ms             float64
	Team           string
	Prompt, Output int
	Stream, Usage  bool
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

// simulation writes down what the clients of a simulated engine would see.
type simulation struct {
	random *rand.Rand
	costs  model.Costs
	calls  []Call // in the order in which the engine has them
	events []Event
	last   []float64    // each request's latest event
	gaps   [][2]float64 // when each of a sequence's later steps ended, and its length
}

// Simulate makes a tape of a simulated engine. Each step has 3% of noise and is seen 3 ms late, now and
// then much later. The seed decides only that noise.
func Simulate(name string, seed uint64, server model.Server, calls []Call) *Tape {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 1)), costs: server.Costs, calls: calls, last: make([]float64, len(calls))}
	requests := make([]model.Request, len(calls))
	for n, c := range calls {
		head := c.Ms + 3 + 2*s.random.Float64()
		if n > 0 {
			head = max(head, requests[n-1].Arrival)
		}
		requests[n] = model.Request{Arrival: head, Prompt: c.Prompt, Steps: c.Output}
		s.request(n, c, head)
	}
	server.Observe = s.step
	server.Run(len(requests), func(i int) model.Request { return requests[i] })
	s.metrics(max(1, server.Engines))
	slices.SortStableFunc(s.events, func(a, b Event) int { return cmp.Compare(a.Ms, b.Ms) })
	return &Tape{Name: name, Start: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Events: s.events}
}

func (s *simulation) request(n int, c Call, head float64) {
	text := strings.Repeat("word", int(float64(c.Prompt)*(1+0.04*s.random.NormFloat64())))
	s.events = append(s.events, Event{
		Kind: "request", Ms: c.Ms, N: n + 1, Path: "/v1/completions", Headers: map[string]string{"X-Request-Id": fmt.Sprint(n + 1), "X-Team": c.Team},
		Body: fmt.Sprintf(`{"stream":%v,"prompt":%q}`, c.Stream, text),
	})
	if s.last[n] = head; c.Stream {
		s.events = append(s.events, Event{Kind: "head", Ms: head, N: n + 1, Status: 200, Type: "text/event-stream"})
	}
}

func (s *simulation) step(engine int, start, length float64, step *model.Step) float64 {
	noise := 1 + 0.03*s.random.NormFloat64()
	truth := Event{Kind: "step", Ms: start + noise*length, Step: Step{Engine: engine, StartMs: start}}
	for _, c := range step.Chunks {
		truth.Prefill = append(truth.Prefill, Prefill{c.Owner + 1, c.Tokens, noise * s.costs.Prefill(step.Work) * float64(c.Tokens) / step.Work.Prompt})
	}
	seen := truth.Ms + 2.5 + s.random.Float64()
	if s.random.IntN(50) == 0 {
		seen += 4 * s.random.ExpFloat64()
	}
	for i, q := range step.Outputs {
		at := max(seen+0.08*float64(i), s.last[q.Owner])
		if q.Produced == 0 {
			truth.FirstToken = append(truth.FirstToken, q.Owner+1)
		} else {
			truth.Decode, s.gaps = append(truth.Decode, q.Owner+1), append(s.gaps, [2]float64{at, noise * length})
		}
		s.output(q.Owner, at, q.Produced+1 == q.Steps)
	}
	s.events = append(s.events, truth)
	return noise * length
}

func (s *simulation) output(n int, at float64, last bool) {
	c, reason := s.calls[n], map[bool]string{false: "null", true: `"length"`}[last]
	add := func(e Event) {
		e.Ms, e.N, s.last[n] = at, n+1, at
		s.events = append(s.events, e)
	}
	choices := fmt.Sprintf(`{"id":"cmpl-%d","model":"simulated","choices":[{"index":0,"text":" a","finish_reason":%s}]`, n+1, reason)
	usage := fmt.Sprintf(`,"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, c.Prompt, c.Output)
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

// metrics has only what the step clock needs: the number of engines, and the gaps between steps.
func (s *simulation) metrics(engines int) {
	slices.SortFunc(s.gaps, func(a, b [2]float64) int { return cmp.Compare(a[0], b[0]) })
	var sum float64
	for at, count := 0.0, 0; at <= math.Ceil(slices.Max(s.last)); at += 1000 {
		for ; count < len(s.gaps) && s.gaps[count][0] < at; count++ {
			sum += s.gaps[count][1] / 1e3
		}
		text := "# TYPE vllm:time_to_first_token_seconds histogram\n"
		for engine := range engines {
			text += fmt.Sprintf("vllm:time_to_first_token_seconds_count{engine=\"%d\",model_name=\"simulated\"} 0\n", engine)
		}
		text += fmt.Sprintf("# TYPE %[1]s histogram\n%[1]s_count %[2]d\n%[1]s_sum %[3]g\n", "vllm:inter_token_latency_seconds", count, sum)
		s.events = append(s.events, Event{Kind: "metrics", Ms: at, Text: text})
	}
}
