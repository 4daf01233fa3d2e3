package tape

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/textproto"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/engine/feed"
	"ttftproxy/internal/label"
	"ttftproxy/internal/measure"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// The proxy's defaults.
const (
	spanWait     = 15 * time.Second
	maxEvent     = 16 << 20
	expirePeriod = 100 * time.Millisecond
)

// Options say how a tape is played.
type Options struct {
	Spans bool // vLLM sends the proxy its spans
	// Before, if set, is called before each event.
	Before func(e *Event, now time.Time, meter *timing.Meter)
}

// Result is what the proxy made of a tape.
type Result struct {
	File     []byte                 // the record file
	Records  map[int]*timing.Record // read back from it, by the request's number
	Exporter *export.Exporter       // serves the metrics and the API as they stood at the end
	Stats    timing.Stats
}

// player stands where the relay does. It leaves out only the sockets and the hold on the headers.
type player struct {
	tape    *Tape
	options Options
	now     time.Time
	meter   *timing.Meter
	labels  *label.Reader
	open    map[int]*measure.Request
}

type memoryFile struct{ bytes.Buffer }

func (*memoryFile) Close() error { return nil }

// Play runs a tape in virtual time, as with --label team=X-Team. The same tape always gives the same result.
func (t *Tape) Play(o Options) (*Result, error) {
	p := &player{tape: t, options: o, now: t.Start, open: map[int]*measure.Request{}}
	rules := []label.Rule{{Name: "team", Header: "X-Team"}}
	p.labels = label.NewReader(rules, "")
	var out memoryFile
	file := export.NewFile(&out, zap.NewNop())
	exporter := export.New(export.Options{
		MaxModels: 32, KeepRequests: 10_000, File: file, Now: func() time.Time { return p.now }, Labels: label.Names(rules),
	}, prometheus.NewRegistry())
	var seed [32]byte
	copy(seed[:], t.Name)
	p.meter = timing.NewMeter(t.Start, exporter, timing.Options{
		SpanWait: spanWait, ExpectSpans: o.Spans, IDs: rand.NewChaCha8(seed), Instance: t.Name,
	})
	exporter.Watch(p.meter)

	err := p.playAll()
	p.meter.Flush()
	if closing := file.Close(context.Background()); err != nil || closing != nil {
		return nil, fmt.Errorf("%s: %w", t.Name, cmp.Or(err, closing))
	}
	result := &Result{File: out.Bytes(), Exporter: exporter, Stats: p.meter.Stats()}
	result.Records, err = t.Records(result.File)
	return result, err
}

func (p *player) playAll() error {
	nextExpiry := p.now
	for i := range p.tape.Events {
		e := &p.tape.Events[i]
		p.now = p.tape.At(e.Ms)
		for ; nextExpiry.Before(p.now); nextExpiry = nextExpiry.Add(expirePeriod) {
			p.meter.Expire(nextExpiry)
		}
		if p.options.Before != nil {
			p.options.Before(e, p.now, p.meter)
		}
		if err := p.perform(e); err != nil {
			return fmt.Errorf("line %d: %w", i+2, err)
		}
	}
	for _, n := range slices.Sorted(maps.Keys(p.open)) {
		p.finish(n, timing.Shutdown)
	}
	return nil
}

func (p *player) perform(e *Event) error {
	switch e.Kind {
	case "request":
		p.start(e)
	case "metrics":
		metrics, err := feed.ParseMetrics([]byte(e.Text), math.MaxInt)
		if err != nil {
			return err
		}
		p.meter.BeginFetch(p.now)
		p.meter.EndFetch(p.now, metrics.Snapshot(engine.VLLM().Series))
	case "spans":
		if p.options.Spans {
			_, err := otlp.Decode(e.Spans, func(spans []timing.Span) { p.meter.AddSpans(p.now, spans) })
			return err
		}
	default:
		if r := p.open[e.N]; r != nil {
			p.reply(r, e)
		}
	}
	return nil
}

func (p *player) start(e *Event) {
	endpoint, inference := measure.Classify(true, false, []byte(e.Path))
	r := new(measure.Request)
	r.Begin(p.meter.Start(p.now, endpoint, inference), maxEvent)
	header := func(name string) []byte { return []byte(e.Headers[textproto.CanonicalMIMEHeaderKey(name)]) }
	sender := measure.Sender(header)
	sender.Labels = p.labels.Read(header)
	r.Watch.SentBy(sender)
	r.Sending([]byte(e.Body))
	r.Received(p.now)
	r.Watch.Forwarded(p.now)
	p.open[e.N] = r
}

func (p *player) reply(r *measure.Request, e *Event) {
	switch {
	case e.Kind == "head":
		r.Responded(measure.NewHead(p.now, e.Status, []byte(e.Type), nil))
	case e.Kind == "data":
		r.Deliver(r.Scan(nil, []byte(e.Text)), timing.Delivery{Read: p.now, Sent: p.now})
	case e.Kind == "cancel" && !r.SawClosingEvent():
		p.finish(e.N, timing.ClientGone)
	case e.Kind == "end", e.Kind == "cancel":
		r.EndBody()
		p.finish(e.N, r.Outcome())
	}
}

func (p *player) finish(n int, outcome timing.Outcome) {
	p.open[n].Finish(timing.Ending{At: p.now, Outcome: outcome})
	delete(p.open, n)
}

// Records finds the tape's requests in a record file, by their X-Request-Id.
func (t *Tape) Records(file []byte) (map[int]*timing.Record, error) {
	numbers := map[string]int{}
	for _, e := range t.Events {
		if e.Kind == "request" {
			numbers[e.Headers["X-Request-Id"]] = e.N
		}
	}
	records := map[int]*timing.Record{}
	for line := range bytes.Lines(file) {
		if !bytes.Contains(line, []byte(`"kind":"request"`)) {
			continue
		}
		r := new(timing.Record)
		if err := json.Unmarshal(line, r); err != nil {
			return nil, err
		}
		records[numbers[r.RequestID]] = r
	}
	return records, nil
}

// Table plays a tape without spans, and reads its record file as a command would.
func (t *Tape) Table(q store.Query) (*store.Table, error) {
	result, err := t.Play(Options{})
	if err != nil {
		return nil, err
	}
	table := store.NewTable(q)
	err = table.Read(t.Name, bytes.NewReader(result.File))
	return table.Finish(), err
}
