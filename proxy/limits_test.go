package proxy

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

func withLocalRoute(o *Options) {
	o.Local = func(path string) http.Handler {
		if path != "/healthz" {
			return nil
		}
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "2")
			fmt.Fprint(w, "ok")
		})
	}
}

const probe = "GET /healthz HTTP/1.1\r\nHost: h\r\n\r\n"

// until spins on a condition of the server's that no peer is told of.
func (f *fixture) until(condition func() bool) {
	f.Helper()
	for end := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			f.Fatal("the server never got there")
		}
	}
}

func TestAtTheLimitAProbeIsAnsweredAndAnIdleConnectionGivesWay(t *testing.T) {
	each(t, func(f *fixture) {
		open, upstream := f.stream()
		idle := f.dial().send(probe)
		idle.response().expectEnd("ok")
		f.until(func() bool { return len(f.server.idleConns.oldest(2)) == 1 })
		for range maxExcess + 10 {
			f.dial()
		}
		f.dial().send(probe).response().expectEnd("ok")

		second, itsUpstream := f.stream()
		idle.expectClosed()
		f.until(func() bool { return f.server.opts.Budget.Used() < 3*connBytes+2*exchangeBytes+4*smallRead })
		f.dial().send(chat).expectError(http.StatusServiceUnavailable, "limits.connections")
		f.outcome(record.Refused)
		open.finish(upstream)
		second.finish(itsUpstream)
	}, withLocalRoute, func(o *Options) { o.MaxConns = 2 })
}

func TestAsMemoryRunsOutMeasuringGoesFirstThenNewWorkAndNeverAStream(t *testing.T) {
	each(t, func(f *fixture) {
		b, taken := f.server.opts.Budget, 0
		defer func() { b.Add(-taken) }()
		open, upstream := f.stream()
		for ; !b.Tight(); taken += 1 << 10 {
			b.Add(1 << 10)
		}
		late, itsUpstream := f.stream()
		large := `data: {"choices":[{"index":4000,"text":"a"}]}` + "\n\n" + token(strings.Repeat("x", 100_000))
		itsUpstream.pour(chunk(large))
		late.expect(large)
		if r := late.finish(itsUpstream); r.Unmeasured != "memory" || r.TTFT == nil || r.ITL != nil || r.Stall != nil {
			f.Errorf("%+v", r)
		}
		late.conn.Close()

		b.Add(budget.Least)
		taken += budget.Least
		f.until(func() bool { return len(f.server.appendConns(nil)) == 1 })
		f.dial().send(chat).expectError(http.StatusServiceUnavailable, "limits.memory")
		f.outcome(record.Refused)
		f.dial().send(post, "X: ", strings.Repeat("x", 20_000)).expectError(http.StatusServiceUnavailable, "limits.memory")
		f.outcome(record.Refused)
		f.dial().send(probe).response().expectEnd("ok")
		upstream.send(chunk(token("b")))
		open.expect(token("b"))
		open.finish(upstream)
		if shed := b.Refusals(); shed["measuring"] != 1 || shed["request"] != 2 {
			f.Errorf("counted %v", shed)
		}
	}, withLocalRoute)
}

func TestIdleConnectionsGoWhenMemoryIsShortAndALargeHeadTakesTheirPlace(t *testing.T) {
	each(t, func(f *fixture) {
		b, idle := f.server.opts.Budget, f.dial().send(probe)
		idle.response().expectEnd("ok")
		b.Add(budget.Least)
		idle.expectClosed()
		b.Add(-budget.Least)

		f.until(func() bool { return len(f.server.appendConns(nil)) == 0 })
		for range 3 {
			f.dial().send(probe).response().expectEnd("ok")
		}
		f.until(func() bool { return len(f.server.idleConns.oldest(3)) == 3 })
		b.Add(budget.Least)
		var claim budget.Claim
		granted := f.server.claimForRequest(&claim, connBytes)
		claim.Set(b, 0)
		if b.Add(-budget.Least); !granted && len(f.server.idleConns.oldest(2)) == 2 { // the patrol may have been first
			f.Error("it was refused beside idle connections")
		}
	}, withLocalRoute)
}

func TestHeadOfALocalRouteHasItsLengthAndNoBody(t *testing.T) {
	each(t, func(f *fixture) {
		client := f.dial().send(strings.Replace(probe, "GET", "HEAD", 1))
		if head := client.head(); !strings.Contains(head, "Content-Length: 2\r\n") {
			f.Errorf("%q", head)
		}
		client.send(probe).response().expectEnd("ok")
	}, withLocalRoute)
}

func TestEveryFormOfTargetStaysUnderThePrefix(t *testing.T) {
	each(t, func(f *fixture) {
		for target, want := range map[string]string{
			"http://other/team-b/v1/models?a=b": "GET /team-a/team-b/v1/models?a=b HTTP/1.1\r\nHost: other\r\nX-",
			"HTTPS://other:1?a":                 "GET /team-a/?a HTTP/1.1\r\nHost: other:1\r\nX-",
			"/v1/../v1/models?to=http://a/..":   "GET /team-a/v1/../v1/models?to=http://a/.. HTTP/1.1\r\nHost: h\r\nX-",
		} {
			client, upstream := f.dial().send("GET ", target, " HTTP/1.1\r\nHost: h\r\n\r\n"), f.accept()
			if head := upstream.head(); !strings.HasPrefix(head, want) {
				f.Errorf("%s became %q", target, head)
			}
			upstream.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
			client.response()
			f.outcome(record.OK)
		}
		for _, target := range []string{"/../team-b/v1/models", "/a/%2e%2E/../team-b", "http://other/..", "team-b/v1/models", "ftp://other/team-b", "http://user@other/"} {
			f.dial().send("GET ", target, " HTTP/1.1\r\nHost: h\r\n\r\n").expectError(http.StatusBadRequest, "the request's")
			f.outcome(record.Refused)
		}
		f.dial().send("GET http://h/healthz HTTP/1.1\r\nHost: h\r\n\r\n").response().expectEnd("ok")
	}, withLocalRoute, func(o *Options) { o.PathPrefix = "/team-a" })
}

func TestABareLFIsNamed(t *testing.T) {
	each(t, func(f *fixture) {
		for _, head := range []string{"GET / HTTP/1.1\nHost: h\n\n", "GET / HTTP/1.1\r\nHost: h\nA: b\r\n\r\n", "GET / HTTP/1.1\r\nHost: h\r\n\n"} {
			f.dial().send(head).expectError(http.StatusBadRequest, "bare LF")
			f.outcome(record.Refused)
		}
	})
}

func TestTheUpstreamsKeepAliveIsHonoured(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"": 4 * time.Second, "timeout=60": 4 * time.Second, "max=5, Timeout = 3": 2 * time.Second, `timeout="1"`: time.Second / 2, "timeout=0": 0, "timeout=NaN": 4 * time.Second,
	} {
		if got := keepAliveWithin(defaultKeepAlive, []byte(header)); got != want {
			t.Errorf("%q gave %v", header, got)
		}
	}
	closesAfter := func(header string) func(*fixture) {
		return func(f *fixture) {
			client, upstream := f.request(chat)
			upstream.send("HTTP/1.1 200 OK\r\n", header, "content-length: 0\r\n\r\n")
			client.response()
			f.outcome(record.OK)
			if f.server.pool.pop().socket != nil {
				f.Error("the connection was kept")
			}
			upstream.expectClosed()
		}
	}
	each(t, closesAfter("Keep-Alive: timeout=0\r\n"))
	each(t, closesAfter(""), func(o *Options) { o.UpstreamKeepAlive = 0 })
}

func FuzzKeepAlive(f *testing.F) {
	f.Add(`max=5, timeout="3"`)
	f.Fuzz(func(t *testing.T, header string) {
		if got := keepAliveWithin(defaultKeepAlive, []byte(header)); got < 0 || got > defaultKeepAlive {
			t.Errorf("%q gave %v", header, got)
		}
	})
}

// BenchmarkAHostileHead shows that a head's time grows with its size, and no faster.
func BenchmarkAHostileHead(b *testing.B) {
	for _, fields := range []int{800, 8000} {
		head := []byte("GET / HTTP/1.1\r\nHost: h\r\nConnection: " + strings.Repeat("a,", 2*fields) + "\r\n" + strings.Repeat("b:\r\n", fields) + "\r\n")
		c := &conn{server: &Server{opts: Options{MaxRequestBytes: 1}}}
		b.Run(strconv.Itoa(fields), func(b *testing.B) {
			for b.Loop() {
				p := c.server.parser(head)
				r, f := c.server.parseRequest(p)
				if f != nil {
					b.Fatal(f.message)
				}
				c.appendRequest(nil, p, &r)
			}
		})
	}
}
