package timing

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strconv"
	"unicode/utf8"

	"ttftproxy/internal/record"
)

// OtherEndpoint is that of every request that does not run the model.
const OtherEndpoint = "other"

// endpoints are matched by the end of the path, in order, so that a prefix or --root-path is no matter.
var endpoints = [...]struct{ suffix, name string }{
	{"/chat/completions", "chat"},
	{"/chat/completions/batch", "chat_batch"},
	{"/v2/chat", "cohere_chat"},
	{"/completions", "completions"},
	{"/completion", "completions"},
	{"/infill", "completions"},
	{"/responses", "responses"},
	{"/messages", "messages"},
	{"/audio/transcriptions", "transcriptions"},
	{"/audio/translations", "translations"},
	{"/invocations", "invocations"},
	{"/generate", "generate"},
	{"/embeddings", "embeddings"},
	{"/embed", "embeddings"},
	{"/generative_scoring", "generative_scoring"},
	{"/decisions", "decisions"},
	{"/pooling", "pooling"},
	{"/classify", "classify"},
	{"/score", "score"},
	{"/rerank", "rerank"},
}

func takesSound(endpoint string) bool {
	return endpoint == "transcriptions" || endpoint == "translations"
}

// Classify names a request's endpoint, from a fixed set, and says whether it runs the model.
func Classify(post, upgrade bool, path []byte) (endpoint string, inference bool) {
	path = bytes.TrimSuffix(path, []byte("/"))
	if upgrade && bytes.HasSuffix(path, []byte("/realtime")) {
		return "realtime", true
	}
	for _, e := range endpoints {
		if post && bytes.HasSuffix(path, []byte(e.suffix)) {
			return e.name, true
		}
	}
	return OtherEndpoint, false
}

const maxRequestID, maxTraceState = 128, 512

// SenderOf reads a request's own ids, given a way to get the value of a header.
func SenderOf(header func(name string) []byte) record.Sender {
	traceparent := header("traceparent")
	s := record.Sender{RequestID: record.Text(header("x-request-id"), maxRequestID), TraceID: record.TraceID(traceparent)}
	if priority := header("x-vllm-priority"); len(priority) > 0 {
		s.Priority, _ = strconv.Atoi(string(priority)) // the engine ignores any other
	}
	if s.TraceID != "" {
		s.Parent = parent(traceparent, header("tracestate"))
	}
	return s
}

// parent reads the rest of a traceparent that has a trace's id. It returns nil if that is not valid.
func parent(traceparent, state []byte) *record.Parent {
	parts := bytes.SplitN(traceparent, []byte("-"), 5)
	if len(parts) < 4 || len(parts[2]) != 16 || len(parts[3]) != 2 {
		return nil
	}
	// The version, the span's id and the flags. A later version may add parts.
	fields, err := hex.DecodeString(string(slices.Concat(parts[0], parts[2], parts[3])))
	if err != nil || len(fields) != 10 || fields[0] == 0xff || (fields[0] == 0 && len(parts) > 4) || [8]byte(fields[1:]) == [8]byte{} {
		return nil
	}
	p := &record.Parent{SpanID: [8]byte(fields[1:]), Sampled: fields[9]&1 != 0}
	if len(state) <= maxTraceState && utf8.Valid(state) {
		p.State = string(state)
	}
	return p
}
