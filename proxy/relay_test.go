package proxy

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"ttftproxy/internal/record"
)

func TestARequestPassesAsSentButForHopByHopFields(t *testing.T) {
	each(t, func(f *fixture) {
		f.dial().send("PURGE /a/../b//%2f?x=%zz&y HTTP/1.1\r\nz-last:  1\r\nhOsT: h\r\nconnection: X-Hop, content-length\r\nx-hop: 1\r\n",
			"Keep-Alive: 5\r\nTE: trailers\r\nUpgrade: h2c\r\nX-Forwarded-For: client\r\nCookie: a\r\nCookie: b\r\ncontent-length: 2\r\n\r\n{}")
		f.accept().expect("PURGE /base/a/../b//%2f?x=%zz&y HTTP/1.1\r\nz-last:  1\r\nhOsT: h\r\nCookie: a\r\nCookie: b\r\ncontent-length: 2\r\n" +
			"X-Forwarded-For: client, 127.0.0.1\r\nVia: 1.1 " + f.server.name + "\r\n\r\n{}")
	}, func(o *Options) { o.PathPrefix = "/base" })
}

func TestAResponsePassesAsSentButForHopByHopFields(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request("PUT /x HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\n{}")
		upstream.send("HTTP/1.1 418 Short and stout\r\nz: 1\r\nset-cookie: a\r\nConnection: x-hop\r\nX-Hop: 1\r\nset-cookie: b\r\ncontent-length: 4\r\n\r\nab")
		client.expect("HTTP/1.1 418 Short and stout\r\nz: 1\r\nset-cookie: a\r\nset-cookie: b\r\ncontent-length: 4\r\n\r\nab")
		upstream.send("cd")
		client.expect("cd")
		if r := f.outcome(record.HTTPError); r.ID != "" || r.Endpoint != "other" {
			f.Errorf("%+v", r)
		}
	})
}

func TestEachEventIsRelayedBeforeTheNextAndNothingIsAdded(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		for _, event := range []string{token("b"), ": ping\n\n", token("c")} {
			upstream.send(strings.TrimSuffix(chunk(event), crlf)) // nor does it wait for the chunk's end
			r.expect(event)
			upstream.send(crlf)
		}
		if record := r.finish(upstream); record.ITL.Count != 2 || *record.Tokens.Output != 3 || record.Model != "m" {
			f.Errorf("%+v", record)
		}
	})
}

func TestATokenSplitAtEveryByteIsTheSameBytesAndOneToken(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		event := token("é🙂")
		for i := 1; i < len(event); i++ {
			upstream.send(streamHead, chunk(event[:i]))
			reply := client.response()
			reply.expect(event[:i])
			upstream.send(chunk(event[i:]))
			reply.expect(event[i:])
			if record := reply.finish(upstream); *record.Tokens.Output != 1 || record.TTFT == nil {
				f.Fatalf("cut at %d: %+v", i, record)
			}
			client.send(chat)
			upstream.head()
			upstream.expect("{}")
		}
	}, noHold)
}

func TestAHugeEventIsRelayedAndMeasuringResumes(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		events := `data: {"pad":"` + strings.Repeat("x", 20<<20) + "\"}\n\n" + token("a") + token("b")
		upstream.pour(streamHead, chunk(events))
		r := client.response()
		r.expect(events)
		if record := r.finish(upstream); record.TTFT == nil || record.ITL.Count != 1 || record.Unmeasured != "event_too_large" {
			f.Errorf("%+v", record)
		}
	})
}

func TestAGzippedStreamIsRelayedAsItIsAndMeasured(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		upstream.send(strings.Replace(streamHead, "\r\n", "\r\ncontent-encoding: gzip\r\n", 1))
		var r reply
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		for i, event := range []string{token("a"), token("b"), "data: [DONE]\n\n"} {
			fmt.Fprint(w, event)
			f.check(w.Flush())
			if upstream.send(chunk(zipped.String())); i == 0 {
				r = client.response()
			}
			r.expect(string(zipped.Next(zipped.Len())))
		}
		upstream.send(lastChunk)
		r.expectEnd("")
		if record := f.outcome(record.OK); record.Unmeasured != "" || r.Header.Get("X-TTFT-Ms") == "" || *record.Tokens.Output != 2 {
			f.Errorf("%+v", record)
		}
	})
}

func TestAStreamThatCannotBeDecompressedIsRelayedAndNotCalledOK(t *testing.T) {
	for _, coding := range []string{"br", "gzip"} {
		each(t, func(f *fixture) {
			client, upstream := f.request(chat)
			upstream.send(strings.Replace(streamHead, "\r\n", "\r\ncontent-encoding: "+coding+"\r\n", 1), chunk("no gzip header is here"), lastChunk)
			client.response().expectEnd("no gzip header is here")
			if record := f.outcome("unread"); record.Unmeasured != "compressed" || record.TTFT != nil {
				f.Errorf("%+v", record)
			}
		})
	}
}

func TestHowAStreamEndsNamesItsOutcome(t *testing.T) {
	each(t, func(f *fixture) {
		for ending, outcome := range map[string]record.Outcome{`data: {"error":{"code":500}}` + "\n\n" + done: record.StreamError, token("b"): record.Truncated} {
			r, upstream := f.stream()
			upstream.send(chunk(ending), lastChunk).conn.Close()
			r.expectEnd(ending)
			f.outcome(outcome)
			f.server.pool.closeAll()
		}
	})
}

func TestAClientThatHangsUpAtTheClosingEventHasNotLeftEarly(t *testing.T) {
	each(t, func(f *fixture) {
		r, upstream := f.stream()
		upstream.send(chunk(done))
		r.expect(done)
		r.conn.Close()
		f.outcome(record.OK)
	})
}

func TestBodilessRepliesKeepTheConnection(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial().send("HEAD / HTTP/1.1\r\nHost: h\r\n\r\n")
		upstream := f.accept()
		for _, head := range []string{"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n", "HTTP/1.1 204 No Content\r\n\r\n", "HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n"} {
			upstream.head()
			upstream.send(head)
			client.expect(head)
			f.outcome(record.OK)
			client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		}
	})
}

func TestAnHTTP10ClientGetsNoChunks(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.dial().send("POST /v1/completions HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}"), f.accept()
		if head := upstream.head(); !strings.Contains(head, " HTTP/1.1\r\nHost: upstream\r\n") || !strings.Contains(head, "Via: 1.0 ") {
			f.Error(head)
		}
		upstream.send("HTTP/1.1 103 Early Hints\r\n\r\n", streamHead, chunk(token("a")))
		if head := client.head(); strings.Contains(head, "chunked") || !strings.Contains(head, "X-TTFT-Ms") {
			f.Error(head)
		}
		client.expect(token("a"))
		reply{peer: client, body: client.reader}.finish(upstream)
	})
}

func TestAReplyThatEndsWithItsConnectionIsChunked(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request(chat)
		upstream.send("HTTP/1.0 200 OK\r\n\r\nbody").conn.Close()
		client.response().expectEnd("body")
		f.outcome(record.OK)
	})
}

func TestUploadsStreamThrough(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial().send("POST /v1/audio/transcriptions HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n",
			"Content-Type: multipart/form-data; boundary=b\r\nTransfer-Encoding: Chunked\r\n\r\n")
		upstream := f.accept()
		if head := upstream.head(); !strings.Contains(head, "Expect: 100-continue") || strings.Count(strings.ToLower(head), "chunked") != 1 {
			f.Error(head)
		}
		upstream.send("HTTP/1.1 100 Continue\r\n\r\n")
		client.expect("HTTP/1.1 100 Continue\r\n\r\n")
		for _, part := range []string{chunk("--b\r\nz"), chunk("--b\r\na"), "0\r\nX-Sum: 1\r\n\r\n"} {
			client.send(part)
			upstream.expect(part)
		}
		upstream.send(emptyOK)
		client.response().expectEnd("")
		f.outcome(record.OK)
	})
}

func TestAnEarlyAnswerIsHeardByAClientThatIsStillSending(t *testing.T) {
	each(t, func(f *fixture) {
		const size = 32 << 20
		client, upstream := f.dial().send(post, fmt.Sprintf("Content-Length: %d\r\n\r\n", size)), f.accept()
		upstream.head()
		upstream.send("HTTP/1.1 401 Unauthorized\r\ncontent-length: 2\r\n\r\nno").conn.Close()
		client.send(strings.Repeat("x", size))
		if r := client.response(); r.Status != http.StatusUnauthorized {
			f.Errorf("status %d", r.Status)
		}
		f.outcome(record.HTTPError)
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	each(t, func(f *fixture) {
		get := func(i int) string { return fmt.Sprintf("GET /%d HTTP/1.1\r\nHost: h\r\n\r\n", i) }
		client, upstream := f.dial().send(get(0), get(1), crlf, get(2)[:9]), f.accept()
		for i := range 4 {
			if head := upstream.head(); !strings.HasPrefix(head, get(i)[:7]) {
				f.Fatal(head)
			}
			if i == 1 {
				client.send(get(2)[9:], get(3))
			}
			upstream.send(fmt.Sprintf("HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n%d", i))
			client.response().expectEnd(fmt.Sprint(i))
		}
	})
}

func TestAnUpgradeOpensATunnel(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.dial().send("GET /v1/realtime HTTP/1.1\r\nHost: h\r\nconnection: keep-alive, upgrade\r\nupgrade: websocket\r\n\r\nearly"), f.accept()
		if head := upstream.head(); !strings.Contains(head, "upgrade: websocket\r\nConnection: Upgrade\r\n") {
			f.Error(head)
		}
		upstream.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello")
		if head := client.head(); !strings.Contains(head, "Upgrade: websocket\r\nConnection: Upgrade\r\nX-Timing-Id") {
			f.Error(head)
		}
		client.expect("hello")
		upstream.expect("early")
		client.send("\x00ping")
		upstream.expect("\x00ping")
		upstream.send("\xffpong")
		client.expect("\xffpong")
		client.conn.Close()
		upstream.expectClosed()
		f.outcome(record.OK)
	})
}

func TestLocalRoutesAreAnsweredHereAndOnlyForGET(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial().send("GET /local?x=1 HTTP/1.1\r\nHost: h\r\n\r\n")
		client.response().expectEnd("1")
		client.send("POST /local HTTP/1.1\r\nHost: h\r\n\r\n")
		f.accept().expect("POST /local")
	}, func(o *Options) {
		o.Local = func(path string) http.Handler {
			return map[string]http.Handler{"/local": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.FormValue("x")) })}[path]
		}
	})
}
