package measure

import (
	"bytes"

	"ttftproxy/internal/label"
	"ttftproxy/timing"
)

const maxRequestID = 128

// Sender reads a request's own ids, given a way to get the value of a header.
func Sender(header func(name string) []byte) timing.Sender {
	return timing.Sender{RequestID: label.Bounded(header("x-request-id"), maxRequestID), TraceID: TraceID(header("traceparent"))}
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
