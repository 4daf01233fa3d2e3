package otlp

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/proto"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const clientTrace = "4bf92f3577b34da6a3ce929d0e0e4736"

func request(n int, change func(*record.Request)) *record.Request {
	r := &record.Request{
		ID: fmt.Sprintf("%032x", n), Time: time.Unix(100, 0), Endpoint: "chat", Model: "m", Outcome: record.OK, Status: 200, FinishReason: "stop",
		TTFT: new(90.5), Duration: new(200.0), Tokens: &record.Tokens{Prompt: new(12), Output: new(7)}, Labels: map[string]string{"team": "chat"},
		Phases: &record.Phases{Frontend: new(10.25), StepWait: new(20.0), Engine: new(60.25)}, Inferred: []string{"step_wait"},
	}
	if change != nil {
		change(r)
	}
	return r
}

func under(sampled bool) func(*record.Request) {
	return func(r *record.Request) {
		r.TraceID, r.Parent = clientTrace, &record.Parent{SpanID: [8]byte{7: 9}, Sampled: sampled, State: "a=1"}
	}
}

func serve(t *testing.T, rc func() *Receiver) string {
	server := httptest.NewUnstartedServer(nil)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == ExportPath {
			rc().ServeGRPC(w, r)
		} else {
			rc().ServeHTTP(w, r)
		}
	})
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func newSender(t *testing.T, s Settings, o SenderOptions) *Sender {
	target, err := NewTarget(s, func(warning string) { t.Error(warning) })
	if err != nil {
		t.Fatal(err)
	}
	o.Registry, o.Log = prometheus.NewRegistry(), cmp.Or(o.Log, zap.NewNop())
	sender, err := NewSender(target, o)
	if err != nil {
		t.Fatal(err)
	}
	return sender
}

// collect returns the batches that a collector has once a sender has closed.
func collect(t *testing.T, protocol string, o SenderOptions, use func(*Sender)) (all []*trace.TracesData) {
	kept := &Sender{target: new(Target), name: "collector", batches: make(chan batch, 100)}
	rc := NewReceiver(1<<20, nil, func([]record.Span) {}, kept, zap.NewNop())
	s := newSender(t, Settings{Endpoint: serve(t, func() *Receiver { return rc }), Protocol: protocol}, o)
	use(s)
	s.Close(t.Context())
	for close(kept.batches); len(kept.batches) > 0; {
		all = append(all, new(trace.TracesData))
		if err := proto.Unmarshal((<-kept.batches).bytes, all[len(all)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestARequestIsASpanUnderItsClientsWithItsPhasesAndItsLinks(t *testing.T) {
	t.Setenv("OTEL_SERVICE_NAME", "edge")
	culprit := request(2, func(r *record.Request) { r.Labels = map[string]string{"team": "rag"} })
	victim := request(1, under(true))
	victim.WaitedFor = []record.Wait{{ID: culprit.ID, Ms: 40, Sender: &record.Sender{Labels: culprit.Labels}}}
	for _, protocol := range []string{protocolGRPC, protocolProtobuf} {
		got := collect(t, protocol, SenderOptions{}, func(s *Sender) { s.Settled(victim); s.Settled(culprit) })
		resource := got[0].GetResourceSpans()[0]
		spans := resource.GetScopeSpans()[0].GetSpans()
		root, other, text := spans[0], spans[4], strings.Join(strings.Fields(fmt.Sprint(resource)), " ")
		if hex.EncodeToString(root.GetTraceId()) != clientTrace || root.GetParentSpanId()[7] != 9 || root.GetName() != "chat m" || root.GetEndTimeUnixNano() != 100_200e6 ||
			len(root.GetLinks()) != 1 || string(root.GetLinks()[0].GetSpanId()) != string(other.GetSpanId()) ||
			string(root.GetLinks()[0].GetTraceId()) != string(other.GetTraceId()) || other.GetParentSpanId() != nil {
			t.Errorf("%s: %v\n%v", protocol, root, other)
		}
		var phases []string
		for _, s := range spans[1:4] {
			phases = append(phases, fmt.Sprint(s.GetName(), " ", s.GetStartTimeUnixNano()-100e9, " ", s.GetEndTimeUnixNano()-100e9, " ",
				len(s.GetAttributes()), " ", string(s.GetParentSpanId()) == string(root.GetSpanId())))
		}
		if want := "[frontend 0 10250000 0 true step_wait 10250000 30250000 1 true engine 30250000 90500000 0 true]"; fmt.Sprint(phases) != want {
			t.Errorf("%s: %s", protocol, phases)
		}
		for _, want := range []string{
			`"service.name" value:{string_value:"edge"}`, `"gen_ai.usage.input_tokens" value:{int_value:12}`, `"gen_ai.provider.name" value:{string_value:"vllm"}`,
			`"ttftproxy.label.team" value:{string_value:"rag"}`, `"ttftproxy.waited_ms" value:{double_value:40}`, `trace_state:"a=1"`, `scope:{name:"ttftproxy"}`,
		} {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %s in %s", protocol, want, text)
			}
		}
	}
}

func TestTheEnginesSpansArePassedOnAsTheyCame(t *testing.T) {
	var want trace.TracesData
	_ = proto.Unmarshal(labBatch(), &want)
	for _, protocol := range []string{protocolGRPC, protocolProtobuf, protocolJSON} {
		var sender *Sender
		got := collect(t, protocol, SenderOptions{}, func(s *Sender) { sender = s; s.PassOn(labBatch(), 2) })
		if len(got) != 1 || testutil.ToFloat64(sender.sent.WithLabelValues(ofEngine)) != 2 {
			t.Fatalf("%s: %v", protocol, got)
		}
		if got[0].String() != want.String() {
			t.Errorf("%s: %v", protocol, got[0])
		}
	}
}

func TestSamplingAndSlownessChooseTheRequests(t *testing.T) {
	records := map[string]*record.Request{
		"a": request(1, under(true)), "b": request(2, under(false)), "c": request(3, nil),
		"d": request(4, func(r *record.Request) { r.Outcome = record.Truncated }),
		"e": request(5, func(r *record.Request) { r.TTFT, r.Outcome = nil, record.ClientGone }),
	}
	for _, c := range []struct {
		variables, want string
		slowerThan      time.Duration
	}{
		{"", "acde", 0}, {"", "de", 100 * time.Millisecond}, {"", "d", time.Hour}, {"TRACES_SAMPLER=always_on", "abcde", 0},
		{"TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG=0", "a", 0},
		{"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=0.5", "cde", 0}, {"SDK_DISABLED=true", "", 0},
	} {
		t.Run(c.variables, func(t *testing.T) {
			setVariables(t, c.variables)
			got := ""
			for _, name := range "abcde" {
				if len(collect(t, protocolProtobuf, SenderOptions{SlowerThan: c.slowerThan}, func(s *Sender) { s.Settled(records[string(name)]) })) > 0 {
					got += string(name)
				}
			}
			if got != c.want {
				t.Errorf("%s, want %s", got, c.want)
			}
		})
	}
}

func TestACollectorThatHangsMakesNobodyWaitAndEveryLossIsCounted(t *testing.T) {
	const requests, batches = queuedSpans, 2 * queuedBatches
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	defer close(release)
	b := budget.New(budget.Default)
	s := newSender(t, Settings{Endpoint: server.URL}, SenderOptions{Budget: b})
	for i := range requests {
		s.Settled(request(i+1, nil))
	}
	for range batches {
		s.PassOn(labBatch(), 2)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	s.Close(ended)
	for origin, want := range map[string]float64{ofProxy: 4 * requests, ofEngine: 2 * batches} {
		full, failed := testutil.ToFloat64(s.dropped.WithLabelValues(origin, queueFull)), testutil.ToFloat64(s.dropped.WithLabelValues(origin, sendFailed))
		if full == 0 || failed == 0 || full+failed != want || b.Used() != 0 {
			t.Errorf("%s: %v and %v of %v, with %d bytes still claimed", origin, full, failed, want, b.Used())
		}
	}
}

func TestAProxyThatPointsAtItselfPassesNothingRound(t *testing.T) {
	for _, protocol := range []string{protocolGRPC, protocolProtobuf} {
		own := make(chan *Receiver, 1)
		s := newSender(t, Settings{Endpoint: serve(t, func() *Receiver { return <-own }), Protocol: protocol}, SenderOptions{})
		own <- NewReceiver(1<<20, nil, func([]record.Span) { t.Error("it took its own batch") }, s, zap.NewNop())
		s.PassOn(labBatch(), 2)
		if s.Close(t.Context()); testutil.ToFloat64(s.dropped.WithLabelValues(ofEngine, sendFailed)) != 2 {
			t.Errorf("%s: it was not refused", protocol)
		}
	}
}

func TestOnlyTheSpansThatACollectorRejectsCountAsLost(t *testing.T) {
	for rejected := range 2 {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", jsonType)
			fmt.Fprintf(w, `{"partialSuccess":{"rejectedSpans":"%d","errorMessage":"mind this"}}`, rejected)
		}))
		s := newSender(t, Settings{Endpoint: server.URL, Protocol: protocolJSON}, SenderOptions{})
		s.PassOn(labBatch(), 2)
		s.Close(t.Context())
		server.Close()
		if sent, lost := testutil.ToFloat64(s.sent.WithLabelValues(ofEngine)), testutil.ToFloat64(s.dropped.WithLabelValues(ofEngine, sendFailed)); int(lost) != rejected || sent+lost != 2 {
			t.Errorf("%d rejected: %v sent and %v lost", rejected, sent, lost)
		}
	}
}

func TestAWrongSamplerIsLoggedAndTheDefaultUsed(t *testing.T) {
	for _, variables := range []string{"TRACES_SAMPLER=jaeger_remote", "TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=10"} {
		t.Run(variables, func(t *testing.T) {
			setVariables(t, variables)
			core, logs := observer.New(zap.WarnLevel)
			got := collect(t, protocolProtobuf, SenderOptions{Log: zap.New(core)}, func(s *Sender) { s.Settled(request(1, nil)) })
			if len(got) != 1 || logs.Len() != 1 {
				t.Errorf("%d batches, and logged %v", len(got), logs.All())
			}
		})
	}
}

func TestNoScheduleDelayMakesTheSenderSpin(t *testing.T) {
	for text, want := range map[string]time.Duration{"": time.Second, "-1": time.Second, "0": 10 * time.Millisecond, "250": 250 * time.Millisecond} {
		t.Setenv("OTEL_BSP_SCHEDULE_DELAY", text)
		if got := scheduleDelay(); got != want {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
