package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"ttftproxy/internal/polite"
)

// maxJSONPart bounds one span, resource or scope in JSON. Each is unmarshalled whole, to up to 40 times its size.
const maxJSONPart = 128 << 10

// part says how one member of a JSON object becomes a field. With neither members nor a message it is a string.
type part struct {
	number   protowire.Number
	repeated bool
	members  map[string]part      // of an object that is converted a member at a time
	message  func() proto.Message // of one that is converted whole
}

var exportRequest = map[string]part{
	"resourceSpans": {number: resourceSpansField, repeated: true, members: map[string]part{
		"resource":  {number: 1, message: func() proto.Message { return new(resource.Resource) }},
		"schemaUrl": {number: 3},
		"scopeSpans": {number: scopeSpansField, repeated: true, members: map[string]part{
			"scope":     {number: 1, message: func() proto.Message { return new(common.InstrumentationScope) }},
			"schemaUrl": {number: 3},
			"spans":     {number: spansField, repeated: true, message: func() proto.Message { return new(trace.Span) }},
		}},
	}},
}

// fromJSON converts an export request to protobuf, a span at a time.
func fromJSON(text []byte) ([]byte, error) {
	decoder := json.NewDecoder(polite.Reader{Reader: bytes.NewReader(text)})
	batch, err := convertObject(decoder, exportRequest)
	if err == nil && len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		err = errors.New("something follows its end")
	}
	if err != nil {
		return nil, fmt.Errorf("the batch is not OTLP in JSON: %.200w", err)
	}
	return batch, nil
}

// enter steps into an object or an array. It reports false for null.
func enter(d *json.Decoder, opening json.Delim) (bool, error) {
	token, err := d.Token()
	if err == nil && token != nil && token != opening {
		err = fmt.Errorf("want %v at byte %d", opening, d.InputOffset())
	}
	return token == opening, err
}

func convertObject(d *json.Decoder, members map[string]part) (message []byte, err error) {
	if entered, err := enter(d, '{'); !entered {
		return nil, err
	}
	for d.More() && err == nil {
		var key json.Token
		if key, err = d.Token(); err != nil {
			break
		}
		name, _ := key.(string)
		switch p, known := members[name]; {
		case !known:
			err = d.Decode(new(json.RawMessage))
		case p.repeated:
			message, err = p.appendEach(message, d)
		default:
			message, err = p.appendOne(message, d)
		}
	}
	if err == nil {
		_, err = d.Token()
	}
	return message, err
}

func (p part) appendEach(message []byte, d *json.Decoder) (_ []byte, err error) {
	if entered, err := enter(d, '['); !entered {
		return message, err
	}
	for d.More() && err == nil {
		message, err = p.appendOne(message, d)
	}
	if err == nil {
		_, err = d.Token()
	}
	return message, err
}

func (p part) appendOne(message []byte, d *json.Decoder) (_ []byte, err error) {
	polite.Pause()
	var value []byte
	switch {
	case p.members != nil:
		value, err = convertObject(d, p.members)
	case p.message != nil:
		value, err = convertWhole(d, p.message())
	default:
		var text string
		err = d.Decode(&text)
		value = []byte(text)
	}
	return protowire.AppendBytes(protowire.AppendTag(message, p.number, protowire.BytesType), value), err
}

func convertWhole(d *json.Decoder, m proto.Message) ([]byte, error) {
	var text json.RawMessage
	if err := d.Decode(&text); err != nil || string(text) == "null" {
		return nil, err
	}
	if len(text) > maxJSONPart {
		return nil, fmt.Errorf("one span or resource is over %d KiB; send it as protobuf", maxJSONPart>>10)
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: 64}).Unmarshal(text, m); err != nil {
		return nil, err
	}
	if span, ok := m.(*trace.Span); ok {
		ids := []*[]byte{&span.TraceId, &span.SpanId, &span.ParentSpanId}
		for _, link := range span.GetLinks() {
			ids = append(ids, &link.TraceId, &link.SpanId)
		}
		for _, id := range ids {
			if err := mendID(id); err != nil {
				return nil, err
			}
		}
	}
	return proto.Marshal(m)
}

// mendID reads an id again. OTLP writes ids in hex, which protojson has taken for base64.
func mendID(id *[]byte) (err error) {
	if *id, err = hex.DecodeString(base64.StdEncoding.EncodeToString(*id)); err != nil {
		return errors.New("a trace's or span's id is not in hex")
	}
	return nil
}
