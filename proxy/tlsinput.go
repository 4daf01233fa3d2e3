package proxy

import (
	"errors"
	"net"

	"ttftproxy/internal/budget"
)

const (
	// usualTLSInput is one TLS record, for which tlsBytes has room.
	usualTLSInput = 16 << 10
	// tlsInputCost is the memory for each further byte: it is in two buffers, which grow by doubling.
	tlsInputCost = 3
)

var errNoRoomForHandshake = errors.New("there is no room for the handshake within limits.memory")

// tlsInput is a client's connection as crypto/tls reads it. That collects a handshake message of up to 64 KB before
// it looks at it, and never shrinks its buffers, so this charges the budget for what a client makes it hold.
type tlsInput struct {
	net.Conn
	server      *Server
	established bool
	pending     int // bytes read since the last that gave plain text
	claim       budget.Claim
}

func (in *tlsInput) Read(p []byte) (int, error) {
	n, err := in.Conn.Read(p[:min(len(p), usualTLSInput)])
	in.pending += n
	switch held := tlsInputCost * (in.pending - usualTLSInput); {
	case held <= in.claim.Bytes():
	case in.established: // it may be carrying a request, which is never refused anything
		in.claim.Set(in.server.opts.Budget, held)
	case !in.server.claimForRequest(&in.claim, held):
		return 0, errNoRoomForHandshake
	}
	return n, err
}
