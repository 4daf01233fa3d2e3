package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/valyala/fasthttp"
)

// replyTimeout bounds the writing of the proxy's own replies.
const replyTimeout = 30 * time.Second

// localResponse collects what a net/http handler writes.
type localResponse struct {
	fasthttp.Response
	header http.Header
}

func (r *localResponse) Header() http.Header { return r.header }

func (r *localResponse) WriteHeader(status int) { r.SetStatusCode(status) }

func (r *localResponse) Write(p []byte) (int, error) {
	r.AppendBody(p)
	return len(p), nil
}

func (c *conn) serveLocal(h http.Handler, head []byte, r request) next {
	req, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return c.refuse(time.Now(), r, badRequest("the request is malformed"))
	}
	c.enter(replying, time.Now(), nil)
	req.Body = http.NoBody
	w := &localResponse{header: http.Header{}}
	h.ServeHTTP(w, req)
	for name, values := range w.header {
		for _, value := range values {
			w.Response.Header.Add(name, value)
		}
	}
	r.keepAlive = r.keepAlive && r.length == 0 && !r.http10 && !c.server.draining.Load()
	return c.reply(&w.Response, r)
}

// reply sends a response of the proxy's own.
func (c *conn) reply(response *fasthttp.Response, r request) next {
	timeout := replyTimeout
	if !c.enter(replying, time.Now(), nil) {
		timeout = drainGrace
	}
	if response.SkipBody = r.headOnly; !r.keepAlive {
		response.SetConnectionClose()
	}
	_ = c.client.SetWriteDeadline(time.Now().Add(timeout))
	_, err := response.WriteTo(c.client.Conn)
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
