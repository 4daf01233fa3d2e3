package measure

import (
	"bytes"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"ttftproxy/internal/label"
	"ttftproxy/timing"
)

const maxRequestID, maxTraceState = 128, 512

// Sender reads a request's own ids, given a way to get the value of a header.
func Sender(header func(name string) []byte) timing.Sender {
	traceparent := header("traceparent")
	s := timing.Sender{RequestID: label.Bounded(header("x-request-id"), maxRequestID), TraceID: TraceID(traceparent)}
	if s.TraceID != "" {
		s.Parent = parent(traceparent, header("tracestate"))
	}
	return s
}

// parent reads the rest of a traceparent that has a trace's id. It returns nil if that is not valid.
func parent(traceparent, state []byte) *timing.Parent {
	parts := bytes.SplitN(traceparent, []byte("-"), 5)
	if len(parts) < 4 || len(parts[2]) != 16 || len(parts[3]) != 2 {
		return nil
	}
	// The version, the span's id and the flags. A later version may add parts.
	fields, err := hex.DecodeString(string(slices.Concat(parts[0], parts[2], parts[3])))
	if err != nil || len(fields) != 10 || fields[0] == 0xff || (fields[0] == 0 && len(parts) > 4) || [8]byte(fields[1:]) == [8]byte{} {
		return nil
	}
	p := &timing.Parent{SpanID: [8]byte(fields[1:]), Sampled: fields[9]&1 != 0}
	if len(state) <= maxTraceState && utf8.Valid(state) {
		p.State = string(state)
	}
	return p
}

// TraceID returns the trace's id in a W3C traceparent, or "" if it is none.
func TraceID(traceparent []byte) string {
	const start, end = len("00-"), len("00-") + 32
	if len(traceparent) <= end || traceparent[start-1] != '-' || traceparent[end] != '-' {
		return ""
	}
	id := bytes.ToLower(traceparent[start:end])
	if len(bytes.Trim(id, "0123456789abcdef")) > 0 || len(bytes.Trim(id, "0")) == 0 {
		return ""
	}
	return string(id)
}
