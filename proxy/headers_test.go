package proxy

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

// metricNames lists the metrics in a Server-Timing field.
func metricNames(h http.Header) string {
	return regexp.MustCompile(`;dur=\d+\.\d+|;desc=inferred|,`).ReplaceAllString(strings.Join(h.Values("Server-Timing"), " "), "")
}

func TestEveryEndpointsStreamCarriesItsTiming(t *testing.T) {
	for path, c := range map[string]struct{ endpoint, fixture string }{
		"/v1/chat/completions":     {"chat", "lab/chat-reasoning.sse"},
		"/root/v1/completions?x=1": {"completions", "lab/completions.sse"},
		"/v1/responses":            {"responses", "lab/responses.sse"},
		"/v1/messages":             {"messages", "written/messages-0.19.sse"},
		"/v1/audio/transcriptions": {"transcriptions", "written/transcriptions.sse"},
		"/v1/audio/translations":   {"translations", "written/transcriptions.sse"},
		"/invocations":             {"invocations", "lab/chat-tool.sse"},
		"/inference/v1/generate":   {"generate", "written/generate-0.20.sse"},
	} {
		each(t, func(f *fixture) {
			events, err := os.ReadFile("../sse/testdata/" + c.fixture)
			f.check(err)
			client, upstream := f.request("POST " + path + " HTTP/1.1\r\nHost: h\r\nTE: trailers\r\nContent-Length: 2\r\n\r\n{}")
			upstream.send(strings.Replace(streamHead, crlf, "\r\nserver-timing: own;dur=1.0\r\n", 1), chunk(string(events)), "0\r\nX-Own: 1\r\n\r\n")
			r := client.response()
			r.expectEnd(string(events))
			record := f.outcome(record.OK)
			if record.Endpoint != c.endpoint || r.Header.Get("X-Timing-Id") != record.ID || len(record.ID) != 32 ||
				r.Header.Get("X-TTFT-Ms") != string(appendMillis(nil, *record.TTFT)) {
				f.Errorf("%s: %v for %+v", path, r.Header, record)
			}
			if got := metricNames(r.Header); got != "own ttft first-chunk receive forward frontend engine withheld deliver" {
				f.Errorf("%s: Server-Timing has %s", path, got)
			}
			if got := metricNames(r.Trailer); !strings.HasPrefix(got, "ttft ") || !strings.HasSuffix(got, " total") || r.Trailer.Get("X-Own") != "1" {
				f.Errorf("%s: the trailer is %v", path, r.Trailer)
			}
		})
	}
}

func TestTheTrailerHasThePaceAndIsSentOnlyIfAsked(t *testing.T) {
	each(t, func(f *fixture) {
		for te, want := range map[string]string{"TE: gzip, Trailers\r\n": "ttft tpot itl-max total", "": ""} {
			client, upstream := f.request(post + te + "Content-Length: 2\r\n\r\n{}")
			upstream.send(streamHead, chunk(token("a")))
			r := client.response()
			upstream.send(chunk(token("b")))
			r.expect(token("a") + token("b"))
			if r.finish(upstream); metricNames(r.Trailer) != want {
				f.Errorf("with %q the trailer is %v", te, r.Trailer)
			}
			f.server.pool.closeAll()
		}
	})
}

func TestANonStreamingReplyHasNoTTFT(t *testing.T) {
	each(t, func(f *fixture) {
		const body = `{"id":"c","model":"m","choices":[{"message":{}}],"usage":{"completion_tokens":7}}`
		client, upstream := f.request(chat)
		upstream.send("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n")
		r := client.response()
		upstream.send(chunk(body), lastChunk)
		r.expectEnd(body)
		record := f.outcome(record.OK)
		if metricNames(r.Header) != "receive forward upstream" || r.Header.Get("X-TTFT-Ms") != "" || record.TTFT != nil || *record.Tokens.Output != 7 {
			f.Errorf("%v, %+v", r.Header, record)
		}
	})
}

func TestHeadersWaitForTheFirstTokenAndNoLongerThanTheirHolds(t *testing.T) {
	const created = "event: response.created\ndata: {\"type\":\"response.created\"}\n\n: ping\n\n"
	for name, c := range map[string]struct {
		change      func(*Options)
		sent, names string
	}{
		"token":         {func(*Options) {}, created + role + token("a"), "ttft first-chunk receive forward frontend engine withheld deliver"},
		"error":         {func(*Options) {}, `data: {"error":"no"}` + "\n\n", "receive forward frontend"},
		"off":           {noHold, ": ping\n\n", "receive forward frontend"},
		"hold_headers":  {func(o *Options) { o.HoldHeaders = time.Millisecond }, created, "receive forward frontend"},
		"hold_preamble": {func(o *Options) { o.HoldPreamble = time.Millisecond }, created + role, "first-chunk receive forward frontend engine"},
	} {
		each(t, func(f *fixture) {
			client, upstream := f.request(chat)
			upstream.send(streamHead)
			for event := range strings.SplitAfterSeq(strings.TrimSuffix(c.sent, "\n"), "\n\n") {
				upstream.send(chunk(strings.TrimSuffix(strings.TrimSuffix(event, "\n"), "\n") + "\n\n"))
			}
			r := client.response()
			r.expect(c.sent)
			if got := metricNames(r.Header); got != c.names || (r.Header.Get("X-TTFT-Ms") != "") != (name == "token") {
				f.Errorf("%s: %v", name, r.Header)
			}
			if (r.Header.Get("X-First-Chunk-Ms") != "") != strings.Contains(c.names, "first-chunk") {
				f.Errorf("%s: %v", name, r.Header)
			}
			upstream.send(chunk(token("b")))
			r.expect(token("b"))
		}, c.change)
	}
}

func TestAKeepAliveEndsTheHold(t *testing.T) {
	for _, keepAlive := range []string{": keep-alive\n\n", "event: ping\ndata: {\"type\":\"ping\"}\n\n"} {
		each(t, func(f *fixture) {
			f.server.keepAliveAfter.Store(0) // in place of waiting a second
			client, upstream := f.request(chat)
			upstream.send(streamHead, chunk(keepAlive))
			r := client.response()
			r.expect(keepAlive)
			upstream.send(chunk(token("a")))
			r.expect(token("a"))
			if r.finish(upstream).TTFT == nil {
				f.Error("no TTFT")
			}
		})
	}
}

func TestAStreamSentAsJSONCarriesItsTTFT(t *testing.T) {
	each(t, func(f *fixture) {
		const body = `{"stream":true}`
		client, upstream := f.dial().send(post, "Content-Length: 15\r\n\r\n", body), f.accept()
		upstream.head()
		upstream.expect(body)
		upstream.send(strings.Replace(streamHead, "text/event-stream", "application/json", 1)).send(chunk(token("a")))
		r := client.response()
		r.expect(token("a"))
		if record := r.finish(upstream); !record.Stream || r.Header.Get("X-TTFT-Ms") != string(appendMillis(nil, *record.TTFT)) {
			f.Errorf("%v, %+v", r.Header, record)
		}
	})
}
