package compat

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const chatPath = "/v1/chat/completions"

// call is one request. The scenario plays both its ends, in turns, so that the order of events is fixed.
type call struct {
	*proxy
	client, server net.Conn
	fromProxy      *bufio.Reader
	response       *http.Response // nil until the client has read the headers
	body           *bufio.Reader
}

// send writes raw bytes to the proxy, on a new connection.
func (p *proxy) send(request string) *call {
	p.t.Helper()
	client, err := net.Dial("tcp", strings.TrimPrefix(p.process.URL, "http://"))
	check(p.t, err)
	p.t.Cleanup(func() { client.Close() })
	check(p.t, client.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(client, request)
	check(p.t, err)
	return &call{proxy: p, client: client, fromProxy: bufio.NewReader(client)}
}

func postTo(path string) string {
	return "POST " + path + " HTTP/1.1\r\nHost: proxy\r\nConnection: close\r\nTE: trailers\r\nContent-Length: 2\r\n\r\n{}"
}

// post returns once the request has reached the upstream.
func (p *proxy) post(path string) *call {
	p.t.Helper()
	c := p.send(strings.Replace(postTo(path), "Host:", p.headers+"Host:", 1))
	select {
	case c.server = <-p.vllm.posts:
		p.t.Cleanup(func() { c.server.Close() })
	case <-time.After(patience):
		p.t.Fatalf("POST %s did not reach the upstream", path)
	}
	return c
}

// What the upstream does.

func (c *call) write(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.server, text)
	check(c.t, err)
}

func (c *call) writeWhole(status int, body string) {
	c.write(fmt.Sprintf("HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		status, http.StatusText(status), len(body), body))
}

// stream starts a chat request, and answers it with the headers of a stream.
func (p *proxy) stream() *call {
	c := p.post(chatPath)
	c.write("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
	return c
}

func (c *call) writeEvent(data string) {
	event := "data: " + data + "\n\n"
	c.write(fmt.Sprintf("%x\r\n%s\r\n", len(event), event))
}

// chunk is a chat event with the given members.
func chunk(members string) string {
	return `{"id":"chatcmpl-1","object":"chat.completion.chunk","model":"m",` + members + `}`
}

func token(choice int) string {
	return chunk(fmt.Sprintf(`"choices":[{"index":%d,"delta":{"content":"a"}}]`, choice))
}

// What the client does.

func (c *call) readHeaders() {
	c.t.Helper()
	if c.response != nil {
		return
	}
	response, err := http.ReadResponse(c.fromProxy, nil) //nolint:bodyclose // the connection is closed
	check(c.t, err)
	c.response, c.body = response, bufio.NewReader(response.Body)
	if id := response.Header.Get("X-Timing-Id"); id != "" {
		c.ids = append(c.ids, id)
	}
}

// readToEnd returns the rest of the body, once the proxy has closed the connection.
func (c *call) readToEnd() []byte {
	c.t.Helper()
	c.readHeaders()
	body, err := io.ReadAll(c.body)
	check(c.t, err)
	c.awaitClose()
	return body
}

func (c *call) awaitClose() {
	_, _ = io.Copy(io.Discard, c.fromProxy) // a reset is as good as a close
	c.client.Close()
}

// readError notes one of the proxy's own errors.
func (c *call) readError() {
	c.t.Helper()
	body := c.readToEnd()
	var reply struct{ Error struct{ Type, Code string } }
	check(c.t, json.Unmarshal(body, &reply))
	c.note("error %d %s %s", c.response.StatusCode, reply.Error.Code, reply.Error.Type)
	c.noteJSON("error", body)
	c.noteHeaders("error")
}

// noteHeaders notes the timing headers and trailers, and the names in Server-Timing.
func (c *call) noteHeaders(replyKind string) {
	for place, fields := range map[string]http.Header{"header": c.response.Header, "trailer": c.response.Trailer} {
		for name := range fields {
			if strings.HasPrefix(name, "X-") {
				c.note("%s %s %s", place, replyKind, name)
			}
		}
		for _, line := range fields.Values("Server-Timing") {
			for metric := range strings.SplitSeq(line, ",") {
				name, parameters, _ := strings.Cut(strings.TrimSpace(metric), ";dur=")
				c.note("%s %s Server-Timing %s", place, replyKind, name)
				if strings.Contains(parameters, "desc=inferred") {
					c.note("%s %s Server-Timing %s desc=inferred", place, replyKind, name)
				}
			}
		}
	}
}

// What both do.

// pass sends each event only when the client has read the one before.
func (c *call) pass(events ...string) {
	c.t.Helper()
	for _, event := range events {
		c.writeEvent(event)
		c.readHeaders()
		for line := ""; line != "data: "+event+"\n"; {
			var err error
			line, err = c.body.ReadString('\n')
			check(c.t, err)
		}
	}
}

// end closes a stream properly.
func (c *call) end() {
	c.t.Helper()
	c.pass("[DONE]")
	c.write("0\r\n\r\n")
	c.readToEnd()
	c.noteHeaders("stream")
}
