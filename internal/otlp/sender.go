package otlp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	api "go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/timing"
)

const (
	// queuedRequests and queuedBytes bound what waits for the collector: the proxy's own, and the engine's.
	queuedRequests, queuedBytes = 2048, 16 << 20
	queuedBatches               = 1024
	batchRequests               = 128
	// senderHeader lets a proxy know its own batches, which it would otherwise pass on for ever.
	senderHeader = "x-ttftproxy-sender"
)

// Whose a span is, and why one is dropped.
const ofProxy, ofEngine, queueFull, sendFailed = "proxy", "engine", "queue_full", "send_failed"

// SenderOptions configure a Sender.
type SenderOptions struct {
	Version, Instance string
	// SlowerThan, if set, keeps only the requests that failed, or whose TTFT (or else duration) is that long.
	SlowerThan time.Duration
	// Lookup returns the record of a request, running or ended, or nil.
	Lookup   func(timingID string) *timing.Record
	Budget   *budget.Budget
	Registry prometheus.Registerer
	Log      *zap.Logger
}

// Sender is the timing.Sink that sends a span for each request to a collector. It also passes on the engine's spans.
// It never makes its callers wait: what the collector cannot take in time is dropped and counted.
type Sender struct {
	timing.Discard
	SenderOptions
	target   *Target
	client   otlptrace.Client
	name     string
	envelope envelope

	requests chan *timing.Record
	batches  chan batch
	bytes    atomic.Int64 // in batches
	closing  chan struct{}
	giveUp   context.CancelFunc
	working  sync.WaitGroup
	failing  atomic.Bool

	sent, dropped *prometheus.CounterVec
}

// batch is an export request in protobuf.
type batch struct {
	bytes []byte
	spans int
}

// NewSender starts sending to a target. Nothing is connected to before there is a span.
func NewSender(t *Target, o SenderOptions) (*Sender, error) {
	s := &Sender{
		SenderOptions: o, target: t, name: rand.Text(), envelope: newEnvelope(o.Version, o.Instance),
		requests: make(chan *timing.Record, queuedRequests), batches: make(chan batch, queuedBatches), closing: make(chan struct{}),
	}
	t.headers[senderHeader] = s.name
	s.client = t.client()
	if err := s.client.Start(context.Background()); err != nil {
		return nil, fmt.Errorf("otlp.endpoint: %w", err)
	}
	s.register()
	var ctx context.Context
	ctx, s.giveUp = context.WithCancel(context.Background())
	s.working.Go(func() { s.sendRequests(ctx) })
	s.working.Go(func() { s.passBatches(ctx) })
	return s, nil
}

func (s *Sender) register() {
	s.sent = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ttftproxy_otlp_spans_sent_total", Help: "Spans that otlp.endpoint has taken: the proxy's own, and the engine's.",
	}, []string{"origin"})
	s.dropped = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ttftproxy_otlp_spans_dropped_total", Help: "Spans that did not reach otlp.endpoint.",
	}, []string{"origin", "reason"})
	for _, origin := range []string{ofProxy, ofEngine} {
		s.sent.WithLabelValues(origin)
		s.dropped.WithLabelValues(origin, queueFull)
		s.dropped.WithLabelValues(origin, sendFailed)
	}
	s.Registry.MustRegister(s.sent, s.dropped)
}

// wanted asks the sampler as an SDK would, so that all services of a trace decide alike.
func (s *Sender) wanted(r *timing.Record) bool {
	if s.target.sampler == nil || (!r.Outcome.Failed() && *cmp.Or(r.TTFT, r.Duration) < 1e3*s.SlowerThan.Seconds()) {
		return false
	}
	id, ctx := api.TraceID(traceID(r)), context.Background()
	if p := r.Parent; p != nil {
		flags := api.TraceFlags(0).WithSampled(p.Sampled)
		ctx = api.ContextWithRemoteSpanContext(ctx, api.NewSpanContext(api.SpanContextConfig{TraceID: id, SpanID: p.SpanID, TraceFlags: flags}))
	}
	return s.target.sampler.ShouldSample(sdk.SamplingParameters{ParentContext: ctx, TraceID: id}).Decision == sdk.RecordAndSample
}

func recordBytes(r *timing.Record) int { return 4<<10 + timing.ChoiceBytes*len(r.Choices) }

// Settled implements timing.Sink.
func (s *Sender) Settled(r *timing.Record) {
	if s.wanted(r) && !offer(s.requests, r, s.Budget, recordBytes(r)) {
		s.dropped.WithLabelValues(ofProxy, queueFull).Add(float64(spanCount(r)))
	}
}

// PassOn keeps a batch of the engine's, to send it as it is.
func (s *Sender) PassOn(bytes []byte, spans int) {
	b := batch{bytes, spans}
	if s.bytes.Add(int64(cap(bytes))) > int64(max(queuedBytes, cap(bytes))) || !offer(s.batches, b, s.Budget, s.memoryOf(b)) {
		s.bytes.Add(-int64(cap(bytes)))
		s.dropped.WithLabelValues(ofEngine, queueFull).Add(float64(spans))
	}
}

// memoryOf is what a batch takes at most. It is copied to be sent, and for JSON it must be unmarshalled.
func (s *Sender) memoryOf(b batch) int {
	if s.target.Protocol == protocolJSON {
		return cap(b.bytes) + 100*len(b.bytes)
	}
	return cap(b.bytes) + len(b.bytes)
}

func offer[T any](queue chan<- T, item T, b *budget.Budget, bytes int) bool {
	if !b.Take(bytes, budget.Queued) {
		return false
	}
	select {
	case queue <- item:
		return true
	default:
		b.Add(-bytes)
		return false
	}
}

// next waits for an item. Once the sender is closing it returns only those that are there.
func next[T any](queue <-chan T, closing <-chan struct{}, timeout <-chan time.Time) (item T, ok bool) {
	select {
	case item = <-queue:
		return item, true
	case <-timeout:
		return item, false
	case <-closing:
		if len(queue) == 0 {
			return item, false
		}
		return <-queue, true
	}
}

func (s *Sender) sendRequests(ctx context.Context) {
	for r, more := next(s.requests, s.closing, nil); more; r, more = next(s.requests, s.closing, nil) {
		var spans batch
		claimed, timeout := 0, time.After(s.target.delay)
		for count := 1; more; count++ {
			spans.add(requestSpans(r, s.Lookup))
			claimed += recordBytes(r)
			if count == batchRequests {
				break
			}
			r, more = next(s.requests, s.closing, timeout)
		}
		s.upload(ctx, ofProxy, s.envelope.around(spans))
		s.Budget.Add(-claimed)
	}
}

func (s *Sender) passBatches(ctx context.Context) {
	for b, more := next(s.batches, s.closing, nil); more; b, more = next(s.batches, s.closing, nil) {
		s.upload(ctx, ofEngine, b)
		s.bytes.Add(-int64(cap(b.bytes)))
		s.Budget.Add(-s.memoryOf(b))
	}
}

func (s *Sender) upload(ctx context.Context, origin string, b batch) {
	resources, err := b.resources(s.target.Protocol == protocolJSON)
	if err == nil {
		err = s.client.UploadTraces(ctx, resources)
	}
	lost := min(b.spans, spansLost(err))
	if lost == 0 {
		err = nil
	}
	s.dropped.WithLabelValues(origin, sendFailed).Add(float64(lost))
	s.sent.WithLabelValues(origin).Add(float64(b.spans - lost))
	if was := s.failing.Swap(err != nil); err != nil && !was {
		s.Log.Warn("cannot send spans to otlp.endpoint; dropping them until that works again", zap.String("cause", fmt.Sprintf("%.300s", s.target.secrets.Hide(fmt.Sprintf("%.1000v", err)))))
	}
}

// partialSuccess matches the client's error for a batch that was taken in part, or with a warning. Its type is not exported.
var partialSuccess = regexp.MustCompile(`(?s)^OTLP partial success: .*\((\d{1,9}) spans rejected\)$`)

// spansLost is how many spans an upload's error cost, at most.
func spansLost(err error) int {
	if err == nil {
		return 0
	}
	if match := partialSuccess.FindStringSubmatch(err.Error()); match != nil {
		rejected, _ := strconv.Atoi(match[1])
		return rejected
	}
	return math.MaxInt
}

// Close sends what is waiting. When ctx ends it drops the rest.
func (s *Sender) Close(ctx context.Context) {
	close(s.closing)
	defer context.AfterFunc(ctx, s.giveUp)()
	s.working.Wait()
	s.giveUp()
	_ = s.client.Stop(ctx) // it fails only if ctx has ended
}
