// Package demo is a simulated vLLM: the model's scheduler in real time, behind vLLM's routes. No model runs in it.
package demo

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"ttftproxy/internal/model"
)

const (
	blockTokens = 16
	stepTokens  = 2048 // the most that one step computes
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
	// Only the lab has these.
	Prefill map[string]int `json:"prefill"`
	Decode  []string       `json:"decode"`
}

// sequence is one engine request. Its reader may look at it after receiving its last token.
type sequence struct {
	id                                      string
	index                                   int
	prompt                                  []string
	maxTokens                               int
	out                                     chan<- token // has room for every token
	gone                                    <-chan struct{}
	inEngine                                model.Sequence
	arrived, queued, scheduled, first, last time.Time
}

type token struct {
	seq *sequence
	n   int // 1 for the first
}

type engine struct {
	opts    Options
	rank    int
	metrics *metrics
	seed    maphash.Seed

	scheduler model.Scheduler
	costs     model.Costs
	open      map[int]*sequence // by the scheduler's name for them
	count     int

	mu    sync.Mutex
	inbox []*sequence
	wake  chan struct{}
}

func newEngine(o Options, rank int, m *metrics) *engine {
	return &engine{
		opts: o, rank: rank, metrics: m, seed: maphash.MakeSeed(), open: map[int]*sequence{}, wake: make(chan struct{}, 1),
		scheduler: model.Scheduler{Settings: model.Settings{TokenBudget: stepTokens, MaxSequences: o.MaxSequences, KVTokens: o.KVTokens}},
		costs:     model.Rates{Step: ms(o.Step), Sequence: ms(o.DecodePerSeq), PromptToken: ms(o.PrefillPerToken)}.Costs(),
	}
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
		if !e.step(ctx) {
			select {
			case <-e.wake:
			case <-ctx.Done():
			}
		}
	}
}

// collect takes in new requests and drops those whose clients have left, which as in vLLM happens only between steps.
func (e *engine) collect() {
	e.mu.Lock()
	arrived := e.inbox
	e.inbox = nil
	e.mu.Unlock()
	for _, s := range arrived {
		e.count++
		s.queued, s.inEngine = time.Now(), model.Sequence{Prompt: e.blocksOf(s.prompt), Steps: s.maxTokens, Owner: e.count}
		e.open[e.count] = s
		e.scheduler.Add(&s.inEngine)
	}
	for name, s := range e.open {
		select {
		case <-s.gone:
			s.inEngine.Abort()
			delete(e.open, name)
		default:
		}
	}
}

func (e *engine) report() {
	waiting, running, tokens := e.scheduler.Load()
	e.metrics.running.Set(float64(running))
	e.metrics.waiting.Set(float64(waiting))
	e.metrics.kvUsage.Set(min(1, float64(tokens)/float64(e.opts.KVTokens)))
}

// step runs one, if there is any work.
func (e *engine) step(ctx context.Context) bool {
	e.collect()
	start, step := time.Now(), e.scheduler.Next()
	e.report()
	if step == nil {
		return false
	}
	log := Step{Engine: e.rank, Start: unix(start), PrefillTokens: int(step.Work.Prompt), Admitted: e.noteAdmitted(step, start)}
	e.metrics.preemptions.Add(float64(step.Preempted))
	select {
	case <-time.After(time.Until(start.Add(time.Duration(e.costs.Step(step.Work) * float64(time.Millisecond))))):
	case <-ctx.Done():
		return false
	}

	end := time.Now()
	e.scheduler.Finish()
	var tokens []token
	for _, q := range step.Outputs {
		if s := e.open[q.Owner]; s != nil {
			e.produce(s, end)
			if q.Produced == 1 {
				log.FirstToken = append(log.FirstToken, s.id)
			}
			tokens = append(tokens, token{s, q.Produced})
		}
	}
	if len(tokens) > 0 {
		e.metrics.iteration.Observe(step.Work.Prompt + step.Work.Sequences)
	}
	for _, t := range tokens {
		t.seq.out <- t
	}
	log.End = unix(end)
	if e.opts.OnStep != nil {
		e.opts.OnStep(log)
	}
	return true
}

// noteAdmitted returns the cached tokens of each request that a step is the first for.
func (e *engine) noteAdmitted(step *model.Step, now time.Time) map[string]int {
	admitted := map[string]int{}
	for _, q := range step.Admitted {
		if s := e.open[q.Owner]; s != nil && s.scheduled.IsZero() {
			s.scheduled, admitted[s.id] = now, q.Hits
			e.metrics.queries.Add(float64(q.Prompt.Tokens))
			e.metrics.hits.Add(float64(q.Hits))
		}
	}
	return admitted
}

// blocksOf cuts a prompt into the cache's blocks, each with a hash of all its words so far. What is left over is its own.
func (e *engine) blocksOf(words []string) model.Prompt {
	p := model.Prompt{Tokens: len(words), Key: uint64(e.count)}
	var h maphash.Hash
	h.SetSeed(e.seed)
	for i, word := range words[:len(words)-1] { // the last token is always computed
		if _, _ = h.WriteString(word + " "); (i+1)%blockTokens == 0 {
			p.Shared, p.Cached = append(p.Shared, model.Block{Key: h.Sum64(), Length: blockTokens}), i+1
		}
	}
	return p
}

func (e *engine) produce(s *sequence, now time.Time) {
	m := e.metrics
	if s.inEngine.Produced == 1 {
		s.first = now
		m.ttft.Observe(now.Sub(s.arrived).Seconds())
		m.promptTokens.Add(float64(len(s.prompt)))
	} else {
		m.itl.Observe(now.Sub(s.last).Seconds())
	}
	m.outputTokens.Inc()
	s.last = now
	if s.inEngine.Produced == s.maxTokens {
		delete(e.open, s.inEngine.Owner)
		m.queue.Observe(s.scheduled.Sub(s.queued).Seconds())
		m.prefill.Observe(s.first.Sub(s.scheduled).Seconds())
		m.e2e.Observe(now.Sub(s.arrived).Seconds())
		m.successes.Inc()
	}
}

func ms(d time.Duration) float64 { return d.Seconds() * 1e3 }

func unix(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
