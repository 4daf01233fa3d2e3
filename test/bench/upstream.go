//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"ttftproxy/test/rig"
)

const (
	streamHead = "HTTP/1.1 200 OK\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: uvicorn\r\n" +
		"content-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"
	envelope  = `data: {"id":"chatcmpl-06f558119da3473c895cca116d5f01e7","object":"chat.completion.chunk","created":1798169434,"model":"lab","choices":`
	lastChunk = "0\r\n\r\n"
	// stampMark starts the time at which an event was written, which is its text.
	stampMark   = '@'
	stampDigits = 19
)

func part(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

func chunk(event string) string { return part(event + "\n\n") }

func delta(fields string) string {
	return chunk(envelope + `[{"index":0,"delta":{` + fields + `},"logprobs":null,"finish_reason":null,"token_ids":null}]}`)
}

var (
	roleChunk  = delta(`"role":"assistant","content":""`)
	firstToken = delta(`"content":"First"`)
	stampToken = delta(`"content":"` + string(stampMark) + strings.Repeat("0", stampDigits) + `"`)
	tokenIDs   = part(strings.Repeat(",1234567", 8<<10))
	flood      = strings.Repeat(firstToken, 1000)
	doneChunk  = chunk("data: [DONE]")
	wholeReply = streamHead + roleChunk + firstToken + strings.Repeat(stampToken, 50) + doneChunk + lastChunk
)

// request is a chat request of about 1 KB that tells the upstream how to behave.
func request(behaviour string) string {
	return requestWith(behaviour, bodyOf(160))
}

func bodyOf(words int) string {
	return `{"model":"lab","stream":true,"messages":[{"role":"user","content":"` + strings.Repeat("word ", words) + `"}]}`
}

func requestWith(behaviour, body string) string {
	return "POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nUser-Agent: bench\r\nAccept: application/json\r\nAuthorization: Bearer none\r\n" +
		"Content-Type: application/json\r\nX-Team: chat\r\nX-Behaviour: " + behaviour + "\r\nContent-Length: " + strconv.Itoa(len(body)) + "\r\n\r\n" + body
}

// upstream is a scripted stand-in for vLLM, with its wire format and its metrics.
type upstream struct {
	net.Listener
	address string
	metrics []byte
	steps   stepper
	paced   chan net.Conn // streams that have had their first token, for the pacer
}

func startUpstream() (u *upstream, err error) {
	u = &upstream{paced: make(chan net.Conn)}
	if u.metrics, err = os.ReadFile(rig.Root("internal", "feed", "testdata", "0.10.2.prom")); err != nil {
		return nil, err
	}
	if u.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	u.address = u.Addr().String()
	go func() {
		for c, err := u.Accept(); err == nil; c, err = u.Accept() {
			go u.serve(c)
		}
	}()
	return u, nil
}

func (u *upstream) serve(c net.Conn) {
	// A write that fails shows in the next read, and in what the client gets.
	write := func(parts ...string) {
		for _, part := range parts {
			_, _ = io.WriteString(c, part)
		}
	}
	for reader := bufio.NewReader(c); ; {
		r, err := http.ReadRequest(reader)
		if err != nil {
			c.Close()
			return
		}
		size, _ := io.Copy(io.Discard, r.Body)
		switch r.Header.Get("X-Behaviour") {
		case "paced":
			write(streamHead, roleChunk, firstToken)
			u.paced <- c
			return
		case "short":
			write(streamHead, roleChunk, firstToken, doneChunk, lastChunk)
		case "at once":
			write(wholeReply)
		case "stepped":
			write(streamHead)
			u.steps.serve(c)
			write(doneChunk, lastChunk)
		case "named": // a short one, from the model that the request names
			token := chunk(`data: {"model":"` + r.Header.Get("X-Model") + `","choices":[{"delta":{"content":"First"}}]}`)
			write(streamHead+token, token, token+doneChunk+lastChunk)
		case "tokens":
			write(streamHead, roleChunk, firstToken)
			for range 20 {
				time.Sleep(10 * time.Millisecond)
				write(stampToken)
			}
			write(doneChunk, lastChunk)
		case "huge event", "endless event":
			write(streamHead, part(`data: {"choices":[{"text":"a","prompt_token_ids":[1`))
			for range 160 {
				write(tokenIDs)
			}
			if r.Header.Get("X-Behaviour") == "huge event" {
				write(chunk(`]}],"usage":{"prompt_tokens":9}}`), doneChunk, lastChunk)
			}
		case "flood":
			_ = c.(*net.TCPConn).SetWriteBuffer(16 << 10)
			write(streamHead, flood)
		case "many choices":
			write(streamHead, chunk(`data: {"choices":[{"index":4095,"text":"a"}]}`))
		case "million":
			write(streamHead)
			for range 10_000 {
				write(strings.Repeat(stampToken, 100))
			}
			write(doneChunk, lastChunk)
		case "size":
			write(fmt.Sprintf("HTTP/1.1 200 OK\r\ncontent-length: 12\r\n\r\n%12d", size))
		case "error":
			write("HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\n\r\n")
		case "hang":
			write(streamHead, roleChunk, firstToken)
		case "garble":
			write(streamHead, firstToken, "zz\r\n")
		case "die":
			write(streamHead, firstToken)
			c.Close()
		case "reset":
			_ = c.(*net.TCPConn).SetLinger(0)
			c.Close()
		default:
			write(fmt.Sprintf("HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s", len(u.metrics), u.metrics))
		}
	}
}
