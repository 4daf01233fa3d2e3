package proxy

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"path"
	"strings"
	"testing"

	"go.uber.org/zap"
)

type decoded struct {
	data, trailer, rest string
	done, failed        bool
}

func dechunk(text []byte, size int) (out decoded) {
	b, buf := body{length: chunked}, new(buffer)
	for len(text) > 0 && !b.done() && !out.failed {
		n := min(size, len(text))
		rest, err := b.relay(buf, text[:n], false)
		text, out.failed = text[n-len(rest):], err != nil
	}
	if out.data, out.done = string(buf.out), b.done(); out.done {
		out.trailer, out.rest = string(b.chunks.trailer), string(text)
	}
	return out
}

func TestDechunkerReadsExtensionsAndTrailers(t *testing.T) {
	text := []byte("0A ;x=\"y\"\r\n0123456789\r\n1\r\n!\r\n000\r\nA: 1\r\nContent-Length: 5\r\nB: 2\r\n\r\nnext")
	for size := 1; size <= len(text); size++ {
		if got := dechunk(text, size); got != (decoded{"0123456789!", "A: 1\r\nB: 2\r\n", "next", true, false}) {
			t.Fatalf("in pieces of %d: %+v", size, got)
		}
	}
}

func FuzzDechunker(f *testing.F) {
	for _, seed := range []string{"1\r\na\r\n0\r\n\r\n", "2;e\r\nab\r\n0\r\nA: 1\r\n\r\nrest", "1\na\n", "ffffffffffffffff\r\n"} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, text []byte, size uint8) {
		whole := dechunk(text, len(text))
		if cut := dechunk(text, int(size)+1); cut != whole {
			t.Fatalf("whole %+v, cut %+v", whole, cut)
		}
		if data, err := io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(text))); err == nil && whole.done && string(data) != whole.data {
			t.Fatalf("got %q, and net/http %q", whole.data, data)
		}
	})
}

// Whatever is forwarded must be framed by another parser exactly as the proxy framed it.
func FuzzRequestHead(f *testing.F) {
	for _, seed := range []string{chat, post + "Transfer-Encoding: chunked\r\nConnection: upgrade, te\r\nUpgrade: x\r\n\r\n", "GET / HTTP/1.0\n\n", "GET http://a/b/../%2e?c HTTP/1.0\r\n\r\n"} {
		f.Add([]byte(seed))
	}
	s := New(Options{Host: "upstream", PathPrefix: "/p", MaxHeaderBytes: 4096, MaxRequestBytes: 1 << 30}, nil, zap.NewNop())
	f.Fuzz(func(t *testing.T, text []byte) {
		head, _, _ := new(headCollector).take(bytes.TrimLeft(text, crlf), 4096)
		if head == nil {
			return
		}
		p := s.parser(head)
		defer s.release(p)
		r, refusal := s.parseRequest(p)
		if refusal != nil {
			return
		}
		sent := (&conn{server: s, address: "a"}).appendRequest(nil, p, &r)
		reader := bufio.NewReader(bytes.NewReader(sent))
		other, err := http.ReadRequest(reader)
		if err != nil {
			return
		}
		if other.ContentLength != r.length || reader.Buffered() > 0 {
			t.Fatalf("%q has length %d here and %d in net/http", sent, r.length, other.ContentLength)
		}
		if resolved := path.Clean(other.URL.Path); resolved != "*" && !strings.HasPrefix(resolved+"/", "/p/") {
			t.Fatalf("%q leads to %s", sent, resolved)
		}
	})
}
