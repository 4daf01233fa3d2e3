package ledger

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
)

// sender sends requests that do not stream, one at a time, so that only the picture and the counters can say what was cached.
type sender struct {
	*Ledger
	budget *budget.Budget
	now    time.Duration
	engine Fetch
}

var promptKey = prompt.NewKey("test")

func newSender(memory, kvTokens int) *sender {
	b := budget.New(memory)
	s := &sender{Ledger: New(b), budget: b, engine: Fetch{HasCache: true, KVTokens: kvTokens, BlockTokens: 16}}
	s.Clock.Check(1, 0, 0)
	s.fetch(0, 0)
	s.engine.Continues = true
	return s
}

func (s *sender) fetch(tokens, hits int) {
	s.now += time.Second
	f := s.engine
	f.Began, f.Queries, f.Hits = s.now, float64(tokens), float64(hits)
	s.Fetched(f)
	s.Advance(s.now, Everything)
}

// ids is a prompt of token ids, which begins as every other does that has the same seed.
func ids(seed uint64, count int) string {
	var text strings.Builder
	for random := rand.New(rand.NewPCG(seed, 0)); count > 0; count-- {
		fmt.Fprintf(&text, ",%d", random.IntN(1e5))
	}
	return `{"prompt":[` + text.String()[1:] + `]}`
}

func (s *sender) request(seed uint64, tokens int) (*Request, Facts) {
	reader := prompt.NewReader(promptKey, s.budget)
	_, _ = reader.Write([]byte(ids(seed, tokens)))
	given, _ := reader.End()
	r := &Request{ID: fmt.Sprint(s.now)}
	r.Give(given)
	return r, Facts{Forwarded: s.now + 1, Headers: Forever, Chunk: Forever, Token: Forever, End: Forever, Prompt: -1, Cached: -1}
}

// send has the engine count some hits for the request. It is turned down if those are negative.
func (s *sender) send(seed uint64, tokens, hits int) *record.Reuse {
	r, f := s.request(seed, tokens)
	s.Tell(r, f)
	s.Advance(s.now+ms(40), Everything)
	f.End, f.Rejected, f.Accepted = s.now+ms(100), hits < 0, hits >= 0
	s.Tell(r, f)
	s.Advance(f.End, Everything)
	s.fetch(tokens, max(0, hits))
	return r.Explanation().Reuse
}

func wantReuse(t *testing.T, what string, got *record.Reuse, want record.Reuse) {
	t.Helper()
	if got == nil {
		t.Fatalf("%s: no reuse", what)
	}
	for fate, tokens := range got.Values() {
		if off := tokens - want.Values()[fate]; max(off, -off) > pieceTokens {
			t.Errorf("%s: %+v, want %+v", what, got, want)
			return
		}
	}
}

// loosely is a count of hits that bounds nothing, as when other requests had many.
const loosely = 2000

func TestAPromptIsNewThenCachedThenEvictedTailFirst(t *testing.T) {
	s := newSender(budget.Default, 5000)
	wantReuse(t, "first", s.send(1, 3000, 0), record.Reuse{New: 3000})
	wantReuse(t, "longer", s.send(1, 4000, 2992), record.Reuse{Cached: 3000, New: 1000})
	s.send(2, 3000, 0)
	wantReuse(t, "after another", s.send(1, 4000, loosely), record.Reuse{Cached: 2000, Evicted: 2000})
}

func TestTheEnginesCountersOutrankThePicture(t *testing.T) {
	s := newSender(budget.Default, 50_000)
	wantReuse(t, "a cache that was warm", s.send(1, 3000, 2500), record.Reuse{Cached: 2500, New: 500})
	wantReuse(t, "a cache that was reset", s.send(1, 3000, 0), record.Reuse{Unexplained: 3000})
}

func TestARequestThatWasTurnedDownLeavesNoTrace(t *testing.T) {
	s := newSender(budget.Default, 5000)
	s.send(1, 3000, 0)
	if reuse := s.send(2, 100_000, -1); reuse != nil || s.budget.Used() != 0 {
		t.Errorf("%+v, with %d bytes", reuse, s.budget.Used())
	}
	wantReuse(t, "the one before", s.send(1, 3000, 2992), record.Reuse{Cached: 3000})
	wantReuse(t, "its retry", s.send(2, 1000, 0), record.Reuse{New: 1000})
}

func TestAfterARestartAllIsNew(t *testing.T) {
	s := newSender(budget.Default, 5000)
	s.send(1, 3000, 0)
	s.Fetched(Fetch{Restarted: true, HasCache: true})
	s.fetch(0, 0)
	wantReuse(t, "again", s.send(1, 3000, 0), record.Reuse{New: 3000})
}

func TestAnEngineWithoutAPrefixCacheGivesNoReuse(t *testing.T) {
	s := newSender(budget.Default, 5000)
	s.engine.HasCache = false
	s.send(1, 3000, 0)
	if reuse := s.send(1, 3000, 0); reuse != nil {
		t.Errorf("%+v", reuse)
	}
}

func TestACacheThatNeverHitsIsNoLongerExpectedTo(t *testing.T) {
	s := newSender(budget.Default, 50_000)
	for range 10 {
		s.send(1, 3000, 0)
	}
	if s.prices.cacheWorks {
		t.Error("hits are still expected")
	}
	for range 10 {
		s.send(1, 3000, 2992)
	}
	if !s.prices.cacheWorks {
		t.Error("hits are still not expected, though they have come back")
	}
}

func TestThePictureKeepsToItsShareOfTheBudgetAndYieldsIt(t *testing.T) {
	s := newSender(budget.Least, 0)
	for seed := range uint64(100) {
		s.send(seed, 40_000, 0)
	}
	if used := s.budget.Used(); used == 0 || s.picture.memory.Bytes() > s.budget.PromptBytes() {
		t.Errorf("it has taken %d bytes, and holds %d", used, s.picture.memory.Bytes())
	}
	s.budget.Add(budget.Least)
	if s.fetch(0, 0); s.picture.memory.Bytes() != 0 {
		t.Errorf("with a full budget it holds %d bytes", s.picture.memory.Bytes())
	}
}

func TestAStreamThatLeavesTheQueueEvictsNothing(t *testing.T) {
	s := newSender(budget.Default, 5000)
	s.send(1, 3000, 0)
	r, f := s.request(2, 4500)
	f.Stream, f.Accepted, f.Headers = true, true, f.Forwarded
	s.Tell(r, f)
	s.fetch(0, 0)
	f.End, f.Left = s.now, true
	s.Tell(r, f)
	s.fetch(0, 0)
	first, _ := s.request(1, 3000)
	if found := s.picture.peek(first.pictured.prompt); found.cached != found.seen || found.seen.Empty() {
		t.Errorf("the one before: %+v", found)
	}
	wantReuse(t, "its retry", s.send(2, 4500, 0), record.Reuse{New: 4500})
}

func TestManyTinyPromptsLeaveRoomForTheNextInASmallBudget(t *testing.T) {
	s := newSender(budget.Least, 2_000_000)
	for seed := range uint64(10_000) {
		s.send(seed+2, 40, 0)
	}
	s.send(1, 3000, 0)
	if reuse := s.send(1, 3000, 2992); reuse.Repeats == nil || s.picture.bytes() > s.budget.PromptBytes() {
		t.Errorf("%+v, in %d bytes", reuse, s.picture.bytes())
	}
}
