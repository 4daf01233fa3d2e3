package proxy

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/zap"

	"ttftproxy/internal/budget"
)

// stalling is a client that sends some bytes, and then says that they have all been read.
type stalling struct {
	net.Conn
	text    *bytes.Reader
	stalled func()
}

func (s stalling) Read(p []byte) (int, error) {
	if s.text.Len() == 0 {
		s.stalled()
	}
	return s.text.Read(p)
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestHandshakesThatStallTakeNoMoreThanTheyClaim(t *testing.T) {
	hello := append([]byte{1, 0, 0xff, 0}, make([]byte, 60_000)...) // a ClientHello that says it is longer
	var records []byte
	for part := range slices.Chunk(hello, 16<<10) {
		records = append(append(records, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	b := budget.New(budget.Least)
	s := New(Options{TLS: new(tls.Config), Budget: b, MaxConns: 1000}, nil, zap.NewNop())
	before, release := liveHeap(), make(chan struct{})
	for range 400 {
		settled := make(chan struct{}, 2) // it has stalled, or been closed
		ours, theirs := net.Pipe()
		go func() {
			_, _ = io.Copy(io.Discard, theirs)
			settled <- struct{}{}
		}()
		s.admit(stalling{ours, bytes.NewReader(records), func() {
			settled <- struct{}{}
			<-release
		}})
		<-settled
	}
	if held := liveHeap() - before; held > b.Used() || b.Used() > b.Heap() {
		t.Errorf("they hold %d bytes, and have claimed %d", held, b.Used())
	}
	close(release)
	if s.running.Wait(); b.Used() != 0 {
		t.Errorf("%d bytes were not given back", b.Used())
	}
}
