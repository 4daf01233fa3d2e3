//go:build lab

package lab

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"ttftproxy/test/rig"
)

// tap sits between the proxy and the lab, and keeps every byte that the lab sends. Two calls to
// vLLM can differ, since it merges chunks when it is late, so a reply is compared only with itself.
// Calls must not overlap.
type tap struct {
	mu   sync.Mutex
	sent bytes.Buffer
}

// reply is a reply as one side sent it, or as the other got it.
type reply struct {
	Status int
	Body   string
}

func startTappedProxy(t *testing.T) (*rig.Proxy, *tap) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	wire := &tap{}
	go func() {
		for {
			proxy, err := listener.Accept()
			if err != nil {
				return
			}
			go wire.relay(proxy)
		}
	}()
	return startProxyBefore(t, "http://"+listener.Addr().String(), "TTFTPROXY_ENGINE_METRICS_URL="+lab.URL+"/metrics"), wire
}

// relay copies both ways until either side closes. A fault shows as a failed call.
func (w *tap) relay(proxy net.Conn) {
	defer proxy.Close()
	vllm, err := net.Dial("tcp", strings.TrimPrefix(lab.URL, "http://"))
	if err != nil {
		return
	}
	requests, replies := bufio.NewReader(proxy), io.Writer(proxy)
	if carriesClients(requests) {
		replies = io.MultiWriter(w, proxy) // kept first, so that the tap has whatever a client has
	}
	go func() {
		defer vllm.Close()
		_, _ = io.Copy(vllm, requests)
	}()
	_, _ = io.Copy(replies, vllm)
}

// carriesClients tells a connection of the relay, whose requests have Via, from one on which the proxy asks what the engine is.
func carriesClients(requests *bufio.Reader) bool {
	_, _ = requests.Peek(1)
	head, _ := requests.Peek(requests.Buffered())
	return bytes.Contains(head, []byte("\r\nVia: "))
}

func (w *tap) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent.Write(p)
}

// take returns the replies that the lab has sent since the last take.
func (w *tap) take(t *testing.T) (replies []reply) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := bufio.NewReader(&w.sent)
	for sent.Buffered()+w.sent.Len() > 0 {
		response, err := http.ReadResponse(sent, nil)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		replies = append(replies, reply{response.StatusCode, string(body)})
	}
	return replies
}
