package otlp

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

func labBatch() []byte {
	attribute := func(key string, v *common.AnyValue) *common.KeyValue {
		return &common.KeyValue{Key: "gen_ai." + key, Value: v}
	}
	double := func(v float64) *common.AnyValue {
		return &common.AnyValue{Value: &common.AnyValue_DoubleValue{DoubleValue: v}}
	}
	attributes := []*common.KeyValue{
		attribute("request.id", &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: "chatcmpl-1"}}),
		attribute("usage.completion_tokens", &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: 7}}),
		attribute("latency.time_in_queue", double(0.25)), attribute("latency.e2e", double(math.NaN())),
	}
	ids := []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0xff}
	spans := []*trace.Span{{TraceId: ids, SpanId: ids[:8], Name: "llm_request", StartTimeUnixNano: 5e9, Attributes: attributes}, {TraceId: ids, SpanId: ids[8:], Name: "other", Attributes: attributes}}
	body, _ := proto.Marshal(&trace.TracesData{ResourceSpans: []*trace.ResourceSpans{{ScopeSpans: []*trace.ScopeSpans{{Spans: spans}}}}})
	return body
}

const jsonBatch = `{"later":[1],"resourceSpans":[{"resource":null,"scopeSpans":[{"scope":{"name":"vllm"},"spans":[{"name":"other"},
	{"traceId":"0102030405060708090A0B0C0D0E0FFF","spanId":"0102030405060708","name":"llm_request","kind":2,"startTimeUnixNano":"5000000000","attributes":[
	{"key":"gen_ai.request.id","value":{"stringValue":"chatcmpl-1"}},{"key":"gen_ai.usage.completion_tokens","value":{"intValue":"7"}},
	{"key":"gen_ai.latency.time_in_queue","value":{"doubleValue":0.25}}]}]}]}]}`

func zipped(body []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(body)
	w.Close()
	return out.Bytes()
}

type taken struct {
	spans  []record.Span
	onward *Sender
}

func (got *taken) receiver(maxBytes int, b *budget.Budget) *Receiver {
	got.onward = &Sender{target: new(Target), name: "itself", batches: make(chan batch, 1)}
	return NewReceiver(maxBytes, b, func(spans []record.Span) { got.spans = append(got.spans, spans...) }, got.onward, zap.NewNop())
}

func (got *taken) forwarded() int {
	if len(got.onward.batches) == 0 {
		return 0
	}
	return (<-got.onward.batches).spans
}

func (got *taken) check(t *testing.T, name string, accepted bool) {
	t.Helper()
	if forwarded := got.forwarded(); (len(got.spans) == 1) != accepted || (forwarded == 2) != accepted {
		t.Errorf("%s: %d spans, and %d passed on", name, len(got.spans), forwarded)
	}
	for _, s := range got.spans {
		if s.RequestID != "chatcmpl-1" || s.Start.Unix() != 5 || s.Queue != 250*time.Millisecond || s.OutputTokens != 7 || s.E2E >= 0 || s.Key[15] != 0xff || s.Key[23] != 8 {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func post(handle http.HandlerFunc, body []byte, header http.Header) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header = header
	handle(w, r)
	return w
}

func TestBatchesOverHTTP(t *testing.T) {
	for name, c := range map[string]struct {
		kind, coding string
		body         []byte
		status       int
		says         string
	}{
		"plain":          {protobufType, "", labBatch(), 200, ""},
		"gzip":           {protobufType, "gzip", zipped(labBatch()), 200, ""},
		"json":           {"application/json; charset=utf-8", "gzip", zipped([]byte(jsonBatch)), 200, "{}"},
		"bomb":           {protobufType, "gzip", zipped(make([]byte, 1<<20)), 413, "limits.span_batch_size"},
		"broken at last": {protobufType, "", append(labBatch(), 0xff), 400, "not OTLP"},
		"broken json":    {jsonType, "", []byte(jsonBatch[:len(jsonBatch)-1]), 400, "not OTLP in JSON"},
		"ids in base64":  {jsonType, "", []byte(strings.Replace(jsonBatch, `"0102030405060708"`, `"AQIDBAUGBwg="`, 1)), 400, "hex"},
		"zstd":           {protobufType, "zstd", labBatch(), 415, "gzip"},
		"text":           {"text/plain", "", labBatch(), 415, "application/json"},
	} {
		var got taken
		w := post(got.receiver(4096, nil).ServeHTTP, c.body, http.Header{"Content-Type": {c.kind}, "Content-Encoding": {c.coding}})
		got.check(t, name, c.status == 200)
		reply, isJSON := w.Body.Bytes(), strings.HasPrefix(c.kind, jsonType)
		_, _, code := protowire.ConsumeField(reply)
		wellFormed := (isJSON && json.Valid(reply)) || (!isJSON && (c.status == 200 || code > 0))
		if w.Code != c.status || !bytes.Contains(reply, []byte(c.says)) || !wellFormed || (w.Header().Get("Content-Type") == jsonType) != isJSON {
			t.Errorf("%s: %d %q", name, w.Code, reply)
		}
	}
}

func framed(body []byte, compressed bool) []byte {
	var head frameHead
	if compressed {
		head[0] = 1
	}
	binary.BigEndian.PutUint32(head[1:], uint32(len(body)))
	return append(head[:], body...)
}

func TestBatchesOverGRPC(t *testing.T) {
	for name, c := range map[string]struct {
		body   []byte
		status string
	}{
		"plain": {framed(labBatch(), false), "0"}, "gzip": {framed(zipped(labBatch()), true), "0"},
		"cut after a whole span": {framed(slices.Concat(labBatch(), labBatch()), false)[:5+len(labBatch())], "3"},
		"empty":                  {nil, "3"}, "large": {framed(make([]byte, 5000), false), "8"},
	} {
		var got taken
		w := post(got.receiver(4096, nil).ServeGRPC, c.body, http.Header{"Content-Type": {grpcType}, "Grpc-Encoding": {"gzip"}})
		if got.check(t, name, c.status == "0"); w.Header().Get("Grpc-Status") != c.status {
			t.Errorf("%s: %v", name, w.Header())
		}
	}
}

func TestWithoutRoomABatchIsToBeSentAgain(t *testing.T) {
	var got taken
	b := budget.New(budget.Least)
	b.Add(budget.Least)
	w := post(got.receiver(4096, b).ServeHTTP, labBatch(), http.Header{"Content-Type": {protobufType}})
	if w.Code != 503 || w.Header().Get("Retry-After") == "" || b.Refusals()["spans"] != 1 || b.Used() != budget.Least {
		t.Errorf("%d %v; %v", w.Code, w.Header(), b.Refusals())
	}
}

func TestTwoMillionEmptySpansTakeAFewMegabytes(t *testing.T) {
	wrap := func(number protowire.Number, message []byte) []byte { return appendMessage(nil, number, message) }
	body := zipped(wrap(resourceSpansField, wrap(scopeSpansField, bytes.Repeat(wrap(spansField, nil), 2_000_000))))
	var before, after runtime.MemStats
	var got taken
	runtime.ReadMemStats(&before)
	w := post(got.receiver(4<<20, nil).ServeHTTP, body, http.Header{"Content-Type": {protobufType}, "Content-Encoding": {"gzip"}})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; w.Code != 200 || got.forwarded() != 2_000_000 || allocated > 16<<20 {
		t.Errorf("status %d, %d bytes allocated", w.Code, allocated)
	}
}

// FuzzBatch holds the walker to the library's reading of the same bytes, and tries them as gRPC and as JSON too.
func FuzzBatch(f *testing.F) {
	f.Add(labBatch())
	f.Add(framed(labBatch(), false))
	f.Add([]byte(jsonBatch))
	f.Fuzz(func(t *testing.T, body []byte) {
		var got taken
		post(got.receiver(1<<20, nil).ServeGRPC, body, http.Header{"Content-Type": {grpcType}})
		converted, notJSON := fromJSON(body)
		if notJSON == nil {
			body = converted
		}
		var whole trace.TracesData
		notProtobuf := proto.Unmarshal(body, &whole)
		count, err := Decode(body, func([]record.Span) {})
		want := 0
		for _, resource := range whole.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				want += len(scope.GetSpans())
			}
		}
		if (notJSON == nil && (err != nil || notProtobuf != nil)) || (err == nil && notProtobuf == nil && count != want) {
			t.Errorf("%d spans and %v; the library has %d and %v", count, err, want, notProtobuf)
		}
	})
}

func TestAJSONBatchThatWouldNotFitOnceParsedIsRefusedUnparsed(t *testing.T) {
	b, w := budget.New(budget.Least), httptest.NewRecorder()
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"resourceSpans":[`+strings.Repeat("{},", 100_000)+`{}]}`))
	r.Header.Set("Content-Type", jsonType)
	if new(taken).receiver(1<<20, b).ServeHTTP(w, r); w.Code != 413 || !strings.Contains(w.Body.String(), "protobuf") || b.Used() != 0 {
		t.Errorf("%d %s, with %d bytes claimed", w.Code, w.Body, b.Used())
	}
}

func appendMessage(dst []byte, number protowire.Number, message []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), message)
}
