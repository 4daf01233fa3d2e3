package timing

import (
	"fmt"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

var withSpans = Options{SpanWait: 15 * time.Second, ExpectSpans: true}

func span(id string, start, ttft float64) record.Span {
	s := record.Span{
		RequestID: id, Start: at(start), TTFT: fromMillis(ttft), Queue: time.Millisecond, Prefill: fromMillis(ttft - 10),
		Decode: -1, E2E: fromMillis(ttft), PromptTokens: 7, OutputTokens: 3,
	}
	copy(s.Key[:], fmt.Sprint(start, id))
	return s
}

func (b *harness) stream(start float64) request {
	return b.open(start, start+4).send(start+45, text("a")).send(start+75, text("bc"))
}

func TestASpanIsJoinedLateEarlyOrTwice(t *testing.T) {
	for _, early := range []bool{false, true} {
		b := newHarness(t, withSpans)
		r, spans := b.stream(0), []record.Span{span("chatcmpl-x", 4, 40), span("chatcmpl-x", 4, 40)}
		if early {
			b.AddSpans(at(76), spans)
		}
		if r.end(80); (len(b.settled) == 1) != early {
			t.Fatalf("early %v: %d records before the span", early, len(b.settled))
		}
		b.AddSpans(at(5000), spans)
		got := b.settled[0]
		expect(t, "prefill", got.Phases.Prefill, 30)
		expect(t, "TPOT by the span's tokens", got.TPOT, 15)
		if s := b.Stats(); len(b.settled) != 1 || got.Tokens.Source != "span" || s.Spans["joined"] != 1 || s.WaitingForSpans != 0 {
			t.Errorf("%d records, %+v, %+v", len(b.settled), got.Tokens, s)
		}
		b.count(40)
		b.fetch(6000)
		b.expectGap(1, 5, nil)
	}
}

func TestRepeatedIDsGoToTheRightRequests(t *testing.T) {
	b := newHarness(t, withSpans)
	for _, start := range []float64{0, 100, 120, 3000} {
		b.stream(start).end(start + 80)
	}
	b.AddSpans(at(5000), []record.Span{span("chatcmpl-x", 3004, 33), span("chatcmpl-x", 124, 32), span("chatcmpl-x", 104, 31), span("chatcmpl-x", 2000, 20)})
	b.Flush()
	want := map[time.Time]float64{at(0): absent, at(100): 31, at(120): 32, at(3000): 33}
	for _, r := range b.settled {
		var got *float64
		if r.Engine != nil {
			got = r.Engine.TTFT
		}
		expect(t, r.Time.String(), got, want[r.Time])
	}
	if len(b.settled) != 4 || b.Stats().Spans["unmatched"] != 1 {
		t.Errorf("%d records, %v", len(b.settled), b.Stats().Spans)
	}
}

func TestARecordWaitsForEveryChoicesSpan(t *testing.T) {
	b := newHarness(t, withSpans)
	b.stream(0).send(75, choiceText(1, "a")).end(80)
	if b.AddSpans(at(100), []record.Span{span("1_chatcmpl-x", 4, 70)}); len(b.settled) != 0 {
		t.Fatal("settled with one span of two")
	}
	b.AddSpans(at(200), []record.Span{span("0_chatcmpl-x", 4, 40)})
	expect(t, "the earlier choice's TTFT", b.settled[0].Engine.TTFT, 40)
	b.expectGap(2, 5, nil)
}

func TestASpanFindsItsReplyInEveryVersionsSpelling(t *testing.T) {
	for reply, spanIDs := range map[string][]string{
		"chatcmpl-bench-7": {"chatcmpl-bench-7"},
		"chatcmpl-run_7":   {"chatcmpl-run_7"},
		"cmpl-bench-7":     {"cmpl-bench-7-0"},
		"resp_1":           {"resp_1"},
		"resp_x":           {"resp_x_0"},
		"chatcmpl-old":     {"0_chatcmpl-old", "1_chatcmpl-old"},
		"chatcmpl-new":     {"chatcmpl-new", "chatcmpl-new"},
		"cmpl-old":         {"0_cmpl-old-0", "1_cmpl-old-0"},
		"cmpl-new":         {"cmpl-new-0", "cmpl-new-0", "cmpl-new-1", "cmpl-new-1"},
		"chatcmpl-batch":   {"chatcmpl-batch_0", "chatcmpl-batch_1"},
	} {
		for _, early := range []bool{false, true} {
			b := newHarness(t, withSpans)
			r := b.open(0, 4)
			r.reader.Reply.ID = reply
			var spans []record.Span
			for i, id := range spanIDs {
				r.send(45, choiceText(i, "a"))
				spans = append(spans, span(id, 4+float64(i), 40))
			}
			if early {
				b.AddSpans(at(50), spans)
			}
			r.end(80)
			if !early {
				b.AddSpans(at(100), spans)
			}
			if len(b.settled) != 1 || b.settled[0].Engine == nil || b.Stats().Spans["joined"] != len(spans) {
				t.Errorf("%s, early %v: %d records, %v", reply, early, len(b.settled), b.Stats().Spans)
			}
		}
	}
}

func TestOnlyTheFirstToolTurnOfAResponseGivesItsTimings(t *testing.T) {
	first, second := span("resp_x_0", 4, 40), span("resp_x_1", 600, 20)
	for name, spans := range map[string][]record.Span{"in order": {first, second}, "reversed": {second, first}} {
		b := newHarness(t, withSpans)
		r := b.open(0, 4)
		r.reader.Reply.ID = "resp_x"
		r.send(45, text("a")).send(625, text("b")).end(700)
		b.AddSpans(at(1000), spans)
		b.Flush()
		expect(t, name, b.settled[0].Engine.TTFT, 40)
		if s := b.Stats(); len(b.settled) != 1 || s.Spans["joined"] != 2 || s.Spans["unmatched"] != 0 || s.WaitingForSpans != 0 {
			t.Errorf("%s: %d records, %+v", name, len(b.settled), s)
		}
	}
}

func TestRecordsWaitOnlyWhileSpansArrive(t *testing.T) {
	b := newHarness(t, Options{SpanWait: 15 * time.Second})
	settled := func(want int) {
		t.Helper()
		if len(b.settled) != want {
			t.Fatalf("%d records are settled, want %d", len(b.settled), want)
		}
	}
	b.stream(0).end(80)
	settled(1)
	if b.AddSpans(at(1000), []record.Span{span("chatcmpl-x", 4, 40)}); b.revised[len(b.revised)-1].Engine == nil {
		t.Error("the first span did not revise its record")
	}
	b.stream(2000).end(2080)
	b.Expire(at(17000))
	settled(1)
	b.Expire(at(17100))
	settled(2)
	b.stream(20000).end(20080)
	settled(3)
}

func TestAGapIsNotCountedByBothItsIntervalAndItsSpan(t *testing.T) {
	b := newHarness(t, Options{SpanWait: 15 * time.Second})
	b.serve(0)
	b.fetch(1000)
	b.AddSpans(at(2000), []record.Span{span("chatcmpl-x", 4, 40)})
	b.expectGap(1, 5, nil)
}

func TestSpansThatFitNothingGiveTheGapBackToTheIntervals(t *testing.T) {
	b := newHarness(t, withSpans)
	b.serve(0)
	b.AddSpans(at(1000), []record.Span{span("chatcmpl-x", 500, 40)}) // by a clock that is out
	b.fetch(2000)
	b.Expire(at(16000))
	b.serve(17000)
	b.fetch(18000)
	b.expectGap(1, 5, map[string]int{dropNoSpan: 1})
}

func TestWaitingTakesBoundedMemory(t *testing.T) {
	b := newHarness(t, withSpans)
	for i := range maxAwaited + 10 {
		r := b.open(0, 1)
		r.reader.Reply.ID = fmt.Sprint("r", i)
		r.end(2)
		b.AddSpans(at(3), []record.Span{span(fmt.Sprint("s", i), 0, 20)})
	}
	if j := &b.joins.spans; len(b.settled) != 10 || len(j.requests) != maxAwaited || len(j.early) != maxEarly || len(j.seen)+len(j.old) > maxSeen {
		t.Errorf("%d settled, %d requests, %d spans", len(b.settled), len(j.requests), len(j.early))
	}
	if b.Flush(); len(b.settled) != maxAwaited+10 || len(b.joins.spans.requests)+len(b.joins.spans.early) != 0 {
		t.Errorf("%d settled after the flush", len(b.settled))
	}
}
