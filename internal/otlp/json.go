package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"

	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// memoryOfJSON is the most that converting a batch takes. Each object becomes a struct, of which a span's is the largest.
func memoryOfJSON(text []byte) int { return 3*len(text) + 320*bytes.Count(text, []byte("{")) }

// fromJSON converts an export request to protobuf.
func fromJSON(text []byte) ([]byte, error) {
	var batch trace.TracesData
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: 64}).Unmarshal(text, &batch); err != nil {
		return nil, fmt.Errorf("the batch is not OTLP in JSON: %.200w", err)
	}
	for _, resource := range batch.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				if !mendIDs(span) {
					return nil, errors.New("the batch is not OTLP in JSON: a trace's or span's id is not in hex")
				}
			}
		}
	}
	return proto.Marshal(&batch)
}

// mendIDs reads a span's ids again. OTLP writes them in hex, which protojson has taken for base64.
func mendIDs(span *trace.Span) (inHex bool) {
	ids := []*[]byte{&span.TraceId, &span.SpanId, &span.ParentSpanId}
	for _, link := range span.GetLinks() {
		ids = append(ids, &link.TraceId, &link.SpanId)
	}
	for _, id := range ids {
		var err error
		if *id, err = hex.DecodeString(base64.StdEncoding.EncodeToString(*id)); err != nil {
			return false
		}
	}
	return true
}
