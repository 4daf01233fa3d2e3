package timing

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"ttftproxy/internal/record"
)

// count makes the engine count a first token.
func (b *harness) count(ttft float64) { b.engine.TTFT.add(fromMillis(ttft)) }

// serve runs a stream that vLLM times at 40 ms and the edge at 45.
func (b *harness) serve(start float64) {
	b.count(40)
	b.open(start, start+4).send(start+45, text("a")).end(start + 50)
}

func (b *harness) expectGap(count int, meanMs float64, dropped map[string]int) {
	b.t.Helper()
	s := b.Stats()
	if s.GapTTFT.Count != count || math.Abs(s.GapTTFT.Sum*1e3-meanMs*float64(count)) > 1e-6 {
		b.t.Errorf("the gap is %+v, want %d of %v ms", s.GapTTFT, count, meanMs)
	}
	for reason, n := range s.Dropped {
		if n != dropped[reason] {
			b.t.Errorf("dropped %v, want %v", s.Dropped, dropped)
		}
	}
}

func TestAnIntervalIsDroppedForItsReasonAndTheNextCounts(t *testing.T) {
	for reason, disturb := range map[string]func(b *harness){
		dropBypass: func(b *harness) { b.count(3000) },
		dropNonStreaming: func(b *harness) {
			b.count(3000)
			b.Start(at(100), "chat", true, record.Sender{}).Finish(Ending{At: at(200), Outcome: record.OK})
		},
		dropClientLeft:  func(b *harness) { b.open(100, 104).Finish(Ending{At: at(200), Outcome: record.ClientGone}) },
		dropRestart:     func(b *harness) { b.engine.Started++ },
		dropMismatch:    func(b *harness) { b.engine.TTFT = Total{} },
		dropFetchFailed: func(b *harness) { b.BeginFetch(at(500)); b.EndFetch(at(501), nil) },
	} {
		t.Run(reason, func(t *testing.T) {
			b := newHarness(t, Options{})
			b.serve(0)
			disturb(b)
			b.fetch(1000)
			b.serve(2000)
			b.fetch(3000)
			b.expectGap(1, 5, map[string]int{reason: 1})
		})
	}
}

func TestARequestCaughtAtAFetchMergesTwoIntervals(t *testing.T) {
	b := newHarness(t, Options{})
	b.serve(0)
	caught := b.open(960, 964)
	b.count(40)
	b.fetch(1000)
	b.expectGap(0, 0, nil)
	caught.send(1005, text("a")).end(1010)
	b.fetch(2000)
	b.expectGap(2, 5, nil)
}

// Strays and requests caught at a fetch can cancel in the counts. They must not reach the sum.
func TestStraysNeverDistortTheGap(t *testing.T) {
	type action struct {
		ms float64
		do func()
	}
	joined := 0
	for seed := range uint64(200) {
		random, b := rand.New(rand.NewPCG(seed, 0)), newHarness(t, Options{})
		var actions []action
		for range 100 {
			start := math.Round(random.Float64() * 5000)
			var r request
			actions = append(actions, action{start, func() { r = b.open(start, start+4) }}, action{start + 40, func() { b.count(40) }},
				action{start + 45, func() { r.send(start+45, text("a")).end(start + 45) }})
		}
		for range 10 {
			actions = append(actions, action{random.Float64() * 5000, func() { b.count(3000) }})
		}
		for ms := 0.5; ms < 5500; ms += 200 {
			actions = append(actions, action{ms, func() { b.fetch(ms) }})
		}
		slices.SortStableFunc(actions, func(a, b action) int { return int(math.Round(1e3 * (a.ms - b.ms))) })
		for _, a := range actions {
			a.do()
		}
		gap := b.Stats().GapTTFT
		if joined += gap.Count; math.Abs(gap.Sum*1e3-5*float64(gap.Count)) > 1e-6 || b.joins.ttft.gap.debt > 0 {
			t.Fatalf("seed %d: %+v", seed, b.joins.ttft.gap)
		}
	}
	if joined < 200*100/2 {
		t.Errorf("only %d were joined", joined)
	}
}

func TestEachChoiceHasItsOwnFirstChunk(t *testing.T) {
	b := newHarness(t, Options{})
	b.count(40)
	b.count(140) // queued for longer, though its role chunk came with the first
	b.open(0, 4).send(45, role, `{"choices":[{"index":1,"delta":{"role":"assistant"}}]}`).
		send(70, choiceText(0, "a")).send(170, choiceText(1, "a")).end(200)
	b.fetch(1000)
	b.expectGap(2, 5, nil)
}

func TestASumNeverFalls(t *testing.T) {
	var g gapTotal
	var sums []float64
	for _, seconds := range []float64{2, -3, 1, 4} {
		g.add(seconds, 1)
		sums = append(sums, g.Sum)
	}
	if !slices.Equal(sums, []float64{2, 2, 2, 4}) || g.Count != 4 {
		t.Errorf("sums %v, count %d", sums, g.Count)
	}
}

func TestTheIterationGapWaitsForAnInterTokenLatency(t *testing.T) {
	b := newHarness(t, Options{})
	b.serve(0)
	b.count(3000)
	b.fetch(1000)
	b.engine.ITL = Total{Sum: 0.33, Count: 10}
	b.fetch(2000)
	if gap := b.Stats().GapIteration; gap.Count != 1 || math.Abs(gap.Sum-0.012) > 1e-9 {
		t.Errorf("%+v, want 45 ms less 33", gap)
	}
}
