package timing

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// harness drives a Meter on a fake clock. Times are in milliseconds.
type harness struct {
	*Meter
	t        *testing.T
	engine   Snapshot
	settled  []*record.Request
	revised  []*record.Request
	lines    []*record.Engine
	observed []string
	steps    []time.Duration
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(ms float64) time.Time { return epoch.Add(fromMillis(ms)) }

func newHarness(t *testing.T, o Options) *harness {
	b := &harness{t: t, engine: Snapshot{Engines: 1, Started: 1}}
	b.Meter = NewMeter(at(-1000), b, o)
	b.fetch(-500)
	return b
}

func (b *harness) Stream(_, _, _ string, _ map[string]string) record.Observer { return b }
func (b *harness) Step(d time.Duration)                                       { b.steps = append(b.steps, d) }
func (b *harness) Ledger(*record.Ledger)                                      {}
func (b *harness) Ended(*record.Request)                                      {}
func (b *harness) Revised(r *record.Request)                                  { b.revised = append(b.revised, r) }
func (b *harness) Settled(r *record.Request)                                  { b.settled = append(b.settled, r) }
func (b *harness) Engine(r *record.Engine)                                    { b.lines = append(b.lines, r) }
func (b *harness) FirstChunk(d time.Duration) {
	b.observed = append(b.observed, fmt.Sprint("chunk ", d))
}
func (b *harness) FirstToken(d time.Duration) {
	b.observed = append(b.observed, fmt.Sprint("token ", d))
}
func (b *harness) Gap(d time.Duration)   { b.observed = append(b.observed, fmt.Sprint("gap ", d)) }
func (b *harness) Delay(d time.Duration) { b.observed = append(b.observed, fmt.Sprint("delay ", d)) }

// fetch reads the engine's metrics, which takes a millisecond.
func (b *harness) fetch(ms float64) {
	b.BeginFetch(at(ms))
	b.EndFetch(at(ms+1), new(b.engine))
}

type request struct {
	*Stopwatch
	reader *sse.Reader
}

// open starts a stream whose headers come at the second time.
func (b *harness) open(start, headers float64) request {
	w := b.Start(at(start), "chat", true, record.Sender{})
	w.Received(at(start), Body{})
	w.Forwarded(at(start))
	w.Responded(at(headers), 200, true)
	return request{w, sse.NewReader(1 << 20)}
}

func (r request) deliver(d Delivery, events ...string) request {
	var outputs []sse.Output
	for _, event := range events {
		if event[0] != ':' {
			event = "data: " + event
		}
		outputs = r.reader.Feed(outputs, []byte(event+"\n\n"))
	}
	r.Deliver(outputs, &r.reader.Reply, d)
	return r
}

func (r request) send(ms float64, events ...string) request {
	return r.deliver(Delivery{Read: at(ms), Sent: at(ms)}, events...)
}

// end finishes a request. If that leaves no stream open, the ledger's next turn comes at once.
func (r request) end(ms float64) *record.Request {
	r.Finish(Ending{At: at(ms), Outcome: record.OK, Reply: &r.reader.Reply})
	if r.meter.traffic.count().streams == 0 {
		r.meter.advance(at(ms).Sub(r.meter.epoch), ledger.Due)
	}
	return r.Record()
}

const (
	role   = `{"id":"chatcmpl-x","choices":[{"delta":{"role":"assistant","content":""}}]}`
	finish = `{"choices":[{"delta":{"content":""},"finish_reason":"stop"}]}`
)

func text(s string) string { return choiceText(0, s) }

func choiceText(index int, s string) string {
	return fmt.Sprintf(`{"id":"chatcmpl-x","choices":[{"index":%d,"delta":{"content":%q}}]}`, index, s)
}

func usage(n int) string { return fmt.Sprintf(`{"choices":[],"usage":{"completion_tokens":%d}}`, n) }

var absent = math.NaN()

func expect(t *testing.T, name string, got *float64, want float64) {
	t.Helper()
	if got == nil {
		got = &absent
	}
	if math.IsNaN(*got) != math.IsNaN(want) || math.Abs(*got-want) > 1e-6 {
		t.Errorf("%s is %v, want %v", name, *got, want)
	}
}

// settle returns a request's last record, once the ledger has been written.
func (b *harness) settle(ended *record.Request) *record.Request {
	b.t.Helper()
	b.Flush()
	i := slices.IndexFunc(b.settled, func(r *record.Request) bool { return r.ID == ended.ID })
	if i < 0 {
		b.t.Fatalf("never settled: %+v", ended)
	}
	return b.settled[i]
}
