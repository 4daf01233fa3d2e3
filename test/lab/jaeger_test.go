//go:build lab && jaeger

package lab

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

const jaegerConfig = `
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines: {traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}}
  telemetry: {metrics: {level: none}}
extensions:
  jaeger_storage: {backends: {kept: {memory: {max_traces: 1000}}}}
  jaeger_query: {storage: {traces: kept}, http: {endpoint: "%s"}, grpc: {endpoint: "%s"}}
receivers:
  otlp: {protocols: {grpc: {endpoint: "%s"}, http: {endpoint: "%s"}}}
exporters:
  jaeger_storage_exporter: {trace_storage: kept}
`

// startJaeger returns the address of its API, and its endpoint for each protocol.
func startJaeger(t *testing.T) (api string, endpoints map[string]string) {
	query, grpc, plain, config := rig.FreeAddress(), rig.FreeAddress(), rig.FreeAddress(), filepath.Join(t.TempDir(), "jaeger.yaml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, jaegerConfig, query, rig.FreeAddress(), grpc, plain), 0o600))
	jaeger, err := rig.Start([]string{"OTEL_TRACES_SAMPLER=always_off"}, "jaeger", "--config", config)
	check(t, err)
	check(t, jaeger.Ready("http://"+query+"/api/services", time.Minute))
	t.Cleanup(func() { check(t, jaeger.Stop()) })
	return "http://" + query + "/api", map[string]string{"grpc": "http://" + grpc, "http/protobuf": "http://" + plain, "http/json": "http://" + plain}
}

type jaegerSpan struct {
	SpanID, OperationName string
	Duration              float64 // µs
	References            []struct{ RefType, TraceID, SpanID string }
	Tags                  []struct {
		Key   string
		Value any
	}
}

func (s *jaegerSpan) tag(key string) any {
	for _, tag := range s.Tags {
		if tag.Key == key {
			return tag.Value
		}
	}
	return nil
}

// awaitTrace returns a trace's spans by name, once it has the proxy's and vLLM's.
func awaitTrace(t *testing.T, api, id string) (spans map[string]*jaegerSpan) {
	check(t, rig.Eventually(30*time.Second, func() error {
		var reply struct {
			Data []struct{ Spans []*jaegerSpan }
		}
		text, err := rig.Get(api + "/traces/" + id)
		if err != nil {
			return err
		}
		check(t, json.Unmarshal(text, &reply))
		spans = map[string]*jaegerSpan{}
		for _, s := range reply.Data[0].Spans {
			spans[s.OperationName] = s
		}
		if spans["text_completion lab"] == nil || spans["llm_request"] == nil || strings.Contains(string(text), "secret") {
			return fmt.Errorf("the trace is %s", text)
		}
		return nil
	}))
	return spans
}

const clientSpan = "00f067aa0ba902b7"

// traced returns once the reply's headers have come.
func traced(t *testing.T, p *rig.Proxy, team, prompt string, tokens int) (traceID string, finish func()) {
	traceID = fmt.Sprintf("f%015x%016x", rand.Uint64()>>4, rand.Uint64())
	body := fmt.Sprintf(`{"model":"lab","stream":true,"max_tokens":%d,"ignore_eos":true,"prompt":%q}`, tokens, "secret "+prompt)
	request, _ := http.NewRequest(http.MethodPost, p.URL+"/v1/completions", strings.NewReader(body))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Traceparent": {"00-" + traceID + "-" + clientSpan + "-01"}, "X-Team": {team}}
	reply, err := http.DefaultClient.Do(request) //nolint:bodyclose // finish does
	check(t, err)
	return traceID, func() {
		defer reply.Body.Close()
		_, err := io.Copy(io.Discard, reply.Body)
		check(t, err)
	}
}

func TestJaegerShowsARequestUnderItsClientsSpanWithItsPhasesItsCulpritAndVLLMsOwn(t *testing.T) {
	api, endpoints := startJaeger(t)
	for protocol, endpoint := range endpoints {
		t.Run(protocol, func(t *testing.T) {
			p := startProxy(t, "TTFTPROXY_SPANS_EXPECTED=true", "TTFTPROXY_LABELS=team=X-Team", "TTFTPROXY_TIMING_HOLD_HEADERS=0",
				"OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol)
			lab.SendSpans(p)
			defer lab.SendSpans(nil)
			_, finishOther := traced(t, p, "chat", "", 100) // it shows the steps
			_, finishWarmUp := traced(t, p, "chat", "", 20)
			finishWarmUp()
			long, finishLong := traced(t, p, "rag", replay.Words(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1800), 2)
			short, finishShort := traced(t, p, "chat", "", 2)
			finishShort()
			finishLong()
			finishOther()

			spans := awaitTrace(t, api, short)
			own, culprit := spans["text_completion lab"], awaitTrace(t, api, long)["text_completion lab"]
			var phases float64
			for _, s := range spans {
				parent := own.SpanID
				if s == own || s == spans["llm_request"] {
					parent = clientSpan
				} else {
					phases += s.Duration
				}
				if s.References[0].RefType != "CHILD_OF" || s.References[0].SpanID != parent {
					t.Errorf("%s is under %+v", s.OperationName, s.References)
				}
			}
			linked := slices.ContainsFunc(own.References, func(r struct{ RefType, TraceID, SpanID string }) bool {
				return r.TraceID == long && r.SpanID == culprit.SpanID
			})
			if spans["prefill"] == nil || math.Abs(phases/1e3-own.tag("ttftproxy.ttft_ms").(float64)) > 0.01 || !linked || culprit.tag("ttftproxy.label.team") != "rag" {
				t.Errorf("phases of %v µs in %+v", phases, own)
			}
		})
	}
}
