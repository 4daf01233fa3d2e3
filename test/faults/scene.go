package main

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/test/tape"
)

// sceneMs is how long a scene's requests keep coming.
const sceneMs = 60_000

// scene is a simulated engine and its traffic, healthy until a fault changes it.
type scene struct {
	*rand.Rand
	tape.Trouble
	server model.Server
	calls  []tape.Call

	stepMs, tokenMs float64 // the engine's costs
	rate            float64 // of the healthy requests, a second
	usage           float64 // the share of streams that ask for it
}

func (s *scene) between(low, high float64) float64 { return low + (high-low)*s.Float64() }

func (s *scene) count(low, high int) int { return low + s.IntN(high-low+1) }

// newScene draws an engine, and traffic that leaves it room: chat, and perhaps cached agents and a job that does not stream.
func newScene(seed uint64) *scene {
	s := &scene{Rand: rand.New(rand.NewPCG(seed, 21))}
	s.stepMs, s.rate, s.usage = s.between(10, 60), s.between(2, 6), float64(s.IntN(3))/2
	s.tokenMs, s.NoMetrics = s.between(0.04, 0.15), s.IntN(5) == 0
	s.server = model.Server{
		Settings: model.Settings{TokenBudget: 2048 << s.IntN(3), MaxSequences: 256, KVTokens: 1_000_000, Async: s.IntN(2) == 0},
		Costs:    model.Rates{Step: s.stepMs, Sequence: s.stepMs / 300, ContextToken: 2e-5, PromptToken: s.tokenMs, Attention: s.tokenMs / 30_000}.Costs(),
	}
	whole := tape.Span{To: sceneMs}
	s.send("chat", whole, s.rate, func(*tape.Call) {})
	if s.IntN(2) == 0 {
		system := model.Block{Key: 1, Length: s.count(1000, 3000)}
		s.send("agents", whole, s.rate/3, func(c *tape.Call) { c.Shared, c.Prompt = []model.Block{system}, c.Prompt+system.Length })
	}
	if s.IntN(2) == 0 {
		s.send("batch", whole, s.rate/3, func(c *tape.Call) { c.Stream = false })
	}
	return s
}

// send adds a team's requests, which come at random at some rate a second. They are short streams unless changed.
func (s *scene) send(team string, during tape.Span, rate float64, change func(*tape.Call)) {
	for at := during.From + 300 + 1e3*s.ExpFloat64()/rate; at < during.To; at += 1e3 * s.ExpFloat64() / rate {
		s.sendAt(team, at, change)
	}
}

func (s *scene) sendAt(team string, at float64, change func(*tape.Call)) {
	c := tape.Call{Ms: at, Team: team, Stream: true, Usage: s.Float64() < s.usage, Prompt: 20 + int(100*s.ExpFloat64()), Output: s.count(20, 80)}
	change(&c)
	s.calls = append(s.calls, c)
}

// sendEvery adds a team's requests about some milliseconds apart.
func (s *scene) sendEvery(team string, ms float64, change func(*tape.Call)) {
	for at := s.between(3000, 6000); at < sceneMs-3000; at += ms * s.between(0.7, 1.3) {
		s.sendAt(team, at, change)
	}
}

// spell draws when a fault lasts.
func (s *scene) spell() tape.Span {
	from := s.between(12_000, 28_000)
	return tape.Span{From: from, To: from + s.between(15_000, 30_000)}
}

// usualRunning is about how many healthy requests are in the engine.
func (s *scene) usualRunning() float64 { return 1.5 * s.rate * 50 * s.stepMs / 1e3 }

func (s *scene) tape(name string) *tape.Tape {
	slices.SortStableFunc(s.calls, func(a, b tape.Call) int { return cmp.Compare(a.Ms, b.Ms) })
	return s.Simulate(name, s.Uint64(), s.server, s.calls)
}
