package model

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// server takes 10 ms for a step, and 0.1 ms for a prompt token.
func server(change func(*Server)) Server {
	s := Server{Settings: Settings{TokenBudget: 1000, MaxSequences: 8}, Costs: Rates{Step: 10, PromptToken: 0.1}.Costs()}
	change(&s)
	return s
}

func TestEachSettingShapesTheScheduleAsInVLLM(t *testing.T) {
	running, long := Request{Prompt: Prompt{Tokens: 100}, Steps: 50}, Request{Arrival: 25, Prompt: Prompt{Tokens: 2500}, Steps: 1}
	short := func(arrival float64) Request { return Request{Arrival: arrival, Prompt: Prompt{Tokens: 100}, Steps: 2} }
	usual := func(*Server) {}
	for name, c := range map[string]struct {
		change   func(*Server)
		requests []Request
		first    float64 // of the last request
	}{
		"an idle engine starts at once":         {usual, []Request{short(5)}, 25},
		"also with async scheduling":            {func(s *Server) { s.Async = true }, []Request{short(5)}, 25},
		"a request waits for the running step":  {usual, []Request{running, short(25)}, 50},
		"and for one that was planned ahead":    {func(s *Server) { s.Async = true }, []Request{running, short(25)}, 60},
		"a long prompt takes several steps":     {usual, []Request{running, long}, 30 + 3*10 + 250},
		"and holds up those behind it":          {usual, []Request{running, long, short(26)}, 30 + 3*10 + 260},
		"unless a threshold leaves room":        {func(s *Server) { s.LongPrefill = 200 }, []Request{running, long, short(26)}, 30 + 10 + 30},
		"which a lone prompt may be spared":     {func(s *Server) { s.LongPrefill, s.WholeIfAlone = 200, true }, []Request{long}, 25 + 3*10 + 250},
		"a launch leaves time to get in":        {func(s *Server) { s.Async, s.Launch = true, 5 }, []Request{running, short(4)}, 40},
		"but only so much":                      {func(s *Server) { s.Async, s.Launch = true, 5 }, []Request{running, short(6)}, 50},
		"cached tokens are not computed":        {usual, []Request{{Prompt: Prompt{Tokens: 2500, Cached: 2400}, Steps: 1}}, 20},
		"a sequence waits for a place":          {func(s *Server) { s.MaxSequences = 1 }, []Request{running, short(25)}, 510 + 20},
		"which async scheduling frees too":      {func(s *Server) { s.MaxSequences, s.Async = 1, true }, []Request{running, short(25)}, 510 + 20},
		"and for room in the KV cache":          {func(s *Server) { s.KVTokens = 190 }, []Request{running, short(25)}, 510 + 20},
		"a client that leaves frees its place":  {func(s *Server) { s.MaxSequences = 1 }, []Request{{Prompt: Prompt{Tokens: 100}, Steps: 50, Patience: 95}, short(25)}, 120},
		"a parser hides the first tokens":       {usual, []Request{{Prompt: Prompt{Tokens: 100}, Steps: 9, Hidden: 3}}, 50},
		"a second engine takes the next prompt": {func(s *Server) { s.Engines = 2 }, []Request{long, short(26)}, 46},
	} {
		if got := server(c.change).runAll(c.requests); math.Abs(got[len(got)-1].First-c.first) > 1e-6 {
			t.Errorf("%s: %+v, want the last one's first token at %v", name, got, c.first)
		}
	}
}

func TestNoLimitIsPassedAndNoTokenLost(t *testing.T) {
	preempted := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := server(func(s *Server) {
			s.Settings = Settings{16 + random.IntN(500), random.IntN(2) * random.IntN(300), 1 + random.IntN(30), 700 + random.IntN(2000), seed%2 == 0, false}
			s.Engines = 1 + random.IntN(2)
		})
		requests, outputs := make([]Request, 40), make([]int, 40)
		for i := range requests {
			requests[i] = Request{Arrival: 20 * float64(i), Prompt: Prompt{Tokens: 1 + random.IntN(400), Cached: random.IntN(100)}, Steps: 1 + random.IntN(200)}
		}
		s.Observe = func(_ int, _, length float64, step *Step) float64 {
			tooLong := func(c Chunk) bool { return s.LongPrefill > 0 && c.Tokens > s.LongPrefill }
			if int(step.Work.Prompt) > s.TokenBudget || len(step.Outputs) > s.MaxSequences || slices.ContainsFunc(step.Chunks, tooLong) {
				t.Fatalf("seed %d: %+v under %+v", seed, step, s.Settings)
			}
			for _, q := range step.Outputs {
				outputs[q.Owner]++
			}
			preempted += step.Preempted
			return length
		}
		for i, o := range s.runAll(requests) {
			if outputs[i] != requests[i].Steps || !(o.First > requests[i].Arrival && o.Last >= o.First) {
				t.Fatalf("seed %d: %+v got %d tokens, %+v", seed, requests[i], outputs[i], o)
			}
		}
	}
	if preempted == 0 {
		t.Error("no run filled its KV cache")
	}
}

func (s Server) runAll(requests []Request) []Outcome {
	return s.Run(len(requests), func(i int) Request { return requests[i] })
}

func TestAFullQueueRefusesRequestsUntilItHasRoom(t *testing.T) {
	at := func(arrival float64) Request { return Request{Arrival: arrival, Prompt: Prompt{Tokens: 100}, Steps: 5} }
	for want, change := range map[string]func(*Server){
		"[false false true true false]":  func(s *Server) { s.MostRequests = 2 },
		"[false false true false false]": func(s *Server) { s.MostPromptTokens = 200 }, // only until their first tokens
	} {
		var refused []bool
		for _, o := range server(change).runAll([]Request{at(0), at(1), at(2), at(45), at(100)}) {
			refused = append(refused, o.Refused && math.IsNaN(o.First))
		}
		if fmt.Sprint(refused) != want {
			t.Errorf("%v, want %s", refused, want)
		}
	}
}

func TestEachClientSendsOnlyAfterItsReplyAndAPause(t *testing.T) {
	for replicas, wantLast := range map[int]float64{1: 4 * 3 * 40, 3: 4*40 + 3*5} {
		fleet := Fleet{Server: server(func(s *Server) { s.MaxSequences = 1 }), Replicas: replicas, Routing: RoundRobin}
		outcomes := make([]Outcome, 12)
		fleet.ServeClients(3, 5, len(outcomes), func(int) Request { return Request{Prompt: Prompt{Tokens: 100}, Steps: 3} }, func(i int, o Outcome) { outcomes[i] = o })
		for i, o := range outcomes[3:] {
			if math.Abs(o.Arrival-outcomes[i].Last-5) > 1e-6 {
				t.Errorf("request %d came at %v, and its client's last one ended at %v", i+3, o.Arrival, outcomes[i].Last)
			}
		}
		if last := outcomes[11].Last; math.Abs(last-wantLast) > 0.1 {
			t.Errorf("%d replicas were done at %v, want %v", replicas, last, wantLast)
		}
	}
}
