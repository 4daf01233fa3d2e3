package otlp

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
)

// ids are those of a request's span, or of one of its phases. They follow from the timing id, so that a link
// can name a span that has not been sent yet.
func ids(timingID string, sender record.Sender, phase string) trace.SpanContext {
	sum := sha256.Sum256([]byte(timingID + phase))
	traceID, _ := trace.TraceIDFromHex(timingID) // it has that form
	if sender.Parent != nil {
		traceID, _ = trace.TraceIDFromHex(sender.TraceID)
	}
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: trace.SpanID(sum[:8])})
}

// givenIDs is the SDK's generator of ids, and the key under which it finds them in a context.
type givenIDs struct{}

func (g givenIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	given := ctx.Value(g).(trace.SpanContext)
	return given.TraceID(), given.SpanID()
}

func (g givenIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	return ctx.Value(g).(trace.SpanContext).SpanID()
}

// traceRequest makes a request's span, and a child for each phase, if the sampler wants them and there is room.
func traceRequest(tracer trace.Tracer, r *record.Request, hasRoom func(spans int) bool) {
	at := func(ms float64) trace.SpanEventOption {
		return trace.WithTimestamp(r.Time.Add(time.Duration(ms*1e3+0.5) * time.Microsecond))
	}
	sender := record.Sender{TraceID: r.TraceID, Parent: r.Parent}
	own := ids(r.ID, sender, "")
	ctx := context.WithValue(context.Background(), givenIDs{}, own)
	if p := r.Parent; p != nil {
		state, _ := trace.ParseTraceState(p.State) // a malformed one is to be dropped
		ctx = trace.ContextWithRemoteSpanContext(ctx, own.WithSpanID(p.SpanID).WithTraceState(state).WithTraceFlags(trace.FlagsSampled.WithSampled(p.Sampled)))
	}
	ctx, root := tracer.Start(ctx, strings.TrimSpace(operation(r)+" "+strings.ToValidUTF8(r.Model, "?")), trace.WithSpanKind(trace.SpanKindServer), at(0))
	spans := 1
	for range r.Phases.All {
		spans++
	}
	if !root.IsRecording() || !hasRoom(spans) {
		return
	}
	root.SetAttributes(describe(r)...)
	for _, wait := range r.WaitedFor {
		if wait.Sender != nil {
			var a attributes
			a.number("ttftproxy.waited_ms", &wait.Ms)
			a.sender(wait.ID, wait.Sender.Labels)
			root.AddLink(trace.Link{SpanContext: ids(wait.ID, *wait.Sender, ""), Attributes: a})
		}
	}
	if r.Outcome.Failed() {
		root.SetStatus(codes.Error, string(r.Outcome))
	}
	if r.TTFT != nil {
		root.AddEvent("first_token", at(*r.TTFT))
	}
	root.End(at(*r.Duration))
	var passed float64
	for name, ms := range r.Phases.All {
		_, phase := tracer.Start(context.WithValue(ctx, givenIDs{}, ids(r.ID, sender, name)), name, at(passed))
		if slices.Contains(r.Inferred, name) {
			phase.SetAttributes(attribute.Bool("ttftproxy.inferred", true))
		}
		passed += ms
		phase.End(at(passed))
	}
}

// operation is the endpoint in the words of OpenTelemetry's conventions for GenAI, where they have one.
func operation(r *record.Request) string {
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
func describe(r *record.Request) (a attributes) {
	a.text("gen_ai.operation.name", operation(r))
	a.text("gen_ai.provider.name", engine.OfKind(r.Dialect).Kind)
	a.text("gen_ai.request.model", r.Model)
	a.text("gen_ai.response.model", r.Model)
	a.text("gen_ai.response.id", r.ResponseID)
	if r.FinishReason != "" {
		a = append(a, attribute.StringSlice("gen_ai.response.finish_reasons", []string{strings.ToValidUTF8(r.FinishReason, "?")}))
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
	if r.Outcome == record.HTTPError {
		a.text("error.type", strconv.Itoa(r.Status))
	} else if r.Outcome.Failed() {
		a.text("error.type", string(r.Outcome))
	}
	a.sender(r.ID, r.Labels)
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

// attributes leave out what is unknown.
type attributes []attribute.KeyValue

func (a *attributes) text(key, text string) {
	if text != "" {
		*a = append(*a, attribute.String(key, strings.ToValidUTF8(text, "?")))
	}
}

func (a *attributes) number(key string, v *float64) {
	if v != nil {
		*a = append(*a, attribute.Float64(key, *v))
	}
}

func (a *attributes) count(key string, n *int) {
	if n != nil {
		*a = append(*a, attribute.Int(key, *n))
	}
}

func (a *attributes) sender(timingID string, labels map[string]string) {
	a.text("ttftproxy.timing_id", timingID)
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		a.text("ttftproxy.label."+name, labels[name])
	}
}
