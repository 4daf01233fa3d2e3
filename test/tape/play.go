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
	"net/http"
	"net/textproto"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/config"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// The proxy's defaults.
const (
	spanWait     = 15 * time.Second
	maxEvent     = 16 << 20
	keepRequests = 10_000
	expirePeriod = 100 * time.Millisecond
)

// Options say how a tape is played.
type Options struct {
	Spans  bool   // vLLM sends the proxy its spans
	Unread bool   // the proxy does not read prompts
	Key    string // its label_key, if that is not the tape's name
	// Before, if set, is called before each event.
	Before func(e *Event, now time.Time, meter *timing.Meter)
}

// Result is what the proxy made of a tape.
type Result struct {
	File    []byte                  // the record file
	Records map[int]*record.Request // read back from it, by the request's number
	Admin   http.Handler            // serves the metrics and the API as they stood at the end
	Stats   timing.Stats
}

// player stands where the relay does. It leaves out only the sockets and the hold on the headers.
type player struct {
	tape    *Tape
	options Options
	now     time.Time
	meter   *timing.Meter
	labels  *config.LabelReader
	open    map[int]*timing.Exchange
}

type memoryFile struct{ bytes.Buffer }

func (*memoryFile) Close() error { return nil }

// Play runs a tape in virtual time, as with --label team=X-Team. The same tape always gives the same result.
func (t *Tape) Play(o Options) (*Result, error) {
	p := &player{tape: t, options: o, now: t.Start, open: map[int]*timing.Exchange{}}
	rules := []config.LabelRule{{Name: "team", Header: "X-Team"}}
	p.labels = config.NewLabelReader(rules, "")
	var out memoryFile
	file, memory := export.NewFile(&out, nil, zap.NewNop()), store.NewMemory(keepRequests, budget.New(budget.Default).HistoryBytes())
	exporter := export.New(export.Options{MaxModels: 32, MaxLabelValues: 100, Labels: config.LabelNames(rules)}, prometheus.NewRegistry(), memory, file)
	var key *prompt.Key
	if !o.Unread {
		key = prompt.NewKey(cmp.Or(o.Key, t.Name))
	}
	var seed [32]byte
	copy(seed[:], t.Name)
	p.meter = timing.NewMeter(t.Start, exporter, timing.Options{
		SpanWait: spanWait, ExpectSpans: o.Spans, IDs: rand.NewChaCha8(seed), Instance: t.Name, PromptKey: key,
	})
	routes := admin.Live(admin.Proxy{
		Now: func() time.Time { return p.now }, Labels: config.LabelNames(rules), Meter: p.meter, Memory: memory, Exporter: exporter, Log: zap.NewNop(),
		Fetch: func(context.Context) *feed.Metrics { return nil }, Engine: func() admin.Engine { return admin.Engine{} }, BaseURL: func(string) string { return "" },
	})

	err := p.playAll()
	p.meter.Flush()
	if closing := file.Close(context.Background()); err != nil || closing != nil {
		return nil, fmt.Errorf("%s: %w", t.Name, cmp.Or(err, closing))
	}
	result := &Result{File: out.Bytes(), Admin: routes.Admin(), Stats: p.meter.Stats()}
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
		p.finish(n, record.Shutdown)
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
			_, err := otlp.Decode(e.Spans, func(spans []record.Span) { p.meter.AddSpans(p.now, spans) })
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
	endpoint, inference := timing.Classify(true, false, []byte(e.Path))
	header := func(name string) []byte { return []byte(e.Headers[textproto.CanonicalMIMEHeaderKey(name)]) }
	sender := timing.SenderOf(header)
	sender.Labels, sender.Call = p.labels.Read(header), timing.CallOf(true, []byte(e.Path))
	r := new(timing.Exchange)
	r.Begin(p.meter.Start(p.now, endpoint, inference, sender), maxEvent)
	r.Sending([]byte(e.Body))
	r.Received(p.now)
	r.Watch.Forwarded(p.now)
	r.ReadPrompt([]byte(e.Body))
	r.EndPrompt()
	p.open[e.N] = r
}

func (p *player) reply(r *timing.Exchange, e *Event) {
	switch {
	case e.Kind == "head":
		r.Watch.Behind(p.now, []byte(e.Headers["X-Timing-Id"]))
		r.Responded(timing.NewHead(p.now, e.Status, []byte(e.Type), nil))
	case e.Kind == "data":
		r.Deliver(r.Scan(nil, []byte(e.Text)), timing.Delivery{Read: p.now, Sent: p.now})
	case e.Kind == "cancel" && !r.SawClosingEvent():
		p.finish(e.N, record.ClientGone)
	case e.Kind == "end", e.Kind == "cancel":
		r.EndBody()
		p.finish(e.N, r.Outcome())
	}
}

func (p *player) finish(n int, outcome record.Outcome) {
	p.open[n].Finish(timing.Ending{At: p.now, Outcome: outcome})
	delete(p.open, n)
}

// Records finds the tape's requests in a record file, by their X-Request-Id.
func (t *Tape) Records(file []byte) (map[int]*record.Request, error) {
	numbers := map[string]int{}
	for _, e := range t.Events {
		if e.Kind == "request" {
			numbers[e.Headers["X-Request-Id"]] = e.N
		}
	}
	records := map[int]*record.Request{}
	for line := range bytes.Lines(file) {
		if !bytes.Contains(line, []byte(`"kind":"request"`)) {
			continue
		}
		r := new(record.Request)
		if err := json.Unmarshal(line, r); err != nil {
			return nil, err
		}
		records[numbers[r.RequestID]] = r
	}
	return records, nil
}

// Select plays a tape without spans, and reads its record file as a command would.
func (t *Tape) Select(q store.Query) (*store.Selection, error) {
	result, err := t.Play(Options{})
	if err != nil {
		return nil, err
	}
	table := store.NewTable(q)
	err = table.Read(t.Name, bytes.NewReader(result.File))
	return table.Finish().Select(q), err
}
