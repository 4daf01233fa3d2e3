package timing

import (
	"slices"
	"testing"
	"time"

	"ttftproxy/internal/record"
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

func (e *ticker) run(count int, others ...request) {
	for range count {
		e.step(30, others...)
	}
}

// arrive runs a request whose headers come that long before a boundary, and whose 40 ms step is
// the depth-th after that boundary.
func (e *ticker) arrive(before float64, depth int, events ...string) *record.Request {
	r := e.open(e.now+30-before-5, e.now+30-before)
	e.run(depth)
	e.step(40, r)
	e.run(2, r)
	return r.send(e.now+0.2, events...).end(e.now + 1)
}

// Until a server has shown its own, its lag is taken for 3 ms.
func TestTheClockFindsTheWaitAndTheFirstStep(t *testing.T) {
	e := newTicker(t)
	atOnce := e.arrive(13, 1)
	for _, r := range []*record.Request{atOnce, e.settle(atOnce)} {
		expect(t, "step_wait", r.Phases.StepWait, 10)
		expect(t, "engine", r.Phases.Engine, 43.1)
		expect(t, "first step", r.FirstStep, 40)
		expect(t, "gap", r.Gap, 18.1)
		if !slices.Contains(r.Inferred, "step_wait") || !slices.Contains(r.Inferred, "first_step") || r.StepClock != "" {
			t.Errorf("inferred %q, reason %q", r.Inferred, r.StepClock)
		}
	}
}

func TestCausesAddUpAndNameTheOtherPrompt(t *testing.T) {
	e := newTicker(t)
	e.run(20)
	long := e.open(e.now+5, e.now+10)
	e.run(1)
	short := e.open(e.now+5, e.now+10)
	e.step(430, long)
	e.step(40, long, short)
	e.run(3, long, short)
	culprit, victim := long.end(e.now+1), short.end(e.now+1)
	culprit, victim = e.settle(culprit), e.settle(victim)

	var sum float64
	for _, ms := range victim.Causes.All {
		sum += ms
	}
	expect(t, "the sum of the causes", &sum, *victim.TTFT)
	expect(t, "own_prompt", victim.Causes.OwnPrompt, 10)
	expect(t, "the culprit's own_prompt", culprit.Causes.OwnPrompt, 400)
	// It came 13 ms into that step, lag included.
	expect(t, "other_prompts", victim.Causes.OtherPrompts, 387.907)
	expect(t, "delayed_others", culprit.DelayedOthers, 387.907)
	if !onlyFor(victim.WaitedFor, culprit, 387.91) || !slices.Contains(victim.Inferred, "causes") {
		t.Errorf("waited for %v, inferred %q", victim.WaitedFor, victim.Inferred)
	}
	stall := e.settle(e.running.end(e.now + 2)).Stall
	if stall.Cause != "engine" || !onlyFor(stall.WaitedFor, culprit, 400) {
		t.Errorf("the running stream's stall is %+v", stall)
	}
}

func TestVLLMsTimingsSettleTheBoundaryAndCapTheWait(t *testing.T) {
	r := newTicker(t).arrive(2, 2, `{"metrics":{"queue_time_ms":0.5,"time_to_first_token_ms":41}}`)
	expect(t, "step_wait", r.Phases.StepWait, 29)
	expect(t, "prefill", r.Phases.Prefill, 41)
	expect(t, "other", r.Phases.Other, 1.6)
	expect(t, "engine", r.Phases.Engine, absent)

	r = newTicker(t).arrive(13, 1, `{"metrics":{"queue_time_ms":0.5,"time_to_first_token_ms":45}}`)
	expect(t, "a step_wait that they leave no room for", r.Phases.StepWait, 7.6)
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
	if r := e.arrive(13, 1); r.Phases.StepWait != nil || r.FirstStep != nil || r.StepClock != record.Blurred {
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
	b.Start(at(0), "chat", true, record.Sender{})
	if r := b.open(100, 105).send(150, text("a")).end(151); r.Phases.StepWait != nil || r.StepClock != record.NoTicks {
		t.Errorf("%+v", r)
	}
}

// report has vLLM say that its latest steps took that long.
func (e *ticker) report(count int, ms float64) {
	e.engine.ITL = Total{Sum: e.engine.ITL.Sum + float64(count)*ms/1e3, Count: e.engine.ITL.Count + count}
	e.fetch(e.now + 1)
}

func TestTheClockIsDistrustedWhileEachTickIsSeveralSteps(t *testing.T) {
	e := newTicker(t)
	e.run(30)
	e.report(120, 7.5)
	if r := e.settle(e.arrive(13, 1)); r.Phases.StepWait != nil || r.FirstStep != nil || r.StepClock != record.Mismatch || len(e.steps) > 0 {
		t.Errorf("%d steps, and %+v", len(e.steps), r)
	}
	e.BeginFetch(at(e.now + 2))
	if e.EndFetch(at(e.now+3), nil); e.Stats().StepClockDoubt != record.Mismatch {
		t.Errorf("after a failed fetch the doubt is %q", e.Stats().StepClockDoubt)
	}
	for range 5 {
		e.run(30)
		e.report(30, 30)
	}
	expect(t, "step_wait once they agree", e.arrive(13, 1).Phases.StepWait, 10)
}

func TestStepsThatNoStreamSawLeaveTheClockOn(t *testing.T) {
	e := newTicker(t)
	e.run(30)
	e.engine.Steps += 300
	e.report(330, 30)
	expect(t, "step_wait", e.arrive(13, 1).Phases.StepWait, 10)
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
	for name, deliver := range map[string]func() *record.Request{
		"no step was ever seen": func() *record.Request {
			return newHarness(t, Options{}).open(0, 5).deliver(late(900), text("a"), text("b")).end(903)
		},
		"none lately": func() *record.Request {
			return newTicker(t).open(95, 100).deliver(late(995), text("a"), text("b")).end(998)
		},
		"the step before was read in time": func() *record.Request {
			return newTicker(t).open(55, 59).deliver(late(120), text("a"), text("b")).end(123)
		},
	} {
		r := deliver()
		expect(t, name+": deliver", r.Phases.Deliver, 2.1)
		expect(t, name+": the proxy's delay", &r.ProxyDelay.Max, 2.1)
	}
}

func TestNothingIsInferredUntilTheNumberOfEnginesIsKnown(t *testing.T) {
	b := &harness{t: t}
	b.Meter = NewMeter(at(-1000), b, Options{})
	e := &ticker{harness: b, running: b.open(0, 1)}
	e.run(3)
	r := e.open(e.now, e.now+5)
	e.run(3, r)
	e.run(9)
	e.run(1, r)
	got := e.settle(r.end(e.now + 1))
	if got.Stall.Cause != "" || got.Phases.StepWait != nil || got.FirstStep != nil || got.StepClock != record.Unchecked {
		t.Errorf("%+v with the stall %+v", got, got.Stall)
	}
	if got.Causes.OwnPrompt != nil || got.Causes.Unexplained+got.Causes.OutsideEngine != *got.TTFT {
		t.Errorf("causes %+v", got.Causes)
	}
}

func TestWithSeveralEnginesOnlyTheSettledRecordIsPlaced(t *testing.T) {
	b := newHarness(t, Options{})
	b.engine.Engines = 2
	b.fetch(-400)
	e := &ticker{harness: b, running: b.open(0, 1)}
	e.run(30)
	r := e.arrive(13, 1)
	if r.Phases.StepWait != nil || r.StepClock != record.SeveralEngines {
		t.Errorf("inferred %q because %q", r.Inferred, r.StepClock)
	}
	expect(t, "step_wait", e.settle(r).Phases.StepWait, 10)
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
		if got := e.settle(r.end(e.now + 1)).Stall; got.Length != 300 || got.Cause != cause {
			t.Errorf("%+v, want %s", got, cause)
		}
	}
}

func TestWithOnlyToolCallsAStepIsAsLongAsVLLMSaysOrUnknown(t *testing.T) {
	const call = `{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"f"}}]}}]}`
	b := newHarness(t, Options{})
	serve := func(start float64) *record.Causes {
		return b.settle(b.open(start, start+5).send(start+58, role).send(start+358, call).end(start + 359)).Causes
	}
	if c := serve(0); c.OwnPrompt != nil || c.Unexplained != 353 {
		t.Errorf("with no step known: %+v", c)
	}
	b.engine.TTFT.Count, b.engine.ITL = 1, Total{Sum: 0.3, Count: 10}
	b.fetch(500)
	c := serve(1000)
	expect(t, "own_prompt", c.OwnPrompt, 20)
	expect(t, "plain_steps", c.PlainSteps, 330)
}

func onlyFor(waits []record.Wait, other *record.Request, ms float64) bool {
	return len(waits) == 1 && waits[0].ID == other.ID && waits[0].Ms == ms
}
