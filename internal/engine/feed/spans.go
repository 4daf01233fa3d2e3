package feed

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"ttftproxy/timing"
)

// ProtocolVariable makes vLLM's exporter speak the protocol that SpanHandler takes.
const ProtocolVariable = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"

const (
	protobufType = "application/x-protobuf"
	maxRequestID = 300
)

// SpanHandler receives OTLP over HTTP, in protobuf, and passes vLLM's request spans to accept.
func SpanHandler(maxBytes int64, accept func([]timing.Span), log *zap.Logger) http.Handler {
	decoding := make(chan struct{}, 1) // a batch takes many times its size to decode
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, status, err := readBatch(r, maxBytes)
		var spans []timing.Span
		if err == nil {
			decoding <- struct{}{}
			spans, err = DecodeSpans(body)
			<-decoding
		}
		if err != nil {
			log.Warn("refused a batch of spans", zap.Error(err))
			http.Error(w, err.Error(), status)
			return
		}
		accept(spans)
		w.Header().Set("Content-Type", protobufType) // an empty body is OTLP's message for success
	})
}

// readBatch also returns the status with which to refuse the batch.
func readBatch(r *http.Request, maxBytes int64) ([]byte, int, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != protobufType && kind != "application/protobuf" {
		return nil, http.StatusUnsupportedMediaType, errors.New("spans must be " + protobufType + "; set " + ProtocolVariable)
	}
	var source io.Reader = r.Body
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, http.StatusBadRequest, fmt.Errorf("the batch is not gzip: %w", err)
		}
		source = unzipped
	default:
		return nil, http.StatusUnsupportedMediaType, errors.New("the only compression for spans is gzip")
	}
	body, err := io.ReadAll(io.LimitReader(source, maxBytes+1))
	if int64(len(body)) > maxBytes {
		return nil, http.StatusRequestEntityTooLarge, fmt.Errorf("the batch is larger than limits.span_batch_size (%d bytes)", maxBytes)
	}
	return body, http.StatusBadRequest, err
}

// DecodeSpans returns the spans of vLLM's requests in an OTLP batch.
func DecodeSpans(body []byte) (spans []timing.Span, err error) {
	// TracesData has the wire form of the export request, whose package would bring in gRPC.
	var batch trace.TracesData
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, &batch); err != nil {
		return nil, fmt.Errorf("the batch is not OTLP: %w", err)
	}
	for _, resource := range batch.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, raw := range scope.GetSpans() {
				if s := readSpan(raw); raw.GetName() == "llm_request" && s.RequestID != "" && len(s.RequestID) <= maxRequestID {
					spans = append(spans, s)
				}
			}
		}
	}
	return spans, nil
}

func readSpan(raw *trace.Span) timing.Span {
	s := timing.Span{
		Start: time.Unix(0, int64(raw.GetStartTimeUnixNano())),
		TTFT:  -1, Queue: -1, Prefill: -1, Decode: -1, E2E: -1, PromptTokens: -1, OutputTokens: -1,
	}
	copy(s.Key[:16], raw.GetTraceId())
	copy(s.Key[16:], raw.GetSpanId())
	for _, attribute := range raw.GetAttributes() {
		n := number(attribute.GetValue())
		seconds := time.Duration(n * float64(time.Second))
		switch attribute.GetKey() {
		case "gen_ai.request.id":
			s.RequestID = attribute.GetValue().GetStringValue()
		case "gen_ai.latency.time_to_first_token":
			s.TTFT = seconds
		case "gen_ai.latency.time_in_queue":
			s.Queue = seconds
		case "gen_ai.latency.time_in_model_prefill":
			s.Prefill = seconds
		case "gen_ai.latency.time_in_model_decode":
			s.Decode = seconds
		case "gen_ai.latency.e2e":
			s.E2E = seconds
		case "gen_ai.usage.prompt_tokens", "gen_ai.usage.input_tokens":
			s.PromptTokens = int(n)
		case "gen_ai.usage.completion_tokens", "gen_ai.usage.output_tokens":
			s.OutputTokens = int(n)
		}
	}
	return s
}

// number returns a plausible time or count, or -1.
func number(v *common.AnyValue) float64 {
	n := -1.0
	switch value := v.GetValue().(type) {
	case *common.AnyValue_DoubleValue:
		n = value.DoubleValue
	case *common.AnyValue_IntValue:
		n = float64(value.IntValue)
	}
	if n >= 0 && n < 1e9 {
		return n
	}
	return -1
}
