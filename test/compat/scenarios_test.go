package compat

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"ttftproxy/test/rig"
)

const usage = `"usage":{"prompt_tokens":9,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":4}}`

func routes(s *survey) {
	p := s.startProxy()
	c := p.stream()
	c.pass(token(0))
	c.end()
	for _, route := range []string{
		"main GET /metrics", "main GET /_ttft/healthz", "main GET /_ttft/requests/{id}", "main GET /v1/models",
		"admin GET /", "admin GET /?window=5m", "admin GET /metrics", "admin GET /_ttft/requests/{id}", "admin GET /debug/pprof/",
		"admin GET /api/summary?window=30s", "admin GET /api/requests?sort=slowest&limit=20&window=5m&model=m",
		"admin GET /api/requests?sort=recent", "admin GET /api/records",
	} {
		p.visit(route, nil, nil)
	}
	for _, route := range []string{"main GET /_ttft/requests/unknown", "admin GET /api/summary?window=soon", "admin GET /api/requests?limit=0"} {
		p.noteJSON("api-error", p.visit(route, nil, nil))
	}
	p.visit("main GET /metrics", http.Header{"Accept": {"application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"}}, nil)
	openMetrics := p.visit("admin GET /metrics", http.Header{"Accept": {"application/openmetrics-text;version=1.0.0"}}, nil)
	if bytes.Contains(openMetrics, []byte(`# {timing_id="`)) {
		p.note("exemplar timing_id")
	}
	p.run(0, "report", p.process.Admin)
	p.finish()
}

// replies has each kind of good reply.
func replies(s *survey) {
	p := s.startProxy()

	counted := p.stream()
	p.awaitWaitingStream()
	counted.pass(token(0), token(0), token(0), chunk(`"choices":[],`+usage))
	counted.end()

	// vLLM's timings come with the only token, so they reach the headers too.
	timed := p.stream()
	timed.pass(chunk(`"choices":[{"index":0,"delta":{"content":"a"}}],"metrics":{"queue_time_ms":0,"time_to_first_token_ms":0}`))
	timed.end()

	unfit := p.stream()
	unfit.pass(token(0), chunk(`"choices":[],"metrics":{"queue_time_ms":600000,"time_to_first_token_ms":600000}`))
	unfit.end()

	twoChoices := p.stream()
	twoChoices.pass(token(0), token(1), token(0), token(1))
	twoChoices.end()

	badEvent := p.stream()
	badEvent.pass(token(0), "not JSON")
	badEvent.end()

	whole := p.post(chatPath)
	whole.writeWhole(http.StatusOK, `{"id":"chatcmpl-2","model":"m","choices":[{"index":0,"message":{"content":"a"}}],`+usage+`}`)
	whole.readToEnd()
	whole.noteHeaders("whole")

	p.finish()
}

// awaitWaitingStream notes the summary of a moment at which a stream has headers and no token.
func (p *proxy) awaitWaitingStream() {
	p.t.Helper()
	check(p.t, rig.Eventually(patience, func() error {
		summary := p.get(p.process.Admin + "/api/summary")
		p.noteJSON("/api/summary", summary)
		if !bytes.Contains(summary, []byte(`"longest_ms"`)) {
			return errors.New("the summary has no waiting.longest_ms")
		}
		return nil
	}))
}

func endpoints(s *survey) {
	p := s.startProxy()
	for _, path := range []string{
		"/tokenize", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/audio/transcriptions", "/v1/audio/translations",
		"/invocations", "/inference/v1/generate", "/v1/embeddings", "/pooling", "/classify", "/score", "/rerank",
	} {
		c := p.post(path)
		c.writeWhole(http.StatusOK, `{"model":"m"}`)
		c.readToEnd()
	}
	p.finish()
}

func spans(s *survey) {
	p := s.startProxy("TTFTPROXY_SPANS_EXPECTED=true")
	c := p.stream()
	start := time.Now()
	c.pass(token(0), token(0))
	c.end()

	span := &trace.Span{Name: "llm_request", StartTimeUnixNano: uint64(start.UnixNano())}
	add := func(key string, value *common.AnyValue) {
		span.Attributes = append(span.Attributes, &common.KeyValue{Key: "gen_ai." + key, Value: value})
	}
	add("request.id", &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: "chatcmpl-1"}})
	for _, name := range []string{"prompt_tokens", "completion_tokens"} {
		add("usage."+name, &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: 2}})
	}
	// Times of zero fit inside any request.
	for _, name := range []string{"time_to_first_token", "time_in_queue", "time_in_model_prefill", "time_in_model_decode", "e2e"} {
		add("latency."+name, &common.AnyValue{Value: &common.AnyValue_DoubleValue{}})
	}
	batch, err := proto.Marshal(&trace.TracesData{ResourceSpans: []*trace.ResourceSpans{{ScopeSpans: []*trace.ScopeSpans{{Spans: []*trace.Span{span}}}}}})
	check(s.t, err)
	p.visit("admin POST /v1/traces", http.Header{"Content-Type": {"application/x-protobuf"}}, batch)
	p.finish()
}

// steadySteps is the plainest case for the step clock: streams tick together, and others join mid-step.
// Its sleeps are the engine's steps; nothing waits on them for the proxy.
func steadySteps(s *survey) {
	p := s.startProxy("TTFTPROXY_TIMING_HOLD_PREAMBLE=10s")
	running := []*call{p.stream(), p.stream(), p.stream()}
	p.vllm.served.Add(3)
	var burst time.Duration
	// A step stays long against the burst of tokens before it, however slow the machine is.
	halfStep := func() { time.Sleep(max(20*time.Millisecond, 3*burst)) }
	endStep := func(duringBurst func()) {
		halfStep()
		start := time.Now()
		for i, c := range running {
			if i == 1 {
				duringBurst()
			}
			c.pass(token(0))
		}
		burst = time.Since(start)
		p.vllm.steps.Add(1)
	}
	step := func() {
		halfStep()
		endStep(func() {})
	}

	for range 12 {
		step()
	}
	// A newcomer waits for the running step, and the next one makes its first chunk. That is a token,
	// or a role chunk whose token a parser withholds, so that the headers go when that step is long over.
	for _, withheld := range []bool{false, true, false, true} {
		halfStep()
		newcomer := p.stream()
		endStep(func() {})
		halfStep()
		if withheld {
			endStep(func() {
				newcomer.writeEvent(chunk(`"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]`))
			})
			step()
		} else {
			endStep(func() { newcomer.pass(token(0)) })
		}
		p.vllm.served.Add(1)
		running = append(running, newcomer)
		step()
	}
	for _, c := range running {
		c.end()
	}
	p.finish()
}

func engineDown(s *survey) {
	p := s.startProxy()
	p.vllm.started.Add(60)
	p.noteMetrics() // finds the restart
	p.vllm.down.Store(true)
	p.noteMetrics()
	c := p.stream()
	c.pass(token(0))
	c.end()
	p.finish()
}

func failures(s *survey) {
	p := s.startProxy("TTFTPROXY_LIMITS_HEADER_SIZE=4KiB", "TTFTPROXY_LIMITS_REQUEST_SIZE=1KiB")
	p.send("not HTTP\r\n\r\n").readError()
	p.send("GET / HTTP/1.1\r\nHost: proxy\r\nPadding: " + strings.Repeat("a", 5000) + "\r\n\r\n").readError()
	p.send("POST " + chatPath + " HTTP/1.1\r\nHost: proxy\r\nContent-Length: 2000\r\n\r\n").readError()

	garbled := p.post(chatPath)
	garbled.write("not HTTP\r\n\r\n")
	garbled.readError()

	rejected := p.post(chatPath)
	rejected.writeWhole(http.StatusNotFound, `{"error":{"message":"no such model"}}`)
	rejected.readToEnd()

	failed := p.stream()
	failed.pass(token(0), `{"error":{"message":"the engine died"}}`)
	failed.end()

	truncated := p.stream()
	truncated.pass(token(0))
	truncated.server.Close()
	truncated.awaitClose()

	abandoned := p.stream()
	abandoned.pass(token(0))
	abandoned.client.Close()

	check(s.t, p.vllm.Listener.Close())
	p.send(postTo(chatPath)).readError()
	p.finish()
}

func timeout(s *survey) {
	p := s.startProxy("TTFTPROXY_UPSTREAM_IDLE_TIMEOUT=50ms")
	p.send(postTo(chatPath)).readError() // the upstream never answers
	p.finish()
}

func shutdown(s *survey) {
	p := s.startProxy("TTFTPROXY_DRAIN_TIMEOUT=10ms")
	c := p.post(chatPath)
	p.stop()
	c.readError()
}
