package timing

import (
	"slices"
	"testing"
	"time"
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

func (n *nosy) Stream(_, _, _ string) Observer { n.ask(); return n }
func (n *nosy) Step(time.Duration)             { n.ask() }
func (n *nosy) Ended(*Record)                  { n.ask() }
func (n *nosy) Revised(*Record)                { n.ask() }
func (n *nosy) Settled(*Record)                { n.ask() }
func (n *nosy) Engine(*EngineRecord)           { n.ask() }
func (n *nosy) FirstChunk(time.Duration)       { n.ask() }
func (n *nosy) FirstToken(time.Duration)       { n.ask() }
func (n *nosy) Gap(time.Duration)              { n.ask() }
func (n *nosy) Delay(time.Duration)            { n.ask() }

// A sink that was called under a lock would deadlock here.
func TestEventsReachEverySinkOutsideAllLocks(t *testing.T) {
	b, other := &harness{t: t, engine: Snapshot{Engines: 1}}, new(nosy)
	b.Meter = NewMeter(at(-1000), Sinks{Discard{}, other, b}, withSpans)
	other.meter = b.Meter
	b.fetch(-500)
	b.stream(0).end(80)
	b.AddSpans(at(100), []Span{span("chatcmpl-x", 4, 40)})
	if !slices.Equal(b.observed, []string{"chunk 45ms", "token 45ms", "gap 30ms"}) || len(b.settled) != 1 || other.calls < 8 {
		t.Errorf("observed %q, settled %d, and %d calls to the other sink", b.observed, len(b.settled), other.calls)
	}
}
