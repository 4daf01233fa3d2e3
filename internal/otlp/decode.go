// Package otlp speaks OpenTelemetry's protocol for traces, over HTTP and gRPC: it takes the engine's spans in,
// passes them on, and sends a span for each request.
package otlp

import (
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const maxRequestID = 300

var errNotOTLP = errors.New("the batch is not OTLP in protobuf")

// field is one of a protobuf message: its bytes if it has a length, and else its number.
type field struct {
	number protowire.Number
	kind   protowire.Type
	bytes  []byte
	value  uint64
}

// walker reads messages in place. Unmarshalling would take a hundred times the size of a batch of empty spans.
type walker struct {
	broken bool
	count  int
}

// fields yields those of a message, until one cannot be read.
func (w *walker) fields(message []byte) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for len(message) > 0 && !w.broken {
			if w.count++; w.count%64 == 0 {
				budget.Pause()
			}
			f, size := readField(message)
			if size < 0 {
				w.broken = true
			} else if message = message[size:]; !yield(f) {
				return
			}
		}
	}
}

// readField returns a negative size if there is none.
func readField(message []byte) (f field, size int) {
	var tag int
	if f.number, f.kind, tag = protowire.ConsumeTag(message); tag < 0 {
		return f, tag
	}
	switch rest := message[tag:]; f.kind {
	case protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(rest)
	case protowire.VarintType:
		f.value, size = protowire.ConsumeVarint(rest)
	case protowire.Fixed64Type:
		f.value, size = protowire.ConsumeFixed64(rest)
	case protowire.Fixed32Type:
		_, size = protowire.ConsumeFixed32(rest)
	default: // OTLP has no groups
		size = -1
	}
	if size < 0 {
		return f, size
	}
	return f, tag + size
}

// The numbers of the fields that lead from an export request to its spans.
const resourceSpansField, scopeSpansField, spansField = 1, 2, 2

// eachSpan calls a function with each span of a batch.
func (w *walker) eachSpan(batch []byte, call func(span []byte)) {
	within := func(message []byte, number protowire.Number, call func([]byte)) {
		for f := range w.fields(message) {
			if f.number == number && f.kind == protowire.BytesType {
				call(f.bytes)
			}
		}
	}
	within(batch, resourceSpansField, func(resource []byte) {
		within(resource, scopeSpansField, func(scope []byte) { within(scope, spansField, call) })
	})
}

// Decode gives accept the spans of the engine's requests in a batch, a few at a time, and counts all spans.
// A batch that is broken anywhere gives none.
func Decode(batch []byte, accept func([]record.Span)) (count int, err error) {
	const few = 256
	var w walker
	w.eachSpan(batch, func(span []byte) {
		w.readSpan(span)
		count++
	})
	if w.broken {
		return 0, errNotOTLP
	}
	var spans []record.Span
	w.eachSpan(batch, func(span []byte) {
		if s, isRequest := w.readSpan(span); isRequest {
			spans = append(spans, s)
		}
		if len(spans) == few {
			accept(spans)
			spans = nil
		}
	})
	if len(spans) > 0 {
		accept(spans)
	}
	return count, nil
}

func (w *walker) readSpan(span []byte) (s record.Span, isRequest bool) {
	const traceID, spanID, name, start, attribute = 1, 2, 5, 7, 9
	s = record.Span{Start: time.Unix(0, 0), TTFT: -1, Queue: -1, Prefill: -1, Decode: -1, E2E: -1, PromptTokens: -1, OutputTokens: -1}
	for f := range w.fields(span) {
		switch f.number {
		case traceID:
			copy(s.Key[:16], f.bytes)
		case spanID:
			copy(s.Key[16:], f.bytes)
		case name:
			isRequest = string(f.bytes) == "llm_request"
		case start:
			s.Start = time.Unix(0, int64(f.value))
		case attribute:
			w.readAttribute(f.bytes, &s)
		}
	}
	return s, isRequest && s.RequestID != ""
}

func (w *walker) readAttribute(attribute []byte, s *record.Span) {
	const keyField, valueField = 1, 2
	var key, text []byte
	n := -1.0
	for f := range w.fields(attribute) {
		switch f.number {
		case keyField:
			key = f.bytes
		case valueField:
			text, n = w.readValue(f.bytes)
		}
	}
	seconds := time.Duration(n * float64(time.Second))
	switch string(key) {
	case "gen_ai.request.id":
		if len(text) <= maxRequestID {
			s.RequestID = string(text)
		}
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

// readValue returns an attribute's text, and its number if that is a plausible time or count, or else -1.
func (w *walker) readValue(value []byte) (text []byte, n float64) {
	const textField, intField, doubleField = 1, 3, 4
	n = -1
	for f := range w.fields(value) {
		switch {
		case f.number == textField:
			text = f.bytes
		case f.number == intField && f.kind == protowire.VarintType:
			n = float64(int64(f.value))
		case f.number == doubleField && f.kind == protowire.Fixed64Type:
			n = math.Float64frombits(f.value)
		}
	}
	if !(n >= 0 && n < 1e9) {
		n = -1
	}
	return text, n
}
