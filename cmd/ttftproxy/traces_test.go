package main

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// OpenTelemetry's Go exporter stands in for vLLM's, which speaks the same gRPC.
func TestSpansOverGRPCAreJoinedAndReachTheCollectorBesideTheProxysOwn(t *testing.T) {
	var mu sync.Mutex
	var collected strings.Builder
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		collected.WriteString(r.URL.Path + " " + r.Header.Get("X-Key"))
		_, _ = io.Copy(&collected, r.Body)
	}))
	defer collector.Close()
	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{
		"upstream.url": upstream.URL, "admin.bearer_token": "t", "spans.expected": "true", "engine.kind": "vllm",
		"otlp.endpoint": collector.URL, "otlp.protocol": "http/json", "otlp.headers": "X-Key=k",
	})
	id, _ := chat(t, http.DefaultClient, p.url)
	r := cmp.Or(p.meter.Lookup(id), p.memory.Get(id))

	exporter, err := otlptracegrpc.New(t.Context(), otlptracegrpc.WithEndpointURL(p.adminURL), otlptracegrpc.WithCompressor("gzip"),
		otlptracegrpc.WithHeaders(map[string]string{"authorization": "Bearer t"}))
	check(t, err)
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter))
	_, span := provider.Tracer("vllm").Start(t.Context(), "llm_request", trace.WithTimestamp(r.Time), trace.WithAttributes(
		attribute.String("gen_ai.request.id", r.ResponseID), attribute.Float64("gen_ai.latency.time_in_queue", 0.000125)))
	span.End()
	check(t, provider.ForceFlush(t.Context()))
	check(t, provider.Shutdown(t.Context()))
	expectIn(t, get(t, p.url+"/_ttft/requests/"+id), `"engine":{"source":"span","queue_ms":0.125`)

	p.terminate()
	p.wait()
	if expectIn(t, collected.String(), "/v1/traces k", `"llm_request"`, `"chat simulated"`, id, `"deliver"`); strings.Contains(collected.String(), "secret") {
		t.Error("the prompt left")
	}
}
