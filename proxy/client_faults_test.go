package proxy

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"ttftproxy/internal/record"
)

func TestAClientThatLeavesClosesTheUpstreamAtEveryStage(t *testing.T) {
	for name, stage := range map[string]struct{ request, reply string }{
		"uploading":              {post + "Content-Length: 9\r\n\r\n{}", ""},
		"before headers":         {chat, ""},
		"before the first token": {chat, streamHead},
		"with a request waiting": {chat + chat, streamHead},
		"streaming":              {chat, streamHead + chunk(token("a"))},
	} {
		for how, leave := range map[string]func(*peer){"closes": func(p *peer) { p.conn.Close() }, "resets": (*peer).reset} {
			t.Run(how+" "+name, func(t *testing.T) {
				each(t, func(f *fixture) {
					client, upstream := f.request(stage.request)
					if upstream.send(stage.reply); name == "streaming" {
						client.response().expect(token("a"))
					}
					leave(client)
					upstream.expectClosed()
					if r := f.outcome(record.ClientGone); (r.TTFT != nil) != (name == "streaming") {
						f.Errorf("TTFT %v", r.TTFT)
					}
				})
			})
		}
	}
}

func TestAClientThatLeavesUnreadIsNoticedByThePatrol(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports a hang-up without a read")
	}
	each(t, func(f *fixture) {
		f.dial().send(chat).conn.Close()
		f.outcome(record.ClientGone)
	}, hangingDial)
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		client.send(strings.Repeat(chat, 800)).conn.Close()
		upstream.expectClosed()
		f.outcome(record.ClientGone)
	})
}

func TestAClientThatNeverReadsSlowsOnlyItsOwnStream(t *testing.T) {
	each(t, func(f *fixture) {
		_, stuck := f.stream()
		stuck.pour(strings.Repeat(chunk(token(strings.Repeat("x", 1000))), 32<<10))
		r, upstream := f.stream()
		r.finish(upstream)
		r.conn.Close()
		if record := f.outcome(record.Timeout); record.Blocked == nil || *record.Tokens.Output > 16<<10 {
			f.Errorf("blocked for %v ms after %d events; the rest must wait upstream", record.Blocked, *record.Tokens.Output)
		}
		stuck.expectClosed()
	}, func(o *Options) { o.ClientIdleTimeout = time.Second })
}

func TestAClientThatReadsAByteAtATimeGetsThemAll(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		client.reader.Reset(iotest.OneByteReader(client.conn))
		events := strings.Repeat(token(strings.Repeat("x", 1000)), 300) + done
		upstream.pour(streamHead, chunk(events), lastChunk)
		client.response().expectEnd(events)
		f.outcome(record.OK)
	})
}

func TestAClientThatTricklesItsRequestIsServed(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial()
		for _, b := range post + "Content-Length: 2\r\n\r\n" {
			client.send(string(b))
		}
		upstream := f.accept()
		upstream.head()
		for _, b := range "{}" {
			client.send(string(b))
			upstream.expect(string(b))
		}
		upstream.send(emptyOK)
		f.outcome(record.OK)
	})
}

func TestAClientThatStallsIsTimedOut(t *testing.T) {
	each(t, func(f *fixture) {
		silent, inHead, inBody := f.dial(), f.dial().send(post), f.dial().send(post, "Content-Length: 9\r\n\r\n{")
		inHead.expectError(http.StatusRequestTimeout, "client.header_timeout")
		inBody.expectError(http.StatusRequestTimeout, "client.idle_timeout")
		f.outcome(record.Timeout)
		f.outcome(record.Timeout)
		f.accept().expectClosed()
		silent.expectClosed()
	}, func(o *Options) {
		o.ClientHeaderTimeout, o.ClientIdleTimeout = 200*time.Millisecond, 200*time.Millisecond
	})
}

func TestAmbiguousRequestsAreRefusedAndNeverForwarded(t *testing.T) {
	each(t, func(f *fixture) {
		for request, cause := range map[string]string{
			"GET / HTTP/1.1\r\n\r\n":                                         "Host",
			post + "Host: other\r\n\r\n":                                     "Host",
			post + "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n": "both",
			post + "Content-Length: 2\r\nContent-Length: 3\r\n\r\n":          "Content-Length",
			post + "Content-Length: +2\r\n\r\n":                              "Content-Length",
			post + "Content-Length: 2, 2\r\n\r\n":                            "Content-Length",
			post + "Content-Length: 99999999999999999999\r\n\r\n":            "ontent-",
			post + "Content-Length : 2\r\n\r\n":                              "space before the colon",
			post + "X: a\r\n Content-Length: 2\r\n\r\n":                      "folded",
			post + "X: a\rContent-Length: 2\r\n\r\n":                         "malformed",
			post + "Transfer-Encoding: gzip, chunked\r\n\r\n":                "Transfer-Encoding",
			post + "Transfer-Encoding: identity\r\n\r\n":                     "Transfer-Encoding",
			post + "Transfer-Encoding: chunked\r\n\r\n2\n{}\n0\n\n":          "chunked",
			"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n":          "Transfer-Encoding",
			"GET /a secret HTTP/1.1\r\nHost: h\r\n\r\n":                      "version",
			"GET /\rsecret HTTP/1.1\r\nHost: h\r\n\r\n":                      "uri",
			"PRI * HTTP/2.0\r\n\r\n":                                         "HTTP/1.1",
			"\x16\x03\x01":                                                   "plain HTTP",
		} {
			client := f.dial().send(request)
			client.expectError(http.StatusBadRequest, cause)
			client.conn.Close()
			f.outcome(record.Refused)
		}
		// Only the broken chunks got as far as a connection, and nothing was sent on it.
		if got, _ := io.ReadAll(f.accept().reader); len(got) > 0 {
			f.Errorf("forwarded %q", got)
		}
	})
}

func TestALoopIsRefused(t *testing.T) {
	each(t, func(f *fixture) {
		f.dial().send(post, "Via: 1.1 other, 1.1 ", f.server.name, "\r\n\r\n").expectError(http.StatusLoopDetected, "upstream.url")
	})
}

func TestLimitsRefuseQuicklyAndByName(t *testing.T) {
	each(t, func(f *fixture) {
		f.dial().send(post, "X: ", strings.Repeat("x", 65<<10)).expectError(http.StatusRequestHeaderFieldsTooLarge, "limits.header_size")
		f.dial().send(post, "Content-Length: 101\r\n\r\n").expectError(http.StatusRequestEntityTooLarge, "limits.request_size")
		client := f.dial().send(post, "X: ", strings.Repeat("x", 60<<10), "\r\nTransfer-Encoding: chunked\r\n\r\n", chunk(strings.Repeat("x", 100)))
		upstream := f.accept()
		upstream.head()
		client.send(chunk("x")).expectError(http.StatusRequestEntityTooLarge, "limits.request_size")
		upstream.expectClosed()
		for range 3 {
			f.outcome(record.Refused)
		}
	}, func(o *Options) { o.MaxRequestBytes = 100 })
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		f.dial().send(chat).expectError(http.StatusServiceUnavailable, "limits.connections")
		f.outcome(record.Refused)
		r.finish(upstream)
	}, func(o *Options) { o.MaxConns = 1 })
}

func TestShutdownDrainsStreamsUpToItsLimit(t *testing.T) {
	each(t, func(f *fixture) {
		idle := f.dial()
		finishing, upstream := f.stream()
		endless, _ := f.stream()
		unanswered, _ := f.request(chat)
		limit, timeUp := context.WithCancel(f.Context())
		defer timeUp()
		stopped := make(chan error)
		go func() { stopped <- f.server.Shutdown(limit) }()
		idle.expectClosed()
		finishing.finish(upstream)
		finishing.expectClosed()

		timeUp()
		endless.expectBroken()
		unanswered.expectError(http.StatusServiceUnavailable, "shutting down")
		f.outcome(record.Shutdown)
		f.outcome(record.Shutdown)
		if <-stopped == nil {
			f.Error("Shutdown did not say that it cut requests")
		}
	})
}
