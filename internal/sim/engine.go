// Package sim is a simulated vLLM for the demo and the tests: continuous batching, chunked prefill,
// a prefix cache and preemption, behind vLLM's wire format and metrics. It runs no model; a token is a word.
package sim

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

const (
	blockTokens  = 16
	stepTokens   = 2048 // the most that one step computes
	cachedBlocks = 1 << 16
)

// Options say how the simulated engine behaves.
type Options struct {
	Model           string
	Engines         int // data-parallel ranks
	MaxSequences    int
	KVTokens        int
	Step            time.Duration // the fixed part of a step
	PrefillPerToken time.Duration
	DecodePerSeq    time.Duration
	Frontend        time.Duration // spent in the API server before the headers
	BodyMetrics     bool          // as --enable-per-request-metrics
	OnStep          func(Step)    // called by each engine after each step
}

// Defaults are the step costs of the lab.
func Defaults() Options {
	return Options{
		Model: "simulated", Engines: 1, MaxSequences: 256, KVTokens: 128 << 10, Frontend: 3 * time.Millisecond,
		Step: 25 * time.Millisecond, PrefillPerToken: 400 * time.Microsecond, DecodePerSeq: 200 * time.Microsecond,
	}
}

// Step is one engine step, in the format of the lab's log. Times are Unix seconds.
type Step struct {
	Engine        int            `json:"engine"`
	PrefillTokens int            `json:"prefill_tokens"`
	Start         float64        `json:"start"`
	End           float64        `json:"end"`
	Admitted      map[string]int `json:"admitted"`
	FirstToken    []string       `json:"first_token"`
}

// sequence is one engine request. Its reader may look at it after receiving its last token.
type sequence struct {
	id                                      string
	index                                   int
	prompt                                  []string
	maxTokens                               int
	out                                     chan<- token // has room for every token
	gone                                    <-chan struct{}
	computed, produced, cached              int
	arrived, queued, scheduled, first, last time.Time
}

type token struct {
	seq *sequence
	n   int // 1 for the first
}

func (s *sequence) length() int { return len(s.prompt) + s.produced }

func (s *sequence) over() bool {
	select {
	case <-s.gone:
		return true
	default:
		return s.produced == s.maxTokens
	}
}

type engine struct {
	opts    Options
	rank    int
	metrics *metrics
	seed    maphash.Seed
	cache   map[uint64]bool

	waiting, running []*sequence

	mu    sync.Mutex
	inbox []*sequence
	wake  chan struct{}
}

func (e *engine) submit(s *sequence) {
	e.mu.Lock()
	e.inbox = append(e.inbox, s)
	e.mu.Unlock()
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func (e *engine) run(ctx context.Context) {
	for ctx.Err() == nil {
		e.collect()
		if len(e.running)+len(e.waiting) > 0 {
			e.step(ctx)
			continue
		}
		select {
		case <-e.wake:
		case <-ctx.Done():
		}
	}
}

// collect takes in new requests, which as in vLLM happens only between steps.
func (e *engine) collect() {
	e.mu.Lock()
	for _, s := range e.inbox {
		s.queued = time.Now()
	}
	e.waiting, e.inbox = append(e.waiting, e.inbox...), nil
	e.mu.Unlock()
	e.waiting, e.running = slices.DeleteFunc(e.waiting, (*sequence).over), slices.DeleteFunc(e.running, (*sequence).over)
	e.report()
}

func (e *engine) report() {
	e.metrics.running.Set(float64(len(e.running)))
	e.metrics.waiting.Set(float64(len(e.waiting)))
	e.metrics.kvUsage.Set(min(1, float64(e.kvUsed())/float64(e.opts.KVTokens)))
}

func (e *engine) kvUsed() (tokens int) {
	for _, s := range e.running {
		tokens += s.length()
	}
	return tokens
}

func (e *engine) step(ctx context.Context) {
	start := time.Now()
	log := Step{Engine: e.rank, Start: unix(start), Admitted: map[string]int{}}
	preempted := e.preempt()
	cost, budget := e.opts.Step, stepTokens
	for i := 0; budget > 0 && (i < len(e.running) || (!preempted && e.admit(start, &log))); i++ {
		s := e.running[i]
		n := min(budget, s.length()-s.computed)
		if s.computed, budget = s.computed+n, budget-n; n == 1 && s.produced > 0 {
			cost += e.opts.DecodePerSeq
		} else {
			cost += time.Duration(n) * e.opts.PrefillPerToken
			log.PrefillTokens += n
		}
	}
	e.report()
	select {
	case <-time.After(time.Until(start.Add(cost))):
	case <-ctx.Done():
		return
	}

	end := time.Now()
	var tokens []token
	for _, s := range e.running {
		if s.computed == s.length() {
			if e.produce(s, end); s.produced == 1 {
				log.FirstToken = append(log.FirstToken, s.id)
			}
			tokens = append(tokens, token{s, s.produced})
		}
	}
	if len(tokens) > 0 {
		e.metrics.iteration.Observe(float64(stepTokens - budget))
	}
	for _, t := range tokens {
		t.seq.out <- t
	}
	if log.End = unix(end); e.opts.OnStep != nil {
		e.opts.OnStep(log)
	}
}

// preempt sends the newest sequences back to the queue while the KV cache is too full.
func (e *engine) preempt() (preempted bool) {
	for len(e.running) > 1 && e.kvUsed() > e.opts.KVTokens {
		s := e.running[len(e.running)-1]
		s.computed, preempted = 0, true
		e.running, e.waiting = e.running[:len(e.running)-1], slices.Insert(e.waiting, 0, s)
		e.metrics.preemptions.Inc()
	}
	return preempted
}

func (e *engine) admit(now time.Time, log *Step) bool {
	if len(e.waiting) == 0 || len(e.running) >= e.opts.MaxSequences {
		return false
	}
	s := e.waiting[0]
	if len(e.running) > 0 && e.kvUsed()+s.length() > e.opts.KVTokens {
		return false
	}
	e.waiting, e.running, s.computed = e.waiting[1:], append(e.running, s), e.useCache(s.prompt)
	if s.scheduled.IsZero() {
		s.scheduled, s.cached, log.Admitted[s.id] = now, s.computed, s.computed
		e.metrics.queries.Add(float64(len(s.prompt)))
		e.metrics.hits.Add(float64(s.cached))
	}
	return true
}

// useCache returns how many of a prompt's tokens were cached, and caches its blocks.
func (e *engine) useCache(prompt []string) (cached int) {
	if len(e.cache) > cachedBlocks {
		clear(e.cache)
	}
	var h maphash.Hash
	h.SetSeed(e.seed)
	for i, word := range prompt[:len(prompt)-1] { // the last token is always computed
		if _, _ = h.WriteString(word + " "); (i+1)%blockTokens == 0 {
			if e.cache[h.Sum64()] && cached == i+1-blockTokens {
				cached = i + 1
			}
			e.cache[h.Sum64()] = true
		}
	}
	return cached
}

func (e *engine) produce(s *sequence, now time.Time) {
	m := e.metrics
	if s.produced++; s.produced == 1 {
		s.first = now
		m.ttft.Observe(now.Sub(s.arrived).Seconds())
		m.promptTokens.Add(float64(len(s.prompt)))
	} else {
		m.itl.Observe(now.Sub(s.last).Seconds())
	}
	m.outputTokens.Inc()
	if s.last = now; s.produced == s.maxTokens {
		m.queue.Observe(s.scheduled.Sub(s.queued).Seconds())
		m.prefill.Observe(s.first.Sub(s.scheduled).Seconds())
		m.e2e.Observe(now.Sub(s.arrived).Seconds())
		m.successes.Inc()
	}
}

func unix(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
