package timing

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// ticker is an engine with one stream that ticks every 30 ms from 30 on.
type ticker struct {
	*harness
	running request
	now     float64
}

func newTicker(t *testing.T) *ticker {
	b := newHarness(t, Options{SpanWait: time.Minute})
	e := &ticker{harness: b, running: b.open(0, 1)}
	e.run(3)
	return e
}

// step ends a step of the given length, in which the others tick just after the running stream.
func (e *ticker) step(length float64, others ...request) {
	e.now += length
	e.engine.Steps++
	for i, r := range append([]request{e.running}, others...) {
		r.send(e.now+0.1*float64(i), text("a"))
	}
}

func (e *ticker) run(steps int, others ...request) {
	for range steps {
		e.step(30, others...)
	}
}

// arrive runs a request whose headers come that long before a boundary, and whose 40 ms step is
// the depth-th after that boundary.
func (e *ticker) arrive(before float64, depth int, events ...string) *Record {
	r := e.open(e.now+30-before-5, e.now+30-before)
	e.run(depth)
	e.step(40, r)
	e.run(2, r)
	return r.send(e.now+0.2, events...).end(e.now + 1)
}

func TestTheClockFindsTheWaitAndTheFirstStep(t *testing.T) {
	r := newTicker(t).arrive(13, 1)
	expect(t, "step_wait", r.Phases.StepWait, 13)
	expect(t, "engine", r.Phases.Engine, 40.1)
	expect(t, "first step", r.FirstStep, 40)
	expect(t, "gap", r.Gap, 18.1)
	if !slices.Equal(r.Inferred, []string{"step_wait", "first_step", "tpot"}) || r.StepClock != "" {
		t.Errorf("inferred %q, reason %q", r.Inferred, r.StepClock)
	}
}

func TestHeadersNearABoundary(t *testing.T) {
	for name, c := range map[string]struct {
		history []int
		depth   int
		wait    float64
	}{
		"caught it":                  {nil, 1, 2},
		"nothing to go by":           {nil, 2, absent},
		"missed it":                  {[]int{1, 1, 1}, 2, 32},
		"caught it, async":           {[]int{2, 2, 2}, 2, 2},
		"missed it, async":           {[]int{2, 2, 2}, 3, 32},
		"requests queue for a while": {[]int{1, 4, 2, 7}, 2, absent},
	} {
		t.Run(name, func(t *testing.T) {
			e := newTicker(t)
			for _, depth := range c.history {
				e.arrive(15, depth)
			}
			r := e.arrive(2, c.depth)
			expect(t, "step_wait", r.Phases.StepWait, c.wait)
			if (r.StepClock == reasonAmbiguous) != (r.Phases.StepWait == nil) {
				t.Errorf("reason %q", r.StepClock)
			}
		})
	}
}

func TestVLLMsTimingsSettleTheBoundaryAndCapTheWait(t *testing.T) {
	r := newTicker(t).arrive(2, 2, `{"metrics":{"queue_time_ms":0.5,"time_to_first_token_ms":41}}`)
	expect(t, "step_wait", r.Phases.StepWait, 30.6)
	expect(t, "prefill", r.Phases.Prefill, 41)
	expect(t, "other", r.Phases.Other, 0)
	expect(t, "engine", r.Phases.Engine, absent)
}

func TestStepsThatTheAPIServerBlursGiveNoFigures(t *testing.T) {
	e := newTicker(t)
	var others []request
	for range 20 {
		others = append(others, e.open(e.now, e.now+1))
	}
	for range 50 {
		e.step(3.3, others...) // writing them takes 2 ms
	}
	for range 20 {
		e.step(8, others...) // it has fallen behind, and merges steps
	}
	if r := e.arrive(13, 1); r.Phases.StepWait != nil || r.FirstStep != nil || r.StepClock != reasonBlurred {
		t.Errorf("inferred %q because %q", r.Inferred, r.StepClock)
	}
}

func TestAnIdleEngineHasNoWaitAndNoFirstStep(t *testing.T) {
	b := newHarness(t, Options{})
	r := b.open(0, 5).send(900, text("a")).send(930, text("b")).end(931)
	expect(t, "step_wait", r.Phases.StepWait, 0)
	expect(t, "first step", r.FirstStep, absent)

	b.engine.TTFT.Count = 2 // one went around the proxy, so the engine may be busy unseen
	b.fetch(2000)
	r = b.open(3000, 3005).send(3050, text("a")).end(3051)
	expect(t, "step_wait", r.Phases.StepWait, absent)
}

func TestAnEngineWithOnlyNonStreamingWorkIsNotIdle(t *testing.T) {
	b := newHarness(t, Options{})
	b.Start(at(0), "chat", true)
	if r := b.open(100, 105).send(150, text("a")).end(151); r.Phases.StepWait != nil || r.StepClock != reasonNoTicks {
		t.Errorf("%+v", r)
	}
}

func TestTheClockIsDistrustedWhileItsCountDiffers(t *testing.T) {
	e := newTicker(t)
	during := e.open(e.now+10, e.now+15)
	e.run(1)
	e.run(20, during)
	e.engine.Steps += 10
	e.fetch(e.now + 1)
	steps := len(e.steps)
	for _, r := range []*Record{during.end(e.now + 2), e.arrive(13, 1)} {
		if r.Phases.StepWait != nil || r.FirstStep != nil || r.StepClock != reasonMismatch || len(e.steps) != steps {
			t.Errorf("%+v", r)
		}
	}
	e.run(20)
	e.fetch(e.now + 1)
	expect(t, "step_wait once they agree", e.arrive(13, 1).Phases.StepWait, 13)
}

func TestAFailedFetchDoesNotLiftAMismatch(t *testing.T) {
	e := newTicker(t)
	e.engine.Steps += 300
	e.fetch(e.now)
	e.BeginFetch(at(e.now + 2))
	e.EndFetch(at(e.now+3), nil)
	if e.fetch(e.now + 4); e.Stats().StepClockDoubt != reasonMismatch {
		t.Errorf("the doubt is %q", e.Stats().StepClockDoubt)
	}
}

func TestAStalledProxyBlamesItself(t *testing.T) {
	e := newTicker(t)
	arriving := e.open(95, 100) // its tokens come at 150, 180, 210 and 240, and are read at 250
	late := Delivery{Read: at(240), Sent: at(250), Prompt: true}
	r := arriving.deliver(late, text("a"), text("b"), text("c"), text("d")).end(251)
	expect(t, "engine", r.Phases.Engine, 50)
	expect(t, "deliver", r.Phases.Deliver, 100)
	running := e.running.deliver(late, slices.Repeat([]string{text("a")}, 5)...).end(251)
	if !slices.Equal(r.Inferred, []string{"deliver"}) || running.Stall.Cause != "proxy" || running.ProxyDelay.Max != 130 {
		t.Errorf("inferred %q, stall %+v, delay %+v", r.Inferred, running.Stall, running.ProxyDelay)
	}
}

func TestDeltasThatVLLMWroteTogetherAreNotChargedToTheProxy(t *testing.T) {
	late := func(ms float64) Delivery { return Delivery{Read: at(ms), Sent: at(ms + 2.1), Prompt: true} }
	for name, deliver := range map[string]func() *Record{
		"no step was ever seen": func() *Record {
			return newHarness(t, Options{}).open(0, 5).deliver(late(900), text("a"), text("b")).end(903)
		},
		"none lately": func() *Record { return newTicker(t).open(95, 100).deliver(late(995), text("a"), text("b")).end(998) },
		"the step before was read in time": func() *Record {
			return newTicker(t).open(55, 59).deliver(late(120), text("a"), text("b")).end(123)
		},
	} {
		r := deliver()
		expect(t, name+": deliver", r.Phases.Deliver, 2.1)
		expect(t, name+": the proxy's delay", &r.ProxyDelay.Max, 2.1)
	}
}

func TestAStallHasNoCauseWhileTheNumberOfEnginesIsUnknown(t *testing.T) {
	e := newTicker(t)
	e.BeginFetch(at(e.now))
	e.EndFetch(at(e.now), nil)
	r := e.open(e.now, e.now+5)
	e.run(3, r)
	e.run(9)
	e.run(1, r)
	if got := r.end(e.now + 1).Stall; got.Cause != "" {
		t.Errorf("%+v", got)
	}
}

func TestTheClockNeedsOneEngineAndItsMetrics(t *testing.T) {
	for reason, snapshot := range map[string]*Snapshot{reasonEngines: {Engines: 2}, reasonUnchecked: nil} {
		e := newTicker(t)
		e.BeginFetch(at(e.now))
		e.EndFetch(at(e.now), snapshot)
		if r := e.arrive(13, 1); r.Phases.StepWait != nil || r.FirstStep != nil || r.StepClock != reason {
			t.Errorf("inferred %q because %q, want nothing because %q", r.Inferred, r.StepClock, reason)
		}
	}
}

func TestAStallIsBlamedOnTheEngineOnlyIfOthersStalledToo(t *testing.T) {
	for cause, stall := range map[string]func(e *ticker, r request){
		"engine":  func(e *ticker, r request) { e.step(300, r) },
		"request": func(e *ticker, r request) { e.run(9); e.run(1, r) },
	} {
		e := newTicker(t)
		r := e.open(e.now, e.now+5)
		e.run(3, r)
		stall(e, r)
		if got := r.end(e.now + 1).Stall; got.Length != 300 || got.Cause != cause {
			t.Errorf("%+v, want %s", got, cause)
		}
	}
}

func TestTheClockCountsStepsThroughJitterSkipsAndDisorder(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var c stepClock
	previous := slices.Repeat([]time.Duration{never}, 20)
	var ends []time.Duration
	for end := time.Duration(0); len(ends) < 2*keptSteps; {
		end += fromMillis(8 + 50*random.Float64())
		first := forever
		for n, i := range random.Perm(len(previous)) {
			if tick := end + fromMillis(0.9*random.Float64()); n == 0 || random.IntN(10) > 0 {
				c.tick(previous[i], tick, false)
				previous[i], first = tick, min(first, tick)
			}
		}
		ends = append(ends, first)
	}
	if c.count != len(ends) {
		t.Fatalf("counted %d of %d steps", c.count, len(ends))
	}
	for i := c.oldest(); i < c.count; i++ {
		if off := c.step(i).first - ends[i]; off < 0 || off > time.Millisecond {
			t.Fatalf("step %d is off by %v", i, off)
		}
	}
}
