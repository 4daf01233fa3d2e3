package admin

import (
	"bytes"
	"net"

	"go.uber.org/zap"

	"ttftproxy/internal/engine/feed"
)

// NoticeGRPC logs what to change when a client opens with HTTP/2 or TLS, as vLLM's default span
// exporter does. That client's own errors would not name the cause.
func NoticeGRPC(ln net.Listener, log *zap.Logger) net.Listener { return listener{ln, log} }

type listener struct {
	net.Listener
	log *zap.Logger
}

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c, log: l.log}, nil
}

type conn struct {
	net.Conn
	log   *zap.Logger
	begun bool
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.begun && n > 0 {
		c.begun = true
		const tlsHandshake = 0x16
		if p[0] == tlsHandshake || bytes.HasPrefix(p[:n], []byte("PRI * HTTP/2")) {
			c.log.Warn("a gRPC or TLS client connected to the admin listener, which takes spans over plain HTTP: set " +
				feed.ProtocolVariable + " for vLLM, and --otlp-traces-endpoint http://" + c.LocalAddr().String() + "/v1/traces")
		}
	}
	return n, err
}
