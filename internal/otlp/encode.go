package otlp

import (
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	sdkresource "go.opentelemetry.io/otel/sdk/resource"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"ttftproxy/internal/polite"
)

// maxResources bounds the memory of a batch that is passed on. An engine's has one.
const maxResources = 4096

func appendMessage(dst []byte, number protowire.Number, message []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), message)
}

// add appends one request's spans, as fields of a ScopeSpans. Marshalling a whole batch at once would delay tokens.
func (b *batch) add(spans []*trace.Span) {
	polite.Pause()
	b.bytes, _ = proto.MarshalOptions{}.MarshalAppend(b.bytes, &trace.ScopeSpans{Spans: spans}) // it fails only on text that is not UTF-8
	b.spans += len(spans)
}

// envelope is the fields that say whose the proxy's spans are.
type envelope struct{ resource, scope []byte }

// newEnvelope lets OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override the proxy's own names.
func newEnvelope(version, instance string) (e envelope) {
	own := sdkresource.NewSchemaless(
		attribute.String("service.name", "ttftproxy"), attribute.String("service.version", version), attribute.String("service.instance.id", instance))
	merged, _ := sdkresource.Merge(own, sdkresource.Environment()) // it fails only on two schemas
	var a attributes
	for _, pair := range merged.Attributes() {
		a.text(textValue(string(pair.Key)).GetStringValue(), pair.Value.AsString())
	}
	e.resource, _ = proto.Marshal(&trace.ResourceSpans{Resource: &resource.Resource{Attributes: a}})
	e.scope, _ = proto.Marshal(&trace.ScopeSpans{Scope: &common.InstrumentationScope{Name: "ttftproxy", Version: version}})
	return e
}

// around makes an export request of what add has collected.
func (e envelope) around(spans batch) batch {
	inResource := appendMessage(slices.Clone(e.resource), scopeSpansField, append(spans.bytes, e.scope...))
	return batch{appendMessage(nil, resourceSpansField, inResource), spans.spans}
}

// resources returns the batch as the client takes it. Unless they must be parsed, each holds its bytes as fields
// unknown to it, which are written out as they came.
func (b batch) resources(parsed bool) (all []*trace.ResourceSpans, _ error) {
	if parsed {
		var whole trace.TracesData
		err := proto.Unmarshal(b.bytes, &whole)
		return whole.GetResourceSpans(), err
	}
	var w walker
	for f := range w.fields(b.bytes) {
		if len(all) == maxResources {
			return nil, errors.New("a batch of the engine's has too many resources")
		}
		if f.number == resourceSpansField {
			one := new(trace.ResourceSpans)
			one.ProtoReflect().SetUnknown(f.bytes)
			all = append(all, one)
		}
	}
	return all, nil
}
