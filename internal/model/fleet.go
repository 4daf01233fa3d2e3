package model

import (
	"cmp"
	"math"
	"slices"
)

// Routing is how a balancer chooses a request's replica.
type Routing string

// The routings.
const (
	Pinned        Routing = "" // each request names its own
	RoundRobin    Routing = "round-robin"
	LeastRequests Routing = "least-requests"
	Prefix        Routing = "prefix"
)

// Fleet is replicas of one Server behind a balancer.
type Fleet struct {
	Server
	Replicas int
	Routing  Routing
}

// Serve takes that many requests, which are in order of arrival, and reports each as it ends. It asks for a request
// only when that is next, and holds it only until it is done.
func (f Fleet) Serve(count int, request func(i int) Request, ended func(i int, o Outcome)) {
	replicas := make([]replica, max(1, f.Replicas))
	for i := range replicas {
		replicas[i] = newReplica(&f.Server, ended)
	}
	serveBefore := func(at float64) {
		for i := range replicas {
			replicas[i].serveBefore(at)
		}
	}
	choose := f.balancer(replicas)
	for i := range count {
		r := request(i)
		r.Prompt.Tokens, r.Prompt.Key = max(1, r.Prompt.Tokens), cmp.Or(r.Prompt.Key, ^uint64(i))
		serveBefore(r.Arrival)
		replicas[choose(r)].take(r, i)
	}
	serveBefore(math.Inf(1))
}

func (f Fleet) balancer(replicas []replica) func(Request) int {
	last := -1
	switch f.Routing {
	case RoundRobin:
		return func(Request) int {
			last = (last + 1) % len(replicas)
			return last
		}
	case LeastRequests: // those that have equally few take turns
		return func(Request) int {
			first := (last + 1) % len(replicas)
			last = first
			for i := range replicas {
				if other := (first + i) % len(replicas); replicas[other].open() < replicas[last].open() {
					last = other
				}
			}
			return last
		}
	case Prefix:
		return slices.Repeat(prefixRouter{{cache: Cache{Tokens: f.KVTokens * max(1, f.Engines)}}}, len(replicas)).choose
	default:
		return func(r Request) int { return r.Replica }
	}
}

const (
	// Hits that differ by fewer tokens are as good as each other: a template's few are no reason to prefer a replica.
	tieTokens = 64
	// A replica's load is counted over about that many of its latest requests. It is too high at mostLoad times the lowest, and two more.
	loadMemory, mostLoad = 5, 1.5
)

// prefixRouter sends a request where the most of its prompt was sent before, and among equals to the least loaded. So that one
// system prompt does not draw everything to one replica, only a conversation's next turn goes to one whose load is too high.
type prefixRouter []picture

// picture is what a router knows of a replica from the requests that it sent there.
type picture struct {
	cache Cache
	load  float64
	hits  int // of the request that is being routed
}

func (p prefixRouter) choose(r Request) int {
	count := float64(len(p))
	var mostHits int
	for i := range p {
		seen := &p[i]
		seen.hits, seen.load = seen.cache.Hits(r.Prompt.Shared), seen.load*(1-1/(loadMemory*count))
		mostHits = max(mostHits, seen.hits)
	}
	best, idlest := p.leastLoaded(mostHits-tieTokens), p.leastLoaded(0)
	if !r.Continues && p[best].load > mostLoad*p[idlest].load+2 {
		best = idlest
	}
	chosen := &p[best]
	path, _ := r.Prompt.pathOf(r.Prompt.Tokens + r.Steps)
	chosen.cache.Hold(path)
	chosen.cache.Release(path)
	chosen.cache.Forget(cacheBytes)
	chosen.load++
	return best
}

// leastLoaded is among the replicas with at least some hits.
func (p prefixRouter) leastLoaded(hits int) int {
	best := -1
	for i := range p {
		if p[i].hits >= hits && (best < 0 || p[i].load < p[best].load) {
			best = i
		}
	}
	return best
}
