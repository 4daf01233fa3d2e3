package ledger

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func ms(v float64) time.Duration { return time.Duration(v * float64(time.Millisecond)) }

const (
	plain    = 25  // milliseconds
	perToken = 0.2 // milliseconds
)

// script is an engine whose steps a test spells out, with one stream that ticks throughout.
type script struct {
	*Ledger
	now     time.Duration
	ticking []*actor
	count   int
	pages   []*Page
	done    int
}

type actor struct {
	Request
	facts Facts
	last  time.Duration
}

// newScript has shown the ledger what prompts cost.
func newScript() *script {
	s := &script{Ledger: New(nil)}
	s.Clock.Check(1, 0, 0)
	s.step(0, s.arrive(10, true))
	s.plainSteps(20)
	for _, tokens := range []int{50, 100, 200, 400, 800, 1600, 60, 120, 1500} {
		s.serve(tokens)
	}
	return s
}

// arrive brings a request in the middle of a plain step, which then ends.
func (s *script) arrive(tokens int, stream bool) *actor {
	a := s.add(tokens, stream)
	s.step(0)
	return a
}

func (s *script) add(tokens int, stream bool) *actor {
	s.count++
	a := &actor{last: Never, facts: Facts{
		Forwarded: s.now + ms(8), Headers: Forever, Chunk: Forever, Token: Forever, End: Forever,
		Stream: stream, Prompt: tokens, Cached: -1,
	}}
	if a.ID = fmt.Sprint("r", s.count); stream {
		a.facts.Headers = s.now + ms(10)
	}
	a.Give(ofTokens(tokens))
	s.Tell(&a.Request, a.facts)
	return a
}

// step computes that many prompt tokens, and makes the first tokens of some streams.
func (s *script) step(tokens float64, firsts ...*actor) {
	s.now += ms(plain + perToken*tokens)
	for _, a := range firsts {
		a.facts.Chunk, a.facts.Token = s.now, s.now
		s.Tell(&a.Request, a.facts)
	}
	s.ticking = append(s.ticking, firsts...)
	for _, a := range s.ticking {
		kind := Steady
		if a.last == Never {
			kind = Loose
		}
		s.Clock.Tick(Tick{Stream: &a.Ticks, At: s.now, Previous: a.last, Kind: kind})
		a.last = s.now
	}
	s.advance(Due)
}

func (s *script) advance(urge Urge) {
	news := s.Advance(s.now, urge)
	s.pages, s.done = append(s.pages, news.Pages...), s.done+len(news.Done)
}

func (s *script) plainSteps(n int) {
	for range n {
		s.step(0)
	}
}

func (s *script) end(actors ...*actor) {
	for _, a := range actors {
		a.facts.End = s.now
		s.Tell(&a.Request, a.facts)
	}
	s.ticking = slices.DeleteFunc(s.ticking, func(a *actor) bool { return a.facts.End != Forever })
}

// serve runs one stream from start to end.
func (s *script) serve(tokens int) {
	a := s.arrive(tokens, true)
	s.step(float64(tokens), a)
	s.plainSteps(5)
	s.end(a)
}

// finish ends some requests a few steps later, and has everything written.
func (s *script) finish(actors ...*actor) {
	s.plainSteps(5)
	s.end(actors...)
	s.advance(Closing)
}

func near(t *testing.T, what string, got time.Duration, wantMs float64) {
	t.Helper()
	if (got - ms(wantMs)).Abs() > max(ms(2), ms(wantMs)/20) {
		t.Errorf("%s is %v, want %v ms", what, got, wantMs)
	}
}

func waitedFor(a *actor) (ids []string) {
	for _, w := range a.Explanation().WaitedFor {
		ids = append(ids, w.ID)
	}
	return ids
}

func TestAShortPromptDoesNotOwnTheStepThatItShared(t *testing.T) {
	s := newScript()
	long, short := s.add(1500, true), s.arrive(100, true)
	s.step(1600, long, short)
	s.finish(long, short)
	c := short.Explanation().Causes
	near(t, "its own prompt", c.OwnPrompt, 20)
	near(t, "the other", c.OtherPrompts, 300)
	near(t, "the plain steps", c.PlainSteps, 12+plain)
	near(t, "what the long one cost others", long.Explanation().Delayed, 300)
}

// crowd runs one long prompt and some short ones in a single step.
func (s *script) crowd(short int) (long *actor, others []*actor) {
	long = s.add(1500, true)
	for range short {
		others = append(others, s.add(50, true))
	}
	all := append(slices.Clone(others), long)
	s.step(0)
	s.step(float64(1500+50*short), all...)
	s.finish(all...)
	return long, others
}

func TestEveryPromptOfACrowdedStepCountsAndTheLongestIsNamed(t *testing.T) {
	long, others := newScript().crowd(40)
	for _, a := range others {
		e := a.Explanation()
		near(t, "the other prompts", e.Causes.OtherPrompts, 300+39*10)
		near(t, "what a short one cost others", e.Delayed, 40*10)
		if ids := waitedFor(a); len(ids) != listedWaits || ids[0] != long.ID {
			t.Errorf("it waited for %v, want %d with %s first", ids, listedWaits, long.ID)
		}
	}
	near(t, "what the long one cost others", long.Explanation().Delayed, 40*300)
}

// BenchmarkCrowd should take ten times as long for ten times the requests.
func BenchmarkCrowd(b *testing.B) {
	for _, requests := range []int{500, 5000} {
		b.Run(fmt.Sprint(requests), func(b *testing.B) {
			for b.Loop() {
				newScript().crowd(requests)
			}
		})
	}
}

func TestLongPromptsAreServedInOrderOverSeveralSteps(t *testing.T) {
	s := newScript()
	first := s.arrive(3000, true)
	second := s.add(2500, true)
	s.step(2048)
	short := s.add(100, true)
	s.step(2048, first)
	s.step(1504, second, short)
	s.finish(first, second, short)
	near(t, "the first's own", first.Explanation().Causes.OwnPrompt, 600)
	near(t, "the second's own", second.Explanation().Causes.OwnPrompt, 500)
	near(t, "the short one's wait", short.Explanation().Causes.OtherPrompts, 678)
	if got := waitedFor(short); !slices.Equal(got, []string{second.ID, first.ID}) || short.Explanation().Causes.NoRoom > 0 {
		t.Errorf("it waited for %v: %+v", got, short.Explanation().Causes)
	}
}

func TestAPromptThatDoesNotStreamIsBlamedToo(t *testing.T) {
	s := newScript()
	batch := s.arrive(1500, false)
	victim := s.add(100, true)
	s.step(1500)
	s.step(100, victim)
	s.finish(batch, victim)
	near(t, "the wait", victim.Explanation().Causes.OtherPrompts, 288)
	if got := waitedFor(victim); !slices.Equal(got, []string{batch.ID}) {
		t.Errorf("it waited for %v", got)
	}
}

func TestStepsThatPassARequestOverAreALackOfRoom(t *testing.T) {
	s := newScript()
	a := s.arrive(100, true)
	s.plainSteps(20)
	s.step(100, a)
	s.finish(a)
	near(t, "no room", a.Explanation().Causes.NoRoom, 20*plain)
	near(t, "its own prompt", a.Explanation().Causes.OwnPrompt, 20)
}

func TestTimeThatNoWorkAccountsForStaysUnexplained(t *testing.T) {
	s := newScript()
	a := s.arrive(100, true)
	s.now += ms(300)
	s.step(100, a)
	s.finish(a)
	near(t, "its own prompt", a.Explanation().Causes.OwnPrompt, 20)
	var unexplained time.Duration
	for _, p := range s.pages {
		for _, entry := range p.Steps {
			unexplained += entry.Unexplained
		}
	}
	near(t, "the unexplained time", unexplained, 300)
}

func TestPagesHoldEveryStepOnce(t *testing.T) {
	s := newScript()
	s.plainSteps(3 * pageSteps)
	s.finish()
	end := s.pages[0].Start
	for _, p := range s.pages {
		if p.Start != end || len(p.Steps) > pageSteps {
			t.Fatalf("a page of %d steps starts at %v, after one that ended at %v", len(p.Steps), p.Start, end)
		}
		for _, entry := range p.Steps {
			end += entry.Length
		}
	}
	if end != s.now {
		t.Errorf("the pages end at %v of %v", end, s.now)
	}
}

func TestMemoryIsBoundedWhateverTheTraffic(t *testing.T) {
	for name, traffic := range map[string]func(s *script, i int){
		"ordinary":            func(s *script, i int) { s.serve(50 + i%900) },
		"nothing streams":     func(s *script, _ int) { s.ticking = nil; s.end(s.arrive(100, false)) },
		"nothing is served":   func(s *script, _ int) { s.ticking = nil; s.end(s.arrive(100, true)) },
		"every client leaves": func(s *script, _ int) { s.end(s.arrive(100, true)) },
	} {
		s := newScript()
		for i := range 4000 {
			traffic(s, i)
		}
		// At 40 requests a second, 400 have ended within the longest hold.
		b := s.books[0]
		for what, n := range map[string]int{
			"open": len(s.open), "ended": len(s.ended), "stalled": len(s.stalled), "unreleased": s.count - s.done,
			"running": len(b.running), "marks": len(b.marks), "history": len(b.history) / 3, "samples": len(s.prices.timed), "uncounted": len(s.counters.awaiting),
		} {
			if n > 850 {
				t.Errorf("%s: %d %s", name, n, what)
			}
		}
	}
}

func TestUnderAThresholdAStepIsSharedByAsManyPromptsAsFit(t *testing.T) {
	s := newScript()
	long := s.arrive(2000, true)
	short := s.add(100, true)
	s.step(500)
	s.step(600, short) // which shows that prompts take turns of 500 tokens
	s.step(500)
	s.step(500, long)
	var queue []*actor
	for range 100 {
		queue = append(queue, s.add(2000, true))
	}
	s.step(0)
	for four := range slices.Chunk(queue, 4) {
		s.step(2000)
		s.step(2000)
		s.step(2000)
		s.step(2000, four...)
	}
	s.finish(append(queue, long, short)...)
	near(t, "the short one's wait", short.Explanation().Causes.OtherPrompts, 190)
	for _, a := range queue {
		near(t, "the own prompt of "+a.ID, a.Explanation().Causes.OwnPrompt, 400)
	}
}
