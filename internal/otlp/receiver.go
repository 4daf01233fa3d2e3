package otlp

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const protobufType, jsonType = "application/x-protobuf", "application/json"

// refusal is why a batch is not taken, with the status that each protocol has for that.
type refusal struct {
	status, code int
	message      string
}

// gRPC's codes.
const invalidArgument, resourceExhausted, unimplemented, unavailable = 3, 8, 12, 14

var noRoom = &refusal{http.StatusServiceUnavailable, unavailable, "there is no room for the batch just now, within limits.memory"}

func badBatch(err error) *refusal {
	return &refusal{http.StatusBadRequest, invalidArgument, err.Error()}
}

// encode returns the refusal as a google.rpc.Status.
func (r *refusal) encode(contentType string) (body []byte) {
	if contentType == jsonType {
		body, _ = json.Marshal(map[string]any{"code": r.code, "message": r.message})
		return body
	}
	body = protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(r.code))
	return protowire.AppendString(protowire.AppendTag(body, 2, protowire.BytesType), strings.ToValidUTF8(r.message, "?"))
}

// Receiver takes batches of spans.
type Receiver struct {
	maxBytes int
	budget   *budget.Budget
	log      *zap.Logger
	accept   func([]record.Span)
	onward   *Sender
	decoding chan struct{}
}

// NewReceiver returns a Receiver that gives accept the spans of the engine's requests. onward, if set,
// passes on each whole batch.
func NewReceiver(maxBytes int, b *budget.Budget, accept func([]record.Span), onward *Sender, log *zap.Logger) *Receiver {
	return &Receiver{maxBytes: maxBytes, budget: b, log: log, accept: accept, onward: onward, decoding: make(chan struct{}, 1)}
}

// ServeHTTP serves OTLP over HTTP, in protobuf or JSON.
func (rc *Receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	refused := &refusal{http.StatusUnsupportedMediaType, invalidArgument, "spans must be " + protobufType + " or " + jsonType}
	if kind == protobufType || kind == "application/protobuf" || kind == jsonType {
		refused = rc.take(r, r.Body, r.Header.Get("Content-Encoding"), kind == jsonType)
	}
	replyType, reply := protobufType, []byte(nil) // an empty message is success
	if kind == jsonType {
		replyType, reply = jsonType, []byte("{}")
	}
	w.Header().Set("Content-Type", replyType)
	if refused != nil {
		rc.log.Warn("refused a batch of spans", zap.String("cause", refused.message))
		if refused == noRoom {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(refused.status)
		reply = refused.encode(replyType)
	}
	_, _ = w.Write(reply) // fails only if the sender has gone
}

// take reads a batch, and hands its spans on.
func (rc *Receiver) take(r *http.Request, body io.Reader, coding string, isJSON bool) *refusal {
	if rc.onward != nil && r.Header.Get(senderHeader) == rc.onward.name {
		return badBatch(errors.New("otlp.endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT, points at this proxy itself"))
	}
	var claim budget.Claim
	defer claim.Set(rc.budget, 0)
	batch, refused := rc.read(body, coding, &claim)
	if refused != nil {
		return refused
	}
	rc.decoding <- struct{}{}
	defer func() { <-rc.decoding }()
	var err error
	if isJSON {
		if memory := memoryOfJSON(batch); memory > rc.budget.EngineBytes() {
			return &refusal{http.StatusRequestEntityTooLarge, resourceExhausted, "in JSON the batch is too large for limits.memory; send smaller ones, or protobuf"}
		} else if !claim.Resize(rc.budget, claim.Bytes()+memory, budget.Spans) {
			return noRoom
		}
		if batch, err = fromJSON(batch); err != nil {
			return badBatch(err)
		}
	}
	count, err := Decode(batch, rc.accept)
	if err != nil {
		return badBatch(err)
	}
	if rc.onward != nil && count > 0 {
		rc.onward.PassOn(batch, count)
	}
	return nil
}

func (rc *Receiver) read(body io.Reader, coding string, claim *budget.Claim) (batch []byte, _ *refusal) {
	const unzipper = 64 << 10
	switch strings.ToLower(coding) {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return nil, badBatch(fmt.Errorf("the batch is not gzip: %w", err))
		}
		body = unzipped
	default:
		return nil, &refusal{http.StatusUnsupportedMediaType, unimplemented, "the only compression for spans is gzip"}
	}
	for body = (budget.PacedReader{Reader: body}); len(batch) <= rc.maxBytes; {
		if len(batch) == cap(batch) {
			size := min(2*len(batch)+8<<10, rc.maxBytes+1)
			if !claim.Resize(rc.budget, size+unzipper, budget.Spans) {
				return nil, noRoom
			}
			batch = slices.Grow(batch, size-len(batch))
		}
		n, err := body.Read(batch[len(batch):cap(batch)])
		batch = batch[:len(batch)+n]
		if err == io.EOF && len(batch) <= rc.maxBytes {
			return batch, nil
		} else if err != nil && err != io.EOF {
			return nil, badBatch(fmt.Errorf("the batch broke off: %w", err))
		}
	}
	return nil, &refusal{http.StatusRequestEntityTooLarge, resourceExhausted, fmt.Sprintf("the batch is larger than limits.span_batch_size (%d bytes)", rc.maxBytes)}
}
