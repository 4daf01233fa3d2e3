package timing

import (
	"testing"
	"time"
	"unsafe"

	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// stepped returns a reading of the clocks some time after another, with the wall clock set ahead meanwhile. Package
// time has no way to make one.
func stepped(t *testing.T, from time.Time, after, ahead time.Duration) time.Time {
	now := from.Add(after + ahead)
	(*struct {
		wall      uint64
		monotonic time.Duration
	})(unsafe.Pointer(&now)).monotonic -= ahead
	if now.Sub(from) != after || now.Round(0).Sub(from) != after+ahead {
		t.Fatal("time.Time is laid out otherwise")
	}
	return now
}

type datedLines struct {
	record.Discard
	starts map[string]time.Time // of each prompt's step
}

func (d datedLines) Ledger(r *record.Ledger) {
	for _, part := range r.Prompts {
		at := r.Time
		for _, ms := range r.Steps[:part.Step] {
			at = at.Add(fromMillis(ms))
		}
		d.starts[part.ID] = at
	}
}

func TestLedgerLinesAgreeWithRequestsWhenTheWallClockIsSet(t *testing.T) {
	const step = 20 * time.Millisecond
	for _, ahead := range []time.Duration{time.Hour, -3 * time.Second} {
		start, lines := time.Now(), datedLines{starts: map[string]time.Time{}}
		m, now := NewMeter(start, lines, Options{}), start
		m.BeginFetch(now)
		m.EndFetch(now, &Snapshot{Engines: 1})
		var watches []*Stopwatch
		var elapsed, set time.Duration
		for i := range 600 {
			if i == 310 {
				set = ahead
			}
			if elapsed += step; i%50 == 0 { // a request, whose prompt makes the step long
				arrival := stepped(t, start, elapsed-step-8*time.Millisecond+step/2, set)
				w := m.Start(arrival, "chat", true, record.Sender{})
				w.Received(arrival, Body{Bytes: 4000, Stream: true})
				w.Forwarded(arrival)
				w.Responded(arrival, 200, true)
				watches, elapsed = append(watches, w), elapsed+5*step
			}
			now = stepped(t, start, elapsed, set)
			for _, w := range watches {
				w.Deliver([]sse.Output{{Kind: sse.Answer}}, new(sse.NoReply()), Delivery{Read: now, Sent: now})
			}
			m.Expire(now)
		}
		m.Flush()
		for i, w := range watches[2:] {
			if off := lines.starts[w.ID()].Sub(w.Record().Time); off.Abs() > 10*step {
				t.Errorf("set by %v: the prompt of request %d is dated %v from its start", ahead, i+2, off)
			}
		}
	}
}
