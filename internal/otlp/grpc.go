package otlp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"go.uber.org/zap"
)

// ExportPath is the one gRPC method of OTLP's trace service. A call of it is one message each way over HTTP/2,
// which net/http speaks. Serving it that way lets it share the admin listener's port, token and budget.
const ExportPath = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

const grpcType = "application/grpc"

// frameHead is whether a message is compressed, and then its length.
type frameHead [5]byte

// ServeGRPC serves ExportPath.
func (rc *Receiver) ServeGRPC(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), grpcType) {
		http.Error(w, "this route is for gRPC; send OTLP over HTTP to /v1/traces", http.StatusUnsupportedMediaType)
		return
	}
	w.Header().Set("Content-Type", grpcType)
	w.Header().Set("Grpc-Accept-Encoding", "gzip")
	if refused := rc.takeFrame(r); refused != nil {
		rc.log.Warn("refused a batch of spans", zap.String("cause", refused.message))
		w.Header().Set("Grpc-Status", strconv.Itoa(refused.code))
		w.Header().Set("Grpc-Message", url.PathEscape(refused.message))
		return
	}
	w.Header().Set("Trailer", "Grpc-Status")
	_, _ = w.Write(make([]byte, len(frameHead{}))) // an empty message is success; it fails only if the sender has gone
	w.Header().Set("Grpc-Status", "0")
}

func (rc *Receiver) takeFrame(r *http.Request) *refusal {
	body, coding := r.Body, r.Header.Get("Grpc-Encoding")
	var head frameHead
	if _, err := io.ReadFull(body, head[:]); err != nil {
		return badBatch(fmt.Errorf("the call has no message: %w", err))
	}
	switch {
	case head[0] == 0:
		coding = ""
	case coding == "":
		return badBatch(errors.New("the message is compressed, and grpc-encoding does not say how"))
	}
	return rc.take(r, &frame{body, int64(binary.BigEndian.Uint32(head[1:]))}, coding, false)
}

// frame reads a message of a known length. One that ends early is an error, since the start of a batch can be a batch too.
type frame struct {
	io.Reader
	left int64
}

func (f *frame) Read(p []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	n, err := f.Reader.Read(p[:min(int64(len(p)), f.left)])
	if f.left -= int64(n); err == io.EOF && f.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
