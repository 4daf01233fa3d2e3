package proxy

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

// patience bounds every wait. No test that passes comes near it.
const patience = 20 * time.Second

// fixture is a proxy between two peers that the test drives in turn.
type fixture struct {
	*testing.T
	server   *Server
	address  string
	upstream net.Listener
	records  chan *record.Request
	logs     *observer.ObservedLogs
	peers    []net.Conn
	panics   atomic.Value // the name of the sink's method that panics
}

// each runs a test on the fast path and the portable one, and then looks for leaks.
func each(t *testing.T, test func(f *fixture), changes ...func(*Options)) {
	t.Helper()
	for _, path := range []string{"fast", "portable"} {
		t.Run(path, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/valyala/fasthttp.updateServerDate.func1"))
			f := &fixture{T: t, records: make(chan *record.Request, 1024)}
			f.upstream = f.listen("127.0.0.1:0")
			before := descriptors() - 1
			served := f.start(path == "portable", changes)
			defer func() {
				f.stop(served)
				if after := descriptors(); after > max(0, before) {
					t.Errorf("%d descriptors leaked", after-before)
				}
			}()
			test(f)
		})
	}
}

func descriptors() int {
	open, _ := os.ReadDir("/proc/self/fd")
	return len(open)
}

func (f *fixture) listen(address string) net.Listener {
	ln, err := net.Listen("tcp", address)
	f.check(err)
	return ln
}

func (f *fixture) start(portable bool, changes []func(*Options)) chan error {
	upstream := f.upstream.Addr().String()
	o := Options{
		Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", upstream) },
		Host: "upstream", ConnectTimeout: time.Hour, UpstreamIdleTimeout: time.Hour, ClientHeaderTimeout: time.Hour, ClientIdleTimeout: time.Hour,
		HoldHeaders: time.Hour, HoldPreamble: time.Hour, MaxHeaderBytes: 64 << 10, MaxEventBytes: 1 << 20, MaxConns: 100, MaxRequestBytes: 1 << 30,
		Budget: budget.New(budget.Least), UpstreamKeepAlive: defaultKeepAlive,
	}
	for _, change := range changes {
		change(&o)
	}
	core, logs := observer.New(zap.DebugLevel)
	f.server, f.logs = New(o, timing.NewMeter(time.Now(), sink{f}, timing.Options{Budget: o.Budget}), zap.New(core)), logs
	f.server.portable = portable
	f.server.keepAliveAfter.Store(int64(time.Hour))
	ln, served := f.listen("127.0.0.1:0"), make(chan error, 1)
	f.address = ln.Addr().String()
	go func() { served <- f.server.Serve(ln) }()
	return served
}

func (f *fixture) stop(served chan error) {
	f.upstream.Close()
	for _, c := range f.peers {
		c.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := errors.Join(f.server.Shutdown(ctx), <-served); err != nil {
		f.Errorf("shutdown: %v", err)
	}
	if lent, inFlight := f.server.buffers.lent.Load(), f.server.meter.Stats().InFlight; lent != 0 || inFlight != 0 {
		f.Errorf("%d buffers and %d requests leaked", lent, inFlight)
	}
	if f.server.meter.Flush(); f.server.opts.Budget.Used() != 0 && f.panics.Load() == nil {
		f.Errorf("%d bytes of the budget leaked", f.server.opts.Budget.Used())
	}
	for _, entry := range f.logs.All() {
		if line := fmt.Sprint(entry); (entry.Level >= zap.ErrorLevel && f.panics.Load() == nil) || strings.Contains(line, "secret") {
			f.Errorf("logged %s", line)
		}
	}
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

const defaultKeepAlive = 4 * time.Second

type sink struct{ *fixture }

func (s sink) trip(method string) {
	if s.panics.Load() == method {
		panic("tripped in " + method)
	}
}

func (s sink) Stream(_, _, _ string, _ map[string]string) record.Observer { s.trip("Stream"); return s }
func (s sink) Ended(r *record.Request)                                    { s.records <- r; s.trip("Ended") }
func (s sink) FirstToken(time.Duration)                                   { s.trip("FirstToken") }
func (s sink) Gap(time.Duration)                                          { s.trip("Gap") }
func (sink) FirstChunk(time.Duration)                                     {}
func (sink) Delay(time.Duration)                                          {}
func (sink) Step(time.Duration)                                           {}
func (sink) Ledger(*record.Ledger)                                        {}
func (sink) Revised(*record.Request)                                      {}
func (sink) Settled(*record.Request)                                      {}
func (sink) Engine(*record.Engine)                                        {}

func (f *fixture) outcome(want record.Outcome) *record.Request {
	f.Helper()
	select {
	case r := <-f.records:
		if r.Outcome != want {
			f.Errorf("the outcome is %s, want %s", r.Outcome, want)
		}
		return r
	case <-time.After(patience):
		f.Fatalf("no request ended, want %s", want)
		return nil
	}
}

// peer is a client or an upstream.
type peer struct {
	*fixture
	conn   net.Conn
	reader *bufio.Reader
}

func (f *fixture) peer(c net.Conn, err error) *peer {
	f.Helper()
	f.check(err)
	f.check(c.SetDeadline(time.Now().Add(patience)))
	f.peers = append(f.peers, c)
	return &peer{f, c, bufio.NewReader(c)}
}

func (f *fixture) dial() *peer { return f.peer(net.Dial("tcp", f.address)) }

func (f *fixture) accept() *peer {
	f.Helper()
	f.check(f.upstream.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	return f.peer(f.upstream.Accept())
}

func (p *peer) send(parts ...string) *peer {
	p.Helper()
	_, err := io.WriteString(p.conn, strings.Join(parts, ""))
	p.check(err)
	return p
}

// pour sends in the background, for as long as the other side takes it.
func (p *peer) pour(parts ...string) {
	go func() { _, _ = io.WriteString(p.conn, strings.Join(parts, "")) }()
}

func (p *peer) head() (head string) {
	p.Helper()
	for !strings.HasSuffix(head, "\r\n\r\n") {
		line, err := p.reader.ReadString('\n')
		p.check(err)
		head += line
	}
	return head
}

func (p *peer) read(from io.Reader, want string) {
	p.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(from, got); err != nil || string(got) != want {
		p.Fatalf("read %.200q, %v; want %.200q", got[:n], err, want)
	}
}

func (p *peer) expect(want string) { p.Helper(); p.read(p.reader, want) }

// expectClosed discards what is left, up to a close or reset.
func (p *peer) expectClosed() {
	p.Helper()
	if _, err := io.Copy(io.Discard, p.reader); isTimeout(err) {
		p.Fatal("the connection is still open")
	}
}

func (p *peer) reset() {
	_ = p.conn.(*net.TCPConn).SetLinger(0)
	p.conn.Close()
}

type reply struct {
	*peer
	Status          int
	Header, Trailer http.Header
	body            io.Reader
}

func (p *peer) response() reply {
	p.Helper()
	r, err := http.ReadResponse(p.reader, nil) //nolint:bodyclose // closing would read the stream to its end
	p.check(err)
	return reply{p, r.StatusCode, r.Header, r.Trailer, r.Body}
}

func (r reply) expect(want string) { r.Helper(); r.read(r.body, want) }

func (r reply) expectEnd(want string) {
	r.Helper()
	if got, err := io.ReadAll(r.body); err != nil || string(got) != want {
		r.Fatalf("the body ends with %.200q, %v; want %.200q", got, err, want)
	}
}

func (r reply) expectBroken() {
	r.Helper()
	if _, err := io.Copy(io.Discard, r.body); err == nil || isTimeout(err) {
		r.Fatalf("the body ended with %v, want it broken", err)
	}
}

func (p *peer) expectError(status int, cause string) {
	p.Helper()
	r := p.response()
	var body struct {
		Error struct{ Message, Type, Code string }
	}
	p.check(json.NewDecoder(r.body).Decode(&body))
	if e := body.Error; r.Status != status || !strings.Contains(e.Message, cause) || e.Type == "" || e.Code == "" || strings.Contains(e.Message, "secret") {
		p.Errorf("got %d %+v, want %d naming %q", r.Status, e, status, cause)
	}
	p.expectClosed()
}

const (
	post       = "POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer secret\r\n"
	chat       = post + "Content-Length: 2\r\n\r\n{}"
	streamHead = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
	emptyOK    = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
	role       = `data: {"id":"c","model":"m","choices":[{"delta":{"role":"assistant"}}]}` + "\n\n"
	done       = "data: [DONE]\n\n"
	lastChunk  = "0\r\n\r\n"
)

func token(text string) string {
	return `data: {"id":"c","model":"m","choices":[{"delta":{"content":"` + text + `"}}]}` + "\n\n"
}

func chunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

// request sends a request with the body "{}", and has the upstream read it.
func (f *fixture) request(text string) (client, upstream *peer) {
	f.Helper()
	client, upstream = f.dial().send(text), f.accept()
	upstream.head()
	upstream.expect("{}")
	return client, upstream
}

// stream runs a request up to its first token.
func (f *fixture) stream() (r reply, upstream *peer) {
	f.Helper()
	client, upstream := f.request(chat)
	upstream.send(streamHead, chunk(token("a")))
	r = client.response()
	r.expect(token("a"))
	return r, upstream
}

func (r reply) finish(upstream *peer) *record.Request {
	r.Helper()
	upstream.send(chunk(done), lastChunk)
	r.expectEnd(done)
	return r.outcome(record.OK)
}

func noHold(o *Options) { o.HoldHeaders = 0 }
