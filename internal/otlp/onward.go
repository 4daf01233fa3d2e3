package otlp

import (
	"errors"

	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"ttftproxy/internal/budget"
)

const (
	// queuedBatches and queuedBytes bound the engine's spans that wait for the collector.
	queuedBatches, queuedBytes = 1024, 16 << 20
	// maxResources bounds the memory of a batch that is passed on. An engine's has one.
	maxResources = 4096
)

// batch is an export request of the engine's, in protobuf.
type batch struct {
	bytes []byte
	spans int
}

// PassOn keeps a batch of the engine's, to send it as it is.
func (s *Sender) PassOn(bytes []byte, spans int) {
	b := batch{bytes, spans}
	fits := s.bytes.Add(int64(cap(bytes))) <= int64(max(queuedBytes, cap(bytes)))
	if fits && s.Budget.Take(s.memoryOf(b), budget.Queued) {
		select {
		case s.batches <- b:
			return
		default:
			s.Budget.Add(-s.memoryOf(b))
		}
	}
	s.bytes.Add(-int64(cap(bytes)))
	s.dropped.WithLabelValues(ofEngine, queueFull).Add(float64(spans))
}

// memoryOf is what a batch takes at most. It is copied to be sent, and for JSON it must be unmarshalled.
func (s *Sender) memoryOf(b batch) int {
	if s.target.Protocol == protocolJSON {
		return cap(b.bytes) + 100*len(b.bytes)
	}
	return cap(b.bytes) + len(b.bytes)
}

// passBatches sends them until the sender is closing and none is left.
func (s *Sender) passBatches() {
	for {
		select {
		case b := <-s.batches:
			resources, err := b.resources(s.target.Protocol == protocolJSON)
			if err == nil {
				err = s.client.UploadTraces(s.sending, resources)
			}
			s.count(ofEngine, b.spans, err)
			s.bytes.Add(-int64(cap(b.bytes)))
			s.Budget.Add(-s.memoryOf(b))
		case <-s.closing:
			if len(s.batches) == 0 {
				return
			}
		}
	}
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
