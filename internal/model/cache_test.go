package model

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// tokenCache is vLLM's rule, written for single tokens.
type tokenCache struct {
	size  int
	users map[[2]int]int // of each token that is cached
	idle  [][2]int
}

func tokensOf(path []Block) (tokens [][2]int) {
	for _, b := range path {
		for i := range b.Length {
			tokens = append(tokens, [2]int{int(b.Key), i})
		}
	}
	return tokens
}

func (c *tokenCache) hits(path []Block) (n int) {
	for _, token := range tokensOf(path) {
		if _, cached := c.users[token]; !cached {
			break
		}
		n++
	}
	return n
}

func (c *tokenCache) change(path []Block, by int) {
	for _, token := range slices.Backward(tokensOf(path)) {
		c.idle = slices.DeleteFunc(c.idle, func(other [2]int) bool { return other == token })
		if c.users[token] += by; c.users[token] == 0 {
			c.idle = append(c.idle, token)
		}
	}
	for ; len(c.users) > c.size && len(c.idle) > 0; c.idle = c.idle[1:] {
		delete(c.users, c.idle[0])
	}
}

func TestTheCacheAgreesWithOneOfSingleTokens(t *testing.T) {
	partial := 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := &Cache{Tokens: 20 + random.IntN(150)}
		want := &tokenCache{size: c.Tokens, users: map[[2]int]int{}}
		var sent, running [][]Block
		for key := range uint64(100) {
			var path []Block
			if key > 0 && random.IntN(5) > 0 {
				path = slices.Clone(sent[len(sent)-1-random.IntN(min(8, len(sent)))])
				path = path[:1+random.IntN(len(path))]
				path[len(path)-1].Length = 1 + random.IntN(path[len(path)-1].Length)
			}
			if hits := c.Hits(path); hits > 0 && hits < len(tokensOf(path)) {
				partial++
			}
			path = append(path, Block{Key: key, Length: 1 + random.IntN(20)})
			if c.Hits(path) != want.hits(path) || c.Held() != len(want.users)-len(want.idle) {
				t.Fatalf("seed %d, %v: %d hits, want %d; %d held", seed, path, c.Hits(path), want.hits(path), c.Held())
			}
			c.Hold(path)
			want.change(path, 1)
			for sent, running = append(sent, path), append(running, path); len(running) > random.IntN(5); {
				i := random.IntN(len(running))
				c.Release(running[i])
				want.change(running[i], -1)
				running = slices.Delete(running, i, i+1)
			}
		}
	}
	if partial < 20 {
		t.Errorf("only %d prompts were partly evicted", partial)
	}
}

func TestACacheForgetsTheOldestToBoundItsMemory(t *testing.T) {
	c := new(Cache)
	for key := range uint64(100) {
		c.Hold([]Block{{Key: key, Length: 1}})
		c.Release([]Block{{Key: key, Length: 1}})
	}
	if c.Forget(c.Bytes() / 2); c.Hits([]Block{{Key: 49, Length: 1}}) != 0 || c.Hits([]Block{{Key: 50, Length: 1}}) != 1 {
		t.Error(len(c.stretches))
	}
}

func TestWhatDoubtfulTokensPushOutIsNoHitUntilTheyAreDropped(t *testing.T) {
	c, old, queued := &Cache{Tokens: 100}, []Block{{Key: 1, Length: 80}}, []Block{{Key: 2, Length: 50}}
	c.Hold(old)
	c.Release(old)
	c.Doubtful = 50
	c.Hold(queued)
	during := c.Hits(old)
	c.Release(queued)
	c.Drop(2)
	if after := c.Hits(old); during != 50 || after != 80 {
		t.Error(during, after)
	}
}

func TestCachedTokensTakeRoomOnceForAllWhoShareThem(t *testing.T) {
	for name, c := range map[string]struct {
		shared []Block
		want   int
	}{"separate conversations": {nil, 1}, "one system prompt": {[]Block{{Key: 1, Length: 30_000}}, 8}} {
		s, most := server(func(s *Server) { s.KVTokens, s.TokenBudget = 45_000, 50_000 }), 0
		s.Observe = func(_ int, _, length float64, step *Step) float64 {
			most = max(most, len(step.Outputs))
			return length
		}
		s.runAll(slices.Repeat([]Request{{Prompt: Prompt{Tokens: 30_100, Cached: 30_000, Shared: c.shared}, Steps: 20}}, 42))
		if most != c.want {
			t.Errorf("%s: %d ran at once, want %d", name, most, c.want)
		}
	}
}

func TestTheMostUrgentRequestIsTakenInFirstAndPreemptedLast(t *testing.T) {
	server := Server{Settings: Settings{TokenBudget: 1000, MaxSequences: 1}, Costs: Rates{Step: 10}.Costs()}
	run := func(steps int, priorities ...int) []Outcome {
		return server.Run(len(priorities), func(i int) Request {
			return Request{Arrival: float64(i), Prompt: Prompt{Tokens: 10}, Steps: steps, Priority: priorities[i]}
		})
	}
	if o := run(5, 0, 0, -1, 0); !(o[0].First < o[2].First && o[2].First < o[1].First && o[1].First < o[3].First) {
		t.Errorf("in the queue: %+v", o)
	}
	server.MaxSequences, server.KVTokens = 3, 150
	if o := run(60, 0, 1, 0); !(o[2].Last < o[1].Last) {
		t.Errorf("in a full cache: %+v", o)
	}
}
