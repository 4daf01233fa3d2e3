package otlp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const (
	// queuedSpans bounds the proxy's own that wait for the collector. Each takes about spanBytes.
	queuedSpans, spanBytes = 16_384, 2 << 10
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
	Budget     *budget.Budget
	Registry   prometheus.Registerer
	Log        *zap.Logger
}

// Sender is the record.Sink that sends a span for each request to a collector. It also passes on the engine's spans.
// It never makes its callers wait: what the collector cannot take in time is dropped and counted.
type Sender struct {
	record.Discard
	SenderOptions
	target   *Target
	client   otlptrace.Client
	name     string
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	queued   atomic.Int64 // spans in the provider's queue

	batches chan batch   // the engine's
	bytes   atomic.Int64 // in batches
	closing chan struct{}
	passing sync.WaitGroup

	sending       context.Context
	giveUp        context.CancelFunc
	failing       atomic.Bool
	sent, dropped *prometheus.CounterVec
}

// NewSender starts sending to a target. Nothing is connected to before there is a span.
func NewSender(t *Target, o SenderOptions) (*Sender, error) {
	s := &Sender{SenderOptions: o, target: t, name: rand.Text(), batches: make(chan batch, queuedBatches), closing: make(chan struct{})}
	t.headers[senderHeader] = s.name
	s.client = t.client()
	exporter, err := otlptrace.New(context.Background(), s.client)
	if err != nil {
		return nil, fmt.Errorf("otlp.endpoint: %w", err)
	}
	s.sending, s.giveUp = context.WithCancel(context.Background())
	s.provider = s.newProvider(countingExporter{exporter, s})
	s.tracer = s.provider.Tracer("ttftproxy", trace.WithInstrumentationVersion(o.Version))
	s.register()
	s.passing.Go(s.passBatches)
	return s, nil
}

// newProvider returns OpenTelemetry's own, which reads the variables for the sampler, the resource and the batches.
func (s *Sender) newProvider(exporter sdk.SpanExporter) *sdk.TracerProvider {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { s.Log.Warn("ignoring an OTEL_ variable", zap.Error(err)) }))
	own := resource.NewSchemaless(
		attribute.String("service.name", "ttftproxy"), attribute.String("service.version", s.Version), attribute.String("service.instance.id", s.Instance))
	named, _ := resource.Merge(own, resource.Environment()) // it fails only on two schemas
	batcher := sdk.WithBatcher(exporter, sdk.WithMaxQueueSize(queuedSpans), sdk.WithBatchTimeout(scheduleDelay()))
	return sdk.NewTracerProvider(batcher, sdk.WithResource(named), sdk.WithIDGenerator(givenIDs{}))
}

// scheduleDelay has a shorter default than the SDK's, and a floor, since with 0 the SDK spins.
func scheduleDelay() time.Duration {
	ms, err := strconv.ParseUint(os.Getenv("OTEL_BSP_SCHEDULE_DELAY"), 10, 20)
	if err != nil {
		return time.Second
	}
	return time.Duration(max(ms, 10)) * time.Millisecond
}

func (s *Sender) register() {
	s.sent = promauto.With(s.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "ttftproxy_otlp_spans_sent_total", Help: "Spans that otlp.endpoint has taken: the proxy's own, and the engine's.",
	}, []string{"origin"})
	s.dropped = promauto.With(s.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "ttftproxy_otlp_spans_dropped_total", Help: "Spans that did not reach otlp.endpoint.",
	}, []string{"origin", "reason"})
	for _, origin := range []string{ofProxy, ofEngine} {
		s.sent.WithLabelValues(origin)
		s.dropped.WithLabelValues(origin, queueFull)
		s.dropped.WithLabelValues(origin, sendFailed)
	}
}

// Settled implements record.Sink.
func (s *Sender) Settled(r *record.Request) {
	slow := *cmp.Or(r.TTFT, r.Duration) >= 1e3*s.SlowerThan.Seconds()
	if !s.target.onlyEngine && (slow || r.Outcome.Failed()) {
		traceRequest(s.tracer, r, s.makeRoom)
	}
}

// makeRoom keeps the provider's queue from filling, since that would drop spans uncounted, and outside the budget.
func (s *Sender) makeRoom(spans int) bool {
	if s.queued.Add(int64(spans)) <= queuedSpans && s.Budget.Take(spans*spanBytes, budget.Queued) {
		return true
	}
	s.queued.Add(-int64(spans))
	s.dropped.WithLabelValues(ofProxy, queueFull).Add(float64(spans))
	return false
}

// countingExporter accounts for the spans that leave the provider's queue.
type countingExporter struct {
	sdk.SpanExporter
	*Sender
}

func (e countingExporter) ExportSpans(_ context.Context, spans []sdk.ReadOnlySpan) error {
	budget.Pause()
	e.count(ofProxy, len(spans), e.SpanExporter.ExportSpans(e.sending, spans))
	e.queued.Add(-int64(len(spans)))
	e.Budget.Add(-len(spans) * spanBytes)
	return nil
}

// count takes note of how an upload went.
func (s *Sender) count(origin string, spans int, err error) {
	lost := min(spans, spansLost(err))
	s.dropped.WithLabelValues(origin, sendFailed).Add(float64(lost))
	s.sent.WithLabelValues(origin).Add(float64(spans - lost))
	if was := s.failing.Swap(lost > 0); lost > 0 && !was {
		cause := s.target.secrets.Hide(fmt.Sprintf("%.1000v", err))
		s.Log.Warn("cannot send spans to otlp.endpoint; dropping them until that works again", zap.String("cause", fmt.Sprintf("%.300s", cause)))
	}
}

// partialSuccess matches the client's error for a batch that was taken in part, or with a warning. Its type is not exported.
var partialSuccess = regexp.MustCompile(`(?s)^(?:traces export: )?OTLP partial success: .*\((\d{1,9}) spans rejected\)$`)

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
	defer s.giveUp()
	defer context.AfterFunc(ctx, s.giveUp)()
	_ = s.provider.ForceFlush(context.WithoutCancel(ctx)) // its exporter returns no error
	close(s.closing)
	s.passing.Wait()
	_ = s.provider.Shutdown(s.sending) // it fails only if ctx has ended
}
