package proxy

import (
	"net/http"
	"strings"
	"testing"
)

const app = "https://app.example"

func allowApp(o *Options) {
	o.Origins = []string{app}
	o.Local = func(path string) http.Handler {
		if path == "/metrics" || path == "/_ttft/requests/1" {
			return http.NotFoundHandler()
		}
		return nil
	}
}

func (f *fixture) expectReadable(h http.Header, by string) {
	f.Helper()
	exposed := strings.Contains(strings.Join(h.Values("Access-Control-Expose-Headers"), ","), "X-TTFT-Ms")
	if got := strings.Join(h.Values("Access-Control-Allow-Origin"), ","); got != by || !exposed || h.Get("Timing-Allow-Origin") != app {
		f.Errorf("want it readable by %s: %v", by, h)
	}
}

func TestAnAllowedOriginIsAdmittedOnceWhateverTheUpstreamSays(t *testing.T) {
	each(t, func(f *fixture) {
		const field = "access-control-allow-origin: "
		for said, want := range map[string]string{"x-none: 1": app, field: app, field + "*": "*", field + "https://other": app, field + "*" + crlf + field + app: app} {
			client, upstream := f.request(post + "Origin: " + app + "\r\nContent-Length: 2\r\n\r\n{}")
			upstream.send(strings.Replace(streamHead, crlf, crlf+said+"\r\nAccess-Control-Allow-Credentials: true\r\n", 1), chunk(token("a")))
			r := client.response()
			f.expectReadable(r.Header, want)
			if kept := r.Header.Get("Access-Control-Allow-Credentials") != ""; kept != strings.Contains(said, "*") {
				f.Errorf("only the upstream may let a page send cookies, and it said %q: %v", said, r.Header)
			}
			r.expect(token("a"))
			r.finish(upstream)
		}
	}, allowApp, func(o *Options) { o.UpstreamKeepAlive = 0 })
}

func TestAnotherOriginIsLeftToTheUpstream(t *testing.T) {
	each(t, func(f *fixture) {
		client, upstream := f.request("OPTIONS /v1/completions HTTP/1.1\r\nHost: h\r\nOrigin: " + app + ".evil\r\nAccess-Control-Request-Method: POST\r\nContent-Length: 2\r\n\r\n{}")
		upstream.send("HTTP/1.1 400 No\r\nContent-Length: 0\r\n\r\n")
		if r := client.response(); r.Status != http.StatusBadRequest || len(r.Header) != 1 {
			f.Errorf("%d %v", r.Status, r.Header)
		}
	}, allowApp)
}

func TestAnAllowedOriginReadsTheLookupAndTheErrorsButNotTheMetrics(t *testing.T) {
	each(t, func(f *fixture) {
		ask := func(start, fields string) reply {
			return f.dial().send(start + " HTTP/1.1\r\nHost: h\r\nOrigin: " + app + crlf + fields + crlf).response()
		}
		r := ask("OPTIONS /v1/completions", "Access-Control-Request-Method: POST\r\nAccess-Control-Request-Headers: authorization,x-team\r\n")
		if r.Status != http.StatusNoContent || r.Header.Get("Access-Control-Allow-Origin") != app || r.Header.Get("Access-Control-Allow-Headers") != "authorization,x-team" {
			f.Errorf("%d %v", r.Status, r.Header)
		}
		f.expectReadable(ask("GET /_ttft/requests/1", "").Header, app)
		f.expectReadable(ask("POST /v1/completions", "Content-Length: 99999999999\r\n").Header, app)
		if h := ask("GET /metrics", "").Header; h.Get("Access-Control-Allow-Origin") != "" {
			f.Errorf("%v", h)
		}
	}, allowApp)
}
