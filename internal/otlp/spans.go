package otlp

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"

	"ttftproxy/internal/engine"
	"ttftproxy/timing"
)

// traceID is the client's, or else the timing id, which has the same form.
func traceID(r *timing.Record) []byte {
	id := r.ID
	if r.Parent != nil {
		id = r.TraceID
	}
	bytes, _ := hex.DecodeString(id)
	return bytes
}

// spanID follows from the timing id, so that a link can name a span that has not been sent yet.
func spanID(r *timing.Record, phase string) []byte {
	sum := sha256.Sum256([]byte(r.ID + phase))
	return sum[:8]
}

func spanCount(r *timing.Record) int {
	count := 1
	for range r.Phases.All {
		count++
	}
	return count
}

// requestSpans returns a request's span, and then a child for each phase. lookup finds the requests that it waited for.
func requestSpans(r *timing.Record, lookup func(timingID string) *timing.Record) []*trace.Span {
	at := func(ms float64) uint64 { return uint64(r.Time.UnixNano()) + 1e3*uint64(ms*1e3+0.5) }
	root := &trace.Span{
		TraceId: traceID(r), SpanId: spanID(r, ""), Name: strings.TrimSpace(operation(r) + " " + r.Model), Kind: trace.Span_SPAN_KIND_SERVER,
		StartTimeUnixNano: at(0), EndTimeUnixNano: at(*r.Duration), Attributes: describe(r), Links: links(r, lookup),
	}
	if r.Parent != nil {
		root.ParentSpanId, root.TraceState = r.Parent.SpanID[:], r.Parent.State
	}
	if r.Outcome.Failed() {
		root.Status = &trace.Status{Code: trace.Status_STATUS_CODE_ERROR, Message: string(r.Outcome)}
	}
	if r.TTFT != nil {
		root.Events = []*trace.Span_Event{{Name: "first_token", TimeUnixNano: at(*r.TTFT)}}
	}
	spans, passed := []*trace.Span{root}, 0.0
	for name, ms := range r.Phases.All {
		var a attributes
		if slices.Contains(r.Inferred, name) {
			a.add("ttftproxy.inferred", &common.AnyValue{Value: &common.AnyValue_BoolValue{BoolValue: true}})
		}
		spans = append(spans, &trace.Span{
			TraceId: root.TraceId, SpanId: spanID(r, name), ParentSpanId: root.SpanId, Name: name, Kind: trace.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: at(passed), EndTimeUnixNano: at(passed + ms), Attributes: a,
		})
		passed += ms
	}
	return spans
}

// operation is the endpoint in the words of OpenTelemetry's conventions for GenAI, where they have one.
func operation(r *timing.Record) string {
	switch r.Endpoint {
	case "chat_batch", "cohere_chat", "responses", "messages":
		return "chat"
	case "completions", "generate":
		return "text_completion"
	default:
		return r.Endpoint
	}
}

// describe has only a record's fields to draw on, and no record holds a prompt or a reply.
func describe(r *timing.Record) (a attributes) {
	a.text("gen_ai.operation.name", operation(r))
	a.text("gen_ai.provider.name", engine.OfKind(r.Dialect).Kind)
	a.text("gen_ai.request.model", r.Model)
	a.text("gen_ai.response.model", r.Model)
	a.text("gen_ai.response.id", r.ResponseID)
	if r.FinishReason != "" {
		reasons := &common.ArrayValue{Values: []*common.AnyValue{textValue(r.FinishReason)}}
		a.add("gen_ai.response.finish_reasons", &common.AnyValue{Value: &common.AnyValue_ArrayValue{ArrayValue: reasons}})
	}
	if r.FirstChunk != nil {
		a.number("gen_ai.response.time_to_first_chunk", new(*r.FirstChunk/1e3))
	}
	if t := r.Tokens; t != nil {
		a.count("gen_ai.usage.input_tokens", t.Prompt)
		a.count("gen_ai.usage.cache_read.input_tokens", t.Cached)
		a.count("gen_ai.usage.output_tokens", t.Output)
		a.text("ttftproxy.output_tokens_source", t.Source)
	}
	if r.Status != 0 {
		a.count("http.response.status_code", &r.Status)
	}
	if r.Outcome == timing.HTTPError {
		a.text("error.type", strconv.Itoa(r.Status))
	} else if r.Outcome.Failed() {
		a.text("error.type", string(r.Outcome))
	}
	a.sender(r)
	a.text("ttftproxy.request_id", r.RequestID)
	a.text("ttftproxy.outcome", string(r.Outcome))
	a.text("ttftproxy.unmeasured", r.Unmeasured)
	a.number("ttftproxy.ttft_ms", r.TTFT)
	a.number("ttftproxy.tpot_ms", r.TPOT)
	a.number("ttftproxy.delayed_others_ms", r.DelayedOthers)
	for cause, ms := range r.Causes.All {
		a.number("ttftproxy.cause."+cause+"_ms", &ms)
	}
	return a
}

// links leaves out a request that is no longer in memory, since its trace is then unknown.
func links(r *timing.Record, lookup func(timingID string) *timing.Record) (links []*trace.Span_Link) {
	for _, wait := range r.WaitedFor {
		if other := lookup(wait.ID); other != nil {
			var a attributes
			a.number("ttftproxy.waited_ms", &wait.Ms)
			a.sender(other)
			links = append(links, &trace.Span_Link{TraceId: traceID(other), SpanId: spanID(other, ""), Attributes: a})
		}
	}
	return links
}

// attributes leave out what is unknown.
type attributes []*common.KeyValue

func (a *attributes) add(key string, value *common.AnyValue) {
	*a = append(*a, &common.KeyValue{Key: key, Value: value})
}

func textValue(text string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: strings.ToValidUTF8(text, "?")}}
}

func (a *attributes) text(key, text string) {
	if text != "" {
		a.add(key, textValue(text))
	}
}

func (a *attributes) number(key string, v *float64) {
	if v != nil {
		a.add(key, &common.AnyValue{Value: &common.AnyValue_DoubleValue{DoubleValue: *v}})
	}
}

func (a *attributes) count(key string, n *int) {
	if n != nil {
		a.add(key, &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: int64(*n)}})
	}
}

func (a *attributes) sender(r *timing.Record) {
	a.text("ttftproxy.timing_id", r.ID)
	for _, name := range slices.Sorted(maps.Keys(r.Labels)) {
		a.text("ttftproxy.label."+name, r.Labels[name])
	}
}
