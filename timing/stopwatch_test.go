package timing

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

func stream(t *testing.T) request { return newHarness(t, Options{}).open(0, 1) }

func TestCommentsAndTheRoleChunkAreNoTokens(t *testing.T) {
	r := stream(t).send(5, ": ping").send(10, role).send(200, text("a")).end(201)
	expect(t, "first chunk", r.FirstChunk, 10)
	expect(t, "TTFT", r.TTFT, 200)
	expect(t, "withheld", r.Phases.Withheld, 190)
}

func TestReasoningIsATokenButNoAnswer(t *testing.T) {
	for _, field := range []string{"reasoning", "reasoning_content"} {
		r := stream(t).send(50, `{"choices":[{"delta":{"`+field+`":"hm"}}]}`).send(900, text("a")).end(901)
		expect(t, "TTFT", r.TTFT, 50)
		expect(t, "first answer", r.FirstAnswer, 900)
	}
}

func TestAToolCallIsAToken(t *testing.T) {
	r := stream(t).send(10, role).send(80, `{"choices":[{"delta":{"tool_calls":[{"index":0}]}}]}`).send(90, finish).end(91)
	expect(t, "TTFT", r.TTFT, 80)
	if r.ITL != nil {
		t.Error("the finish reason made a gap")
	}
}

func TestOneTokenHasNoITLAndNoTPOT(t *testing.T) {
	r := stream(t).send(40, `{"choices":[{"delta":{"content":"a"},"finish_reason":"length"}]}`).send(500, usage(1)).end(501)
	expect(t, "TTFT", r.TTFT, 40)
	expect(t, "TPOT", r.TPOT, absent)
	if r.ITL != nil || r.Stall != nil {
		t.Errorf("ITL %+v, stall %+v", r.ITL, r.Stall)
	}
}

func TestAChunkIsNotAToken(t *testing.T) {
	r := stream(t).send(100, text("a")).send(130, text("bcd")).send(400, usage(4)).end(401)
	expect(t, "TPOT", r.TPOT, 10)
	if r.ITL.Count != 1 || r.ITL.Mean != 30 || r.ITL.P99 != 30 || *r.Tokens.Output != 4 || r.Tokens.Source != "usage" {
		t.Errorf("ITL %+v, tokens %+v", r.ITL, r.Tokens)
	}
}

func TestEmptyDeltasCountFromTheFirstTokenOn(t *testing.T) {
	b := newHarness(t, Options{})
	r := b.open(0, 1).send(10, text("")).send(20, text("é")).send(30, text("")).send(50, text("東")).end(60)
	if want := []string{"chunk 10ms", "token 20ms", "gap 10ms", "gap 20ms"}; !slices.Equal(b.observed, want) {
		t.Errorf("observed %q, want %q", b.observed, want)
	}
	expect(t, "TPOT", r.TPOT, 15)
	if *r.Tokens.Output != 4 || r.Tokens.Source != "chunks" {
		t.Errorf("%+v", r.Tokens)
	}
}

func TestUsageAddsNoTokenFromOutsideTheTimedInterval(t *testing.T) {
	r := stream(t).send(30, text("")).send(60, text("")).send(90, text("a")).send(120, text("b")).send(150, finish, usage(5)).end(151)
	expect(t, "TPOT", r.TPOT, 30)
}

func TestChoicesAreTimedApart(t *testing.T) {
	r := stream(t).send(10, choiceText(0, "a")).send(11, choiceText(1, "a")).
		send(30, choiceText(0, "b")).send(51, choiceText(1, "b")).send(52, usage(4)).end(60)
	expect(t, "second TTFT", r.Choices[1].TTFT, 11)
	expect(t, "first TPOT", r.Choices[0].TPOT, 20)
	expect(t, "second TPOT", r.Choices[1].TPOT, 40)
	expect(t, "pooled TPOT", r.TPOT, 30)
	if r.ITL.Count != 2 || r.ITL.Max != 40 {
		t.Errorf("%+v", r.ITL)
	}
}

func TestNoGapIsMadeUpAcrossAnUnreadableEvent(t *testing.T) {
	r := stream(t).send(10, text("a")).send(20, `{"choices":[`).send(30, text("c")).send(40, text("d")).end(41)
	if r.ITL.Count != 1 || r.ITL.Max != 10 || r.Unmeasured != "bad_event" {
		t.Errorf("ITL %+v, unmeasured %q", r.ITL, r.Unmeasured)
	}
	expect(t, "TPOT", r.TPOT, absent)
}

func TestOwnDelayLeavesOutSlowClients(t *testing.T) {
	r := stream(t).deliver(Delivery{Read: at(10), Sent: at(13), Prompt: true}, text("a")).
		deliver(Delivery{Read: at(20), Sent: at(900), Prompt: true, HeldUp: true}, text("b")).end(901)
	expect(t, "deliver", r.Phases.Deliver, 3)
	if *r.ProxyDelay != (record.Delay{Mean: 3, Max: 3}) || !reflect.DeepEqual(*r.Stall, record.Stall{Length: 887, At: 13, Cause: "client"}) {
		t.Errorf("delay %+v, stall %+v", r.ProxyDelay, r.Stall)
	}
}

func TestITLBucketsSurviveJSON(t *testing.T) {
	r := stream(t).send(10, text("a")).send(36.9, text("b")).send(63.8, text("c")).send(97.4, text("d"), text("e")).end(99)
	text, _ := json.Marshal(r.ITL.Buckets)
	var back record.Buckets
	if err := json.Unmarshal(text, &back); err != nil || string(text) != `{"-160":1,"76":2,"81":1}` || !reflect.DeepEqual(back, r.ITL.Buckets) {
		t.Errorf("%s, %v, %v", text, back, err)
	}
	for _, bad := range []string{`[]`, `{"a":1}`, `{"1":-1}`, `3`} {
		if json.Unmarshal([]byte(bad), &back) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}

func TestPhasesAddUpWhateverTheOrderOfInstants(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	some := func() float64 { return random.Float64() * 100 }
	for range 2000 {
		b := newHarness(t, Options{})
		w := b.open(0, some())
		w.Received(at(some()), Body{})
		w.Forwarded(at(some()))
		first := some()
		w.deliver(Delivery{Read: at(some()), Sent: at(first)}, role).deliver(Delivery{Read: at(some()), Sent: at(first + some())}, text("a"))
		w.reader.Reply.QueueMs, w.reader.Reply.PrefillMs = some()/10, some()/10
		r, sum := w.end(300), 0.0
		for name, ms := range r.Phases.All {
			if sum += ms; ms < 0 {
				t.Fatalf("%s is %v", name, ms)
			}
		}
		if math.Abs(sum-*r.TTFT) > 1e-9 || (r.Phases.Engine == nil) == (r.Phases.Other == nil) || r.Engine.Unfit != (r.Phases.Engine != nil) {
			t.Fatalf("phases add up to %v of %v; %+v", sum, *r.TTFT, r.Engine)
		}
	}
}

func TestARunningRequestCanBeLookedUp(t *testing.T) {
	b := newHarness(t, Options{})
	w := b.open(0, 1).send(10, text("a"))
	if r := b.Lookup(w.ID()); r.Outcome != "" || r.Duration != nil || *r.TTFT != 10 || len(b.Running(time.Now())) != 1 {
		t.Errorf("%+v", r)
	}
	if w.end(20); b.Lookup(w.ID()) != nil || b.Stats().InFlight != 0 {
		t.Error("the request is still live")
	}
}

func TestAStallIsTheProxysIfItHadTheBytesForMostOfIt(t *testing.T) {
	for _, c := range []struct {
		arrives, sent time.Duration
		want          string
	}{{20, 100, "proxy"}, {99, 100, ""}} {
		now, reply := time.Unix(0, 0), sse.NoReply()
		w := NewMeter(now, record.Discard{}, Options{}).Start(now, "chat", true, record.Sender{})
		w.Responded(now, 200, true)
		for _, step := range [][2]time.Duration{{20, 20}, {20, 20}, {20, 20}, {c.arrives, c.sent}} {
			w.Deliver([]sse.Output{{Kind: sse.Answer}}, &reply, Delivery{Read: now.Add(step[0] * time.Millisecond), Sent: now.Add(step[1] * time.Millisecond), Prompt: true})
			now = now.Add(step[1] * time.Millisecond)
		}
		if stall := w.Record().Stall; stall.Length != 100 || stall.Cause != c.want {
			t.Errorf("%+v: %+v", c, stall)
		}
	}
}
