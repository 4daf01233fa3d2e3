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
	replicas, send := f.start(ended)
	serveBefore := func(at float64) {
		for i := range replicas {
			replicas[i].serveBefore(at)
		}
	}
	for i := range count {
		r := request(i)
		serveBefore(r.Arrival)
		send(r, i)
	}
	serveBefore(math.Inf(1))
}

// ServeClients is Serve for some clients who each wait for a reply, pause, and send the next request. The requests' own arrivals are ignored.
func (f Fleet) ServeClients(clients int, pause float64, count int, request func(i int) Request, ended func(i int, o Outcome)) {
	const stagger = 0.01 // no two come at once, so the first finds the engine idle
	var now float64
	var due []float64 // when each client that is pausing will send, the earliest first
	for i := range clients {
		due = append(due, stagger*float64(i))
	}
	replicas, send := f.start(func(i int, o Outcome) {
		due = append(due, max(now+pause, stagger*float64(clients)))
		ended(i, o)
	})
	for sent := 0; ; {
		earliest := &replicas[0]
		for i := range replicas {
			if replicas[i].next() < earliest.next() {
				earliest = &replicas[i]
			}
		}
		switch now = earliest.next(); {
		case sent < count && len(due) > 0 && due[0] <= now:
			r := request(sent)
			now, r.Arrival, due = due[0], due[0], due[1:]
			send(r, sent)
			sent++
		case math.IsInf(now, 1):
			return
		default:
			earliest.advance()
		}
	}
}

// start returns idle replicas, and the way to send them a request that arrives now.
func (f Fleet) start(ended func(int, Outcome)) ([]replica, func(r Request, i int)) {
	replicas := make([]replica, max(1, f.Replicas))
	for i := range replicas {
		replicas[i] = newReplica(&f.Server, ended)
	}
	choose := f.balancer(replicas)
	return replicas, func(r Request, i int) {
		r.Prompt.Tokens, r.Prompt.Key = max(1, r.Prompt.Tokens), cmp.Or(r.Prompt.Key, ^uint64(i))
		replicas[choose(r)].take(r, i)
	}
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
				if other := (first + i) % len(replicas); replicas[other].unfinished < replicas[last].unfinished {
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
