package timing

import (
	"slices"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

// nosy is a sink that asks the meter about everything that it is told.
type nosy struct {
	meter *Meter
	calls int
}

func (n *nosy) ask() {
	n.meter.Running(time.Now())
	n.meter.Stats()
	n.calls++
}

func (n *nosy) Stream(_, _, _ string, _ map[string]string) record.Observer { n.ask(); return n }
func (n *nosy) Step(time.Duration)                                         { n.ask() }
func (n *nosy) Ledger(*record.Ledger)                                      { n.ask() }
func (n *nosy) Ended(*record.Request)                                      { n.ask() }
func (n *nosy) Revised(*record.Request)                                    { n.ask() }
func (n *nosy) Settled(*record.Request)                                    { n.ask() }
func (n *nosy) Engine(*record.Engine)                                      { n.ask() }
func (n *nosy) FirstChunk(time.Duration)                                   { n.ask() }
func (n *nosy) FirstToken(time.Duration)                                   { n.ask() }
func (n *nosy) Gap(time.Duration)                                          { n.ask() }
func (n *nosy) Delay(time.Duration)                                        { n.ask() }

// A sink that was called under a lock would deadlock here.
func TestEventsReachEverySinkOutsideAllLocks(t *testing.T) {
	b, other := &harness{t: t, engine: Snapshot{Engines: 1}}, new(nosy)
	b.Meter = NewMeter(at(-1000), record.Sinks{record.Discard{}, b, other}, withSpans)
	other.meter = b.Meter
	b.fetch(-500)
	b.stream(0).end(80)
	b.AddSpans(at(100), []record.Span{span("chatcmpl-x", 4, 40)})
	if !slices.Equal(b.observed, []string{"chunk 45ms", "token 45ms", "gap 30ms"}) || len(b.settled) != 1 || other.calls < 5 {
		t.Errorf("observed %q, settled %d, and %d calls to the other sink", b.observed, len(b.settled), other.calls)
	}
}

func TestEndingARequestNeverWritesTheLedger(t *testing.T) {
	b := newHarness(t, Options{})
	r := b.stream(0)
	if ended := r.Finish(Ending{At: at(80), Outcome: record.OK}); ended.Causes != nil || len(b.settled) > 0 {
		t.Errorf("causes %+v, and %d settled", ended.Causes, len(b.settled))
	}
	if b.Expire(at(81)); len(b.settled) != 1 || b.settled[0].Causes == nil {
		t.Errorf("%d settled at the ledger's turn", len(b.settled))
	}
}
