package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

func shortSilence(o *Options) { o.UpstreamIdleTimeout = 50 * time.Millisecond }

// hangingDial stands for an upstream that never accepts.
func hangingDial(o *Options) {
	o.Dial = func(ctx context.Context) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
}

func TestAnUpstreamThatRefusesAndThenRestarts(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		r.finish(upstream)
		upstream.conn.Close()
		f.upstream.Close()
		f.dial().send(chat).expectError(http.StatusBadGateway, "refused")
		f.outcome(record.Unreachable)
		f.upstream = f.listen(f.upstream.Addr().String())
		r, upstream = f.stream()
		r.finish(upstream)
	})
}

func TestAnUpstreamThatNeverAccepts(t *testing.T) {
	each(t, func(f *fixture) {
		f.dial().send(chat).expectError(http.StatusGatewayTimeout, "upstream.connect_timeout")
		f.outcome(record.Timeout)
	}, hangingDial, func(o *Options) { o.ConnectTimeout = time.Millisecond })
}

func TestAnUpstreamThatFailsAtEveryStage(t *testing.T) {
	stages := map[string]struct {
		sent          string
		begun, passed bool // the reply's head is whole; the client has it
	}{
		"before headers":         {"", false, false},
		"inside headers":         {streamHead[:30], false, false},
		"before the first token": {streamHead, true, false},
		"between chunks":         {streamHead + chunk(token("a")), true, true},
		"inside a chunk":         {streamHead + chunk(token("a")) + "99\r\ndata", true, true},
		"inside the last chunk":  {streamHead + chunk(token("a")+done) + "0\r\n", true, true},
		"inside a fixed length":  {"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nabc", true, true},
	}
	for name, stage := range stages {
		for how, fail := range map[string]func(*peer){"dies": func(p *peer) { p.conn.Close() }, "resets": (*peer).reset} {
			t.Run(how+" "+name, func(t *testing.T) {
				each(t, func(f *fixture) {
					client, upstream := f.request(chat)
					if fail(upstream.send(stage.sent)); stage.begun {
						client.response().expectBroken()
						f.outcome(record.Truncated)
					} else {
						client.expectError(http.StatusBadGateway, "broke off")
						f.outcome(record.Unreachable)
					}
				})
			})
		}
		t.Run("hangs "+name, func(t *testing.T) {
			each(t, func(f *fixture) {
				client, upstream := f.request(chat)
				if upstream.send(stage.sent); stage.passed {
					client.response().expectBroken()
				} else {
					client.expectError(http.StatusGatewayTimeout, "upstream.idle_timeout")
				}
				f.outcome(record.Timeout)
				upstream.expectClosed()
			}, func(o *Options) { o.UpstreamIdleTimeout = 200 * time.Millisecond })
		})
	}
}

func TestAnUpstreamThatStopsReadingAnUpload(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial()
		client.pour(post, "Content-Length: 99000000\r\n\r\n", strings.Repeat("x", 32<<20))
		client.expectError(http.StatusGatewayTimeout, "upstream.idle_timeout")
		f.outcome(record.Timeout)
	}, shortSilence)
}

func TestTheIdleTimeoutIsNoLimitOnAWholeStream(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		// The patrol is run by hand, on a clock that makes each pause 40 minutes of the hour allowed.
		for range 20 {
			c := f.server.appendConns(nil)[0]
			c.check(time.Now().Add(40*time.Minute), false)
			c.mu.Lock()
			c.exchange.active.Add(int64(-40 * time.Minute))
			c.mu.Unlock()
			upstream.send(chunk(token("b")))
			r.expect(token("b"))
		}
		r.finish(upstream)
	})
}

func TestABrokenReplyToAnHTTP10ClientIsAReset(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request("POST /v1/completions HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}")
		upstream.send(streamHead, chunk(token("a")))
		r := client.response()
		upstream.conn.Close()
		r.expectBroken()
		f.outcome(record.Truncated)
	})
}

func TestBrokenChunkingBreaksTheStreamAfterWhatWasWhole(t *testing.T) {
	each(t, func(f *fixture) {
		for _, bad := range []string{"zz\r\n", "1\r\nxy\r\n", "1\nx\n", "fffffffffffffffff\r\n", "0\r\nno colon\r\n\r\n"} {
			r, upstream := f.stream()
			upstream.send(chunk(token("b")), bad)
			r.expect(token("b"))
			r.expectBroken()
			f.outcome(record.Truncated)
			upstream.expectClosed()
		}
	})
}

func TestABadHeadIsABadGateway(t *testing.T) {
	each(t, func(f *fixture) {
		for head, cause := range map[string]string{
			"SSH-2.0 secret\r\n\r\n": "not valid HTTP",
			"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n":    "not valid HTTP",
			"HTTP/1.1 200 OK\r\nbad name: 1\r\n\r\n":                               "not valid HTTP",
			"HTTP/1.1 101 Switching Protocols\r\n\r\n":                             "unasked",
			"HTTP/1.1 200 OK\r\n" + strings.Repeat("endless: header\r\n", 100_000): "limits.header_size",
		} {
			client, upstream := f.request(chat)
			upstream.pour(head)
			client.expectError(http.StatusBadGateway, cause)
			f.outcome(record.Unreachable)
		}
	})
}

func TestSurplusBytesNeverReachAnotherRequest(t *testing.T) {
	each(t, func(f *fixture) {
		const surplus = "HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nstolen"
		for _, late := range []bool{false, true} {
			client, upstream := f.request(chat)
			if late {
				upstream.send(emptyOK)
			} else {
				upstream.send(emptyOK, surplus)
			}
			client.response().expectEnd("")
			if f.outcome(record.OK); late {
				upstream.send(surplus)
			}
			client.send(chat)
			f.accept().send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 3\r\n\r\nown")
			client.response().expectEnd("own")
			f.outcome(record.OK)
		}
	})
}

func TestAnIdleConnectionThatWasClosedIsNotUsedAndNothingIsSentTwice(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		r.finish(upstream)
		upstream.conn.Close()
		r, upstream = f.stream()
		r.finish(upstream)

		r.send(chat) // this one is read, and then the upstream closes
		upstream.head()
		upstream.conn.Close()
		r.expectError(http.StatusBadGateway, "broke off")
		f.outcome(record.Unreachable)
		f.dial().send("GET /next HTTP/1.1\r\nHost: h\r\n\r\n")
		f.accept().expect("GET /next")
	})
}

func TestAConnectionThatMayCloseUnannouncedIsNotKept(t *testing.T) {
	const whole, inChunks = "content-length: 0\r\n\r\n", "transfer-encoding: chunked\r\n\r\n0\r\n\r\n"
	for reply, kept := range map[string]bool{
		"200 OK\r\nserver: llama.cpp\r\nkeep-alive: timeout=5, max=100\r\n" + inChunks: false,
		"200 OK\r\nserver: llama.cpp\r\n" + whole:                                      true,
		"200 OK\r\nserver: uvicorn\r\n" + inChunks:                                     true,
		"400 Bad Request\r\nserver: uvicorn\r\n" + whole:                               true,
		"500 Internal Server Error\r\nserver: uvicorn\r\n" + whole:                     false,
	} {
		each(t, func(f *fixture) {
			client, upstream := f.request(chat)
			upstream.send("HTTP/1.1 " + reply)
			if _, err := io.ReadAll(client.response().body); err != nil {
				f.Fatal(err)
			}
			// The proxy reads a client's next request when it is done with the last.
			client.send("GET /next HTTP/1.1\r\nHost: h\r\n\r\n")
			if !kept {
				upstream.expectClosed()
				upstream = f.accept()
			}
			upstream.expect("GET /next")
		})
	}
}

func TestAPanicInMeasuringCostsOnlyTheMeasurement(t *testing.T) {
	for _, method := range []string{"Stream", "FirstToken", "Gap", "Ended"} {
		each(t, func(f *fixture) {
			f.panics.Store(method)
			r, upstream := f.stream()
			for _, text := range []string{"b", "c"} {
				upstream.send(chunk(token(text)))
				r.expect(token(text))
			}
			upstream.send(chunk("data: [DONE]\n\n"), lastChunk)
			r.expectEnd("data: [DONE]\n\n")
			want := record.Unread
			if method == "Ended" {
				want = record.OK
			}
			if record := f.outcome(want); (record.Unmeasured == "panic") == (method == "Ended") || f.logs.FilterMessageSnippet("panic").Len() != 1 {
				f.Errorf("%s: %+v", method, record)
			}
		})
	}
}
