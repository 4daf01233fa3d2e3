package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	// replyTimeout bounds the writing of the proxy's own replies.
	replyTimeout = 30 * time.Second
	// usualHead is the size up to which a local request is answered however full the budget is.
	usualHead = 2 << 10
	// parsedHead is how many times its size a head can take as an http.Request.
	parsedHead = 32
)

// localResponse is what a net/http handler writes to. A body whose length the handler has given goes straight
// to the client, so that clients who share it need no copy each. Any other is collected.
type localResponse struct {
	fasthttp.Response
	header  http.Header
	conn    *conn
	request request
	begun   bool // the head has been sent
	left    int  // of the body, once it has
	err     error
}

func (r *localResponse) Header() http.Header { return r.header }

func (r *localResponse) WriteHeader(status int) { r.SetStatusCode(status) }

// SetWriteDeadline is for http.ResponseController.
func (r *localResponse) SetWriteDeadline(at time.Time) error {
	return r.conn.client.SetWriteDeadline(at)
}

func (r *localResponse) copyHeader() {
	for name, values := range r.header {
		for _, value := range values {
			r.Response.Header.Add(name, value)
		}
	}
}

func (r *localResponse) Write(p []byte) (n int, err error) {
	length, unknown := strconv.Atoi(r.header.Get("Content-Length"))
	if unknown != nil {
		r.AppendBody(p)
		return len(p), nil
	}
	if !r.begun {
		r.begun, r.left = true, length
		r.copyHeader()
		r.conn.prepareReply(&r.Response, r.request)
		_, r.err = r.Response.Header.WriteTo(r.conn.client.Conn)
	}
	if r.request.headOnly {
		r.left = 0
		return len(p), r.err
	}
	if r.err == nil {
		n, r.err = r.conn.client.Write(p[:min(len(p), r.left)])
		r.left -= n
	}
	return n, r.err
}

func (c *conn) serveLocal(h http.Handler, head, target []byte, r request) next {
	if len(head) > usualHead && !c.server.claimForRequest(&c.claim, parsedHead*len(head)) {
		return c.refuse(time.Now(), r, errNoMemory)
	}
	req, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(head), 512))
	if err != nil {
		return c.refuse(time.Now(), r, badRequest("the request's target or a header is malformed"))
	}
	c.enter(replying, time.Now(), nil)
	_ = c.client.SetWriteDeadline(time.Now().Add(replyTimeout))
	req.Body, req.RequestURI = http.NoBody, string(target)
	r.keepAlive = r.keepAlive && r.length == 0 && !r.http10 && !c.excess && !c.server.draining.Load()
	w := &localResponse{header: http.Header{}, conn: c, request: r}
	if req.Method != http.MethodOptions && strings.HasPrefix(req.URL.Path, "/_ttft/") {
		corsFields(r.origin, r.origin, w.header.Add)
	}
	h.ServeHTTP(w, req)
	if !w.begun {
		w.copyHeader()
		return c.reply(&w.Response, r)
	}
	if w.left > 0 {
		c.client.reset() // or the kernel would go on holding what the client has not read
		return closeNow
	}
	return c.afterReply(w.err, r)
}

func (c *conn) prepareReply(response *fasthttp.Response, r request) {
	if response.SkipBody = r.headOnly; !r.keepAlive {
		response.SetConnectionClose()
	}
}

// reply sends a response of the proxy's own.
func (c *conn) reply(response *fasthttp.Response, r request) next {
	timeout := replyTimeout
	if !c.enter(replying, time.Now(), nil) {
		timeout = drainGrace
	}
	c.prepareReply(response, r)
	_ = c.client.SetWriteDeadline(time.Now().Add(timeout))
	_, err := response.WriteTo(c.client.Conn)
	return c.afterReply(err, r)
}

func (c *conn) afterReply(err error, r request) next {
	switch {
	case err != nil || c.client.SetWriteDeadline(time.Time{}) != nil:
		return closeNow
	case r.keepAlive:
		return keepOpen
	default:
		return closeGently
	}
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
