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
	last   []float64 // each request's latest event
	firsts []firstToken
	gaps   [][2]float64 // when each of a sequence's later steps ended, and its length
}

type firstToken struct {
	ms           float64
	tokens, hits int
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
		requests[n] = model.Request{Arrival: head, Prompt: model.Prompt{Tokens: c.Prompt, Shared: c.Shared}, Steps: c.Output}
		for _, b := range c.Shared {
			requests[n].Prompt.Cached += b.Length
		}
		s.request(n, c, head)
	}
	server.Observe = s.step
	server.Run(len(requests), func(i int) model.Request { return requests[i] })
	s.metrics(max(1, server.Engines), server.KVTokens)
	slices.SortStableFunc(s.events, func(a, b Event) int { return cmp.Compare(a.Ms, b.Ms) })
	return &Tape{Name: name, Start: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Events: s.events}
}

func (s *simulation) request(n int, c Call, head float64) {
	var parts []string // of one message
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
		Body: fmt.Sprintf(`{"stream":%v,"messages":[{"role":"user","content":[%s]}]}`, c.Stream, strings.Join(parts, ",")),
	})
	if s.last[n] = head; c.Stream {
		s.events = append(s.events, Event{Kind: "head", Ms: head, N: n + 1, Status: 200, Type: "text/event-stream"})
	}
}

func (s *simulation) step(engine int, start, length float64, step *model.Step) float64 {
	noise := 1 + 0.03*s.random.NormFloat64()
	truth := Event{Kind: "step", Ms: start + noise*length, Step: Step{Engine: engine, StartMs: start, Admitted: map[int]int{}}}
	for _, q := range step.Admitted {
		truth.Admitted[q.Owner+1] = q.Hits
	}
	alone := func(c model.Chunk) float64 { return s.costs.Prompt(float64(c.Tokens), float64(c.Depth)) }
	var all float64
	for _, c := range step.Chunks {
		all += alone(c)
	}
	for _, c := range step.Chunks {
		truth.Prefill = append(truth.Prefill, Prefill{c.Owner + 1, c.Tokens, noise * s.costs.Prefill(step.Work) * alone(c) / all})
	}
	seen := truth.Ms + 2.5 + s.random.Float64()
	if s.random.IntN(50) == 0 {
		seen += 4 * s.random.ExpFloat64()
	}
	for i, q := range step.Outputs {
		at := max(seen+0.08*float64(i), s.last[q.Owner])
		if q.Produced == 0 {
			truth.FirstToken, s.firsts = append(truth.FirstToken, q.Owner+1), append(s.firsts, firstToken{at, q.Prompt.Tokens, q.Hits})
		} else {
			truth.Decode, s.gaps = append(truth.Decode, q.Owner+1), append(s.gaps, [2]float64{at, noise * length})
		}
		s.output(q.Owner, q.Hits, at, q.Produced+1 == q.Steps)
	}
	s.events = append(s.events, truth)
	return noise * length
}

func (s *simulation) output(n, hits int, at float64, last bool) {
	c, reason := s.calls[n], map[bool]string{false: "null", true: `"length"`}[last]
	add := func(e Event) {
		e.Ms, e.N, s.last[n] = at, n+1, at
		s.events = append(s.events, e)
	}
	choices := fmt.Sprintf(`{"id":"cmpl-%d","model":"simulated","choices":[{"index":0,"text":" a","finish_reason":%s}]`, n+1, reason)
	details := map[bool]string{true: fmt.Sprintf(`,"prompt_tokens_details":{"cached_tokens":%d}`, hits)}[c.TellsCached]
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

// metrics has only what the ledger needs: the engines and their caches, the prompts' tokens, and the gaps between steps.
func (s *simulation) metrics(engines, kvTokens int) {
	slices.SortFunc(s.gaps, func(a, b [2]float64) int { return cmp.Compare(a[0], b[0]) })
	slices.SortFunc(s.firsts, func(a, b firstToken) int { return cmp.Compare(a.ms, b.ms) })
	var sum float64
	var gaps, firsts, tokens, hits int
	for at := 0.0; at <= math.Ceil(slices.Max(s.last)); at += 1000 {
		for ; gaps < len(s.gaps) && s.gaps[gaps][0] < at; gaps++ {
			sum += s.gaps[gaps][1] / 1e3
		}
		for ; firsts < len(s.firsts) && s.firsts[firsts].ms < at; firsts++ {
			tokens, hits = tokens+s.firsts[firsts].tokens, hits+s.firsts[firsts].hits
		}
		text := "# TYPE vllm:time_to_first_token_seconds histogram\n"
		for engine := range engines { // the first has the count of all
			text += fmt.Sprintf("vllm:time_to_first_token_seconds_count{engine=\"%d\",model_name=\"simulated\"} %d\n", engine, firsts*max(0, 1-engine))
		}
		text += fmt.Sprintf("# TYPE %[1]s histogram\n%[1]s_count %[2]d\n%[1]s_sum %[3]g\n", "vllm:inter_token_latency_seconds", gaps, sum)
		text += fmt.Sprintf("vllm:prompt_tokens_total %[1]d\nvllm:prefix_cache_queries_total %[1]d\nvllm:prefix_cache_hits_total %d\n", tokens, hits)
		text += fmt.Sprintf("vllm:cache_config_info{kv_cache_size_tokens=\"%d\"} 1\n", kvTokens)
		s.events = append(s.events, Event{Kind: "metrics", Ms: at, Text: text})
	}
}
