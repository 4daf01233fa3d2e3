package admin

import (
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// maxConns and the sizes below bound the listener's own memory.
	maxConns       = 256
	maxHeaderBytes = 16 << 10
	// sendBuffer bounds what the kernel keeps for a watcher that does not read, which a container is charged for too.
	sendBuffer = 128 << 10
)

// NewServer returns the server of an admin listener. It also speaks HTTP/2 without TLS, which is gRPC's.
func NewServer(handler http.Handler, log *zap.Logger) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	open := &openConns{states: map[net.Conn]connState{}}
	return &http.Server{
		Handler: handler, ErrorLog: zap.NewStdLog(log), MaxHeaderBytes: maxHeaderBytes, Protocols: &protocols, ConnState: open.change,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 4, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 64 << 10},
	}
}

// openConns makes room for a new connection by closing an idle one, or else the one that has been busy longest.
type openConns struct {
	mu      sync.Mutex
	states  map[net.Conn]connState
	changes int
}

type connState struct {
	idle  bool
	since int // in the order of the changes
}

func (s connState) goesBefore(o connState) bool {
	if s.idle != o.idle {
		return s.idle
	}
	return s.since < o.since
}

func (o *openConns) change(c net.Conn, state http.ConnState) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, known := o.states[c]
	switch {
	case state == http.StateClosed || state == http.StateHijacked:
		delete(o.states, c)
		return
	case state == http.StateNew:
		if tcp, ok := c.(*net.TCPConn); ok {
			_ = tcp.SetWriteBuffer(sendBuffer) // without it the kernel only keeps more
		}
		o.makeRoom()
	case !known:
		return
	}
	o.changes++
	o.states[c] = connState{state == http.StateIdle, o.changes}
}

func (o *openConns) makeRoom() {
	if len(o.states) < maxConns {
		return
	}
	var first net.Conn
	for c, state := range o.states {
		if first == nil || state.goesBefore(o.states[first]) {
			first = c
		}
	}
	delete(o.states, first)
	go first.Close() // it waits for the connection's goroutine, which may want this lock
}
