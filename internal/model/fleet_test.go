package model

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

// conversations are each of ten turns, about five seconds apart, behind one system prompt of 2,000 tokens. Each turn adds 500.
func conversations(seed uint64, count int) (requests []Request) {
	random := rand.New(rand.NewPCG(seed, 0))
	for c := range count {
		at, shared := 20e3*random.Float64(), []Block{{Key: 1, Length: 2000}}
		for turn := range 10 {
			key, before := uint64(2+10*c+turn), 2000+500*turn
			requests = append(requests, Request{Arrival: at, Steps: 50, Continues: turn > 0, Prompt: Prompt{Tokens: before + 450, Shared: shared, Key: key, Cached: before}})
			at, shared = at+3e3+4e3*random.Float64(), append(slices.Clip(shared), Block{Key: key, Length: 499})
		}
	}
	slices.SortFunc(requests, func(a, b Request) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return requests
}

func (f Fleet) hitRate(requests []Request) float64 {
	var hits, tokens int
	f.Serve(len(requests), func(i int) Request { return requests[i] }, func(i int, o Outcome) {
		hits, tokens = hits+o.Hits, tokens+requests[i].Prompt.Tokens
	})
	return float64(hits) / float64(tokens)
}

// placed returns the replica of each request.
func (f Fleet) placed(requests []Request) (places []int) {
	replicas := make([]replica, f.Replicas)
	for i := range replicas {
		replicas[i] = newReplica(&f.Server, func(int, Outcome) {})
	}
	choose := f.balancer(replicas)
	for i, r := range requests {
		for i := range replicas {
			replicas[i].serveBefore(r.Arrival)
		}
		r.Prompt.Key = cmp.Or(r.Prompt.Key, ^uint64(i))
		places = append(places, choose(r))
		replicas[places[i]].take(r, i)
	}
	return places
}

func usualFleet(replicas int, routing Routing) Fleet {
	return Fleet{server(func(s *Server) { s.MaxSequences = 64 }), replicas, routing}
}

func TestEachRoutingChoosesAsItsNameSays(t *testing.T) {
	// The first runs for ten seconds, and each of the rest is done before the next comes.
	requests := []Request{{Prompt: Prompt{Tokens: 500, Key: 1}, Steps: 1000, Replica: 2}}
	for i := 1; i <= 5; i++ {
		requests = append(requests, Request{Arrival: 1e3 * float64(i), Prompt: Prompt{Tokens: 600}, Steps: 1, Replica: 1})
	}
	requests[2].Prompt.Shared = []Block{{Key: 1, Length: 500}}
	requests[3].Prompt.Shared = []Block{{Key: 1, Length: 10}}
	for routing, want := range map[Routing][]int{
		Pinned: {2, 1, 1, 1, 1, 1}, RoundRobin: {0, 1, 2, 0, 1, 2}, LeastRequests: {0, 1, 2, 1, 2, 1}, Prefix: {0, 1, 0, 2, 1, 2},
	} {
		if got := usualFleet(3, routing).placed(requests); !slices.Equal(got, want) {
			t.Errorf("%q chose %v, want %v", routing, got, want)
		}
	}
}

func TestRoutingByPrefixKeepsTheHitsOfOneReplicaAndUsesAll(t *testing.T) {
	for seed := range uint64(5) {
		for _, replicas := range []int{2, 4, 12} {
			requests := conversations(seed, 10*replicas)
			best := float64(2000+500*9/2) / float64(2450+500*9/2)
			together, inTurn := usualFleet(replicas, Prefix).hitRate(requests), usualFleet(replicas, RoundRobin).hitRate(requests)
			if together < best-0.02 || together > best || inTurn > together-0.05 {
				t.Errorf("seed %d, %d replicas: %.3f are hits by prefix and %.3f in turn, of at most %.3f", seed, replicas, together, inTurn, best)
			}
			counts := make([]int, replicas)
			for _, place := range usualFleet(replicas, Prefix).placed(requests) {
				counts[place]++
			}
			if slices.Min(counts) < 40 || slices.Max(counts) > 150 {
				t.Errorf("seed %d: the replicas got %v requests, where 100 is an even share", seed, counts)
			}
		}
	}
}

func TestAConversationStaysWhereItIs(t *testing.T) {
	if places := usualFleet(4, Prefix).placed(conversations(1, 1)); slices.Max(places) != slices.Min(places) {
		t.Errorf("it went to %v", places)
	}
}

func TestTwoCachesHoldWhatOneCannotOnlyIfConversationsStayTogether(t *testing.T) {
	requests := conversations(1, 16)
	hitRate := func(replicas int, routing Routing) float64 {
		f := usualFleet(replicas, routing)
		f.KVTokens = 40_000
		return f.hitRate(requests)
	}
	if one, inTurn, together := hitRate(1, RoundRobin), hitRate(2, RoundRobin), hitRate(2, Prefix); together < one+0.1 || together < inTurn+0.1 {
		t.Errorf("hits: %.2f on one replica; on two, %.2f in turn and %.2f by prefix", one, inTurn, together)
	}
}

func TestQuestionsOnOneDocumentMostlyMeetOnOneReplica(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	requests := make([]Request, 3000)
	for i := range requests {
		document := []Block{{Key: 1 + random.Uint64N(200), Length: 2000}}
		requests[i] = Request{Arrival: 100 * float64(i), Steps: 10, Prompt: Prompt{Tokens: 2050, Shared: document, Cached: 2000}}
	}
	hitRate := func(routing Routing) float64 {
		f := usualFleet(8, routing)
		f.KVTokens = 70_000 // together they hold all the documents, and a third more
		return f.hitRate(requests)
	}
	if together, inTurn := hitRate(Prefix), hitRate(RoundRobin); together < 0.8 || inTurn > 0.2 {
		t.Errorf("hits: %.2f by prefix, and %.2f in turn", together, inTurn)
	}
}
