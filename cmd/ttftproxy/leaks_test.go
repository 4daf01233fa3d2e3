package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/demo"
)

// fetch returns all that a client gets for a request: its headers and its body.
func fetch(t *testing.T, method, url, body string, header http.Header) string {
	t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	check(t, err)
	request.Header = header
	reply, err := http.DefaultTransport.RoundTrip(request)
	check(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check(t, err)
	return fmt.Sprint(reply.Header, string(text), reply.Trailer)
}

func clientHeader(name, trace string) http.Header {
	return http.Header{"X-User": {name + "-user"}, "X-Request-Id": {name + "-request"}, "Traceparent": {"00-" + trace + "-00f067aa0ba902b7-01"}, "Te": {"trailers"}}
}

func TestTheMainListenerTellsAClientNothingOfAnother(t *testing.T) {
	const annsTrace, bobsTrace = "4bf92f3577b34da6a3ce929d0e0e4736", "b0bb0bb0bb0bb0bb0bb0bb0bb0bb0bb0"
	engine := demo.New(demo.Defaults())
	upstream := httptest.NewServer(engine)
	t.Cleanup(upstream.Close)
	t.Cleanup(engine.Close)
	p := start(t, map[string]any{"upstream.url": upstream.URL, "labels": "user=X-User", "cors.origins": "*", "timing.hold_headers": "0", "spans.wait": "0"})
	get(t, p.url+"/metrics")
	// open returns once the engine has the request.
	open := func(header http.Header, words, tokens int) *http.Response {
		body := fmt.Sprintf(`{"stream":true,"max_tokens":%d,"messages":[{"role":"user","content":"%s"}]}`, tokens, strings.Repeat(" of", words))
		request, _ := http.NewRequest(http.MethodPost, p.url+"/v1/chat/completions", strings.NewReader(body))
		request.Header = header
		reply, err := http.DefaultClient.Do(request)
		check(t, err)
		return reply
	}
	ann, bob := clientHeader("ann", annsTrace), clientHeader("bob", bobsTrace)
	stalled := open(ann, 5, 60)
	defer stalled.Body.Close()
	_, err := io.ReadFull(stalled.Body, make([]byte, 4000))
	check(t, err)
	long := open(bob, 3000, 5)
	defer long.Body.Close()
	waiting := open(ann, 6, 5)
	defer waiting.Body.Close()
	var seen string
	for _, reply := range []*http.Response{long, waiting, stalled} {
		body, err := io.ReadAll(reply.Body)
		check(t, err)
		if reply.Body.Close(); reply != long {
			seen += fmt.Sprint(reply.Header, string(body), reply.Trailer)
		}
	}
	bobsID := long.Header.Get("X-Timing-Id")
	for _, reply := range []*http.Response{waiting, stalled} {
		lookup := "/_ttft/requests/" + reply.Header.Get("X-Timing-Id")
		awaitIn(t, p.adminURL+lookup, bobsID)
		own := fetch(t, "GET", p.url+lookup, "", ann)
		expectIn(t, own, "ann-user", "causes_ms")
		seen += own
	}
	expectIn(t, get(t, p.adminURL+"/metrics"), `user="bob-user"`)

	paths := []string{
		"/", "/metrics", "/metrics/", "/metrics?user=x", "/_ttft/healthz", "/_ttft/", "/_ttft/requests/", "/_ttft/requests/" + bobsID[:8],
		"/_ttft/requests/bob-request", "/_ttft/requests/chatcmpl-bob-request", "/_ttft/requests/" + bobsTrace, "/_ttft/requests/../../api/records",
		"/api/summary", "/api/requests", "/api/records", "/api/now", "/api/overview", "/api/list", "/api/timeline", "/api/costs", "/debug/pprof/", "/v1/models",
	}
	for _, path := range paths {
		for _, accept := range []string{"text/plain", "application/openmetrics-text;version=1.0.0", "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"} {
			for _, method := range []string{"GET", "HEAD", "POST", "OPTIONS"} {
				seen += fetch(t, method, p.url+path, "", http.Header{"Accept": {accept}, "Origin": {"https://ann.example"}, "Access-Control-Request-Method": {"GET"}})
			}
		}
	}
	expectNotIn(t, seen, "bob-user", "bob-request", bobsTrace, bobsID[:8])
	expectIn(t, seen, `ttftproxy_time_to_first_token_seconds_count{endpoint="chat",model="simulated"} 3`, `ttftproxy_requests_total{endpoint="chat",model="simulated",outcome="ok"} 3`)
}

// awaitIn asks until an answer has a text, which the ledger adds a moment after a request.
func awaitIn(t *testing.T, url, want string) {
	t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(20 * time.Second); !strings.Contains(get(t, url), want); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatalf("no %q in %s", want, get(t, url))
		}
	}
}

func TestATokenGetsTheSendersAndTheGuardedSeriesOnTheMainListener(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	for token, want := range map[string]bool{"": false, "scraper": true} {
		p := start(t, map[string]any{"upstream.url": upstream.URL, "labels": "user=X-User", "metrics.bearer_token": token, "engine.bearer_token": "engines"})
		chatAs(t, p.url, http.Header{"X-User": {"ann"}})
		metrics := fetch(t, "GET", p.url+"/metrics", "", http.Header{"Authorization": {"Bearer " + token}})
		if strings.Contains(metrics, `user="ann"`) != want || strings.Contains(metrics, "vllm:") != want || !strings.Contains(metrics, "ttftproxy_engine_up 1") {
			t.Errorf("with the token %q: %.2000s", token, metrics)
		}
	}
}

const replayable = healthy + `,"tokens":{"prompt":9,"output":2}`

// planted is in every credential of the test below, and in nothing else.
const planted = "Xq7hunter2Zk"

// parrot answers with the credentials that it was sent, in some way that depends on its mood.
func parrot(mood string, asked chan<- string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		quote := strings.Join([]string{r.Header.Get("Authorization"), r.Header.Get("X-Key"), password, r.URL.Query().Get("key")}, " ")
		_, _ = io.Copy(io.Discard, r.Body)
		switch mood {
		case "refuses":
			http.Error(w, "unknown key "+quote, http.StatusUnauthorized)
		case "redirects":
			http.Redirect(w, r, "bogus://"+url.PathEscape(quote), http.StatusTemporaryRedirect)
		case "garbles", "reasons":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "%s%s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", map[string]string{"reasons": "HTTP/1.1 403 "}[mood], strings.ReplaceAll(quote, " ", "_"))
			conn.Close()
		default:
			fmt.Fprintf(w, map[string]string{
				"/v1/models": `{"data":[{"id":%q,"owned_by":"vllm"}]}`, "/version": `{"version":%q}`, "/api/records": `{"v":1,"kind":%q}`,
				"/metrics": "# TYPE vllm:time_to_first_token_seconds histogram\nvllm:time_to_first_token_seconds_count{model_name=%q} 0\n",
			}[r.URL.Path], quote)
		}
		select {
		case asked <- r.URL.Path:
		default:
		}
	})
}

func TestNoCredentialIsPrintedWhateverAPeerQuotes(t *testing.T) {
	for _, name := range []string{
		"VLLM_API_KEY", "OPENAI_API_KEY", "TTFTPROXY_LABEL_KEY", "TTFTPROXY_ENGINE_BEARER_TOKEN", "TTFTPROXY_ADMIN_BEARER_TOKEN", "TTFTPROXY_METRICS_BEARER_TOKEN",
	} {
		t.Setenv(name, planted+name[:9])
	}
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key="+planted+"otel")
	file := lines(3, replayable)
	for _, mood := range []string{"refuses", "redirects", "garbles", "reasons", "agrees"} {
		asked := make(chan string, 100)
		peer := httptest.NewServer(parrot(mood, asked))
		t.Cleanup(peer.Close)
		withPassword := strings.Replace(peer.URL, "//", "//u:"+planted+"url@", 1)
		var all string
		for _, args := range []string{
			"report " + withPassword, "report " + strings.Replace(withPassword, "u:", "", 1), "report " + peer.URL + "/?key=" + planted,
			"report " + strings.TrimPrefix(withPassword, "http://"), "report http://u:" + planted + "/%zz@host", "explain abcd " + withPassword, "plan " + withPassword,
			"compare - " + withPassword + " --format html", "report - " + withPassword + " --format html", withPassword, "--upstream " + withPassword,
			"replay - --load 1000 --to " + peer.URL, "replay - --to " + withPassword, "check --admin-listen= --upstream " + peer.URL, "check --probe --admin-listen= --upstream " + peer.URL,
		} {
			_, stdout, stderr := command(t, file, strings.Fields(args)...)
			all += stdout + stderr
		}
		for _, headers := range []string{"", "Authorization=Bearer%20" + planted + "header"} {
			all += allThatAProxyShows(t, asked, map[string]any{
				"upstream.url": peer.URL, "engine.metrics_url": withPassword + "/metrics?key=" + planted + "query", "engine.bearer_token": planted + "engine",
				"otlp.endpoint": peer.URL, "otlp.headers": headers, "labels": "who=Authorization", "label_key": planted + "label", "spans.wait": "0",
			})
		}
		if at := strings.Index(all, planted); at >= 0 {
			t.Errorf("a peer that %s: …%s", mood, all[max(0, at-200):at+len(planted)])
		}
	}
}

func allThatAProxyShows(t *testing.T, asked chan string, settings map[string]any) (all string) {
	for len(asked) > 0 {
		<-asked
	}
	settings["record.path"] = filepath.Join(t.TempDir(), "records")
	p := start(t, settings)
	all = get(t, p.url+"/metrics") + fetch(t, "POST", p.url+"/v1/completions", "{}", http.Header{})
	for <-asked != "/v1/traces" {
		continue
	}
	for _, path := range []string{"/metrics", "/", "/api/now", "/api/summary", "/api/overview", "/api/records"} {
		all += get(t, p.adminURL+path)
	}
	p.terminate()
	p.wait()
	file, err := os.ReadFile(settings["record.path"].(string))
	check(t, err)
	for _, line := range p.logs.All() {
		all += fmt.Sprint(line.Message, line.ContextMap())
	}
	return all + string(file)
}

func TestAMistypedSettingsFileDoesNotPrintItsCredential(t *testing.T) {
	for _, text := range []string{"admin:\n  bearer_token: *%s\n", "admin: {bearer_token:%s}\n", "%s\n", "otlp:\n  headers: %s\n  endpoint: localhost:1\n", "label_key: {{ %s }}\n"} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		check(t, os.WriteFile(path, fmt.Appendf(nil, text, planted), 0o600))
		if status, stdout, stderr := command(t, "", "check", "--config", path); status != exitFailure || strings.Contains(stdout+stderr, planted[:6]) {
			t.Errorf("%q: status %d: %s", text, status, stderr)
		}
	}
}

func TestReplaySendsVLLMsKeyFirst(t *testing.T) {
	keys := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { keys <- r.Header.Get("Authorization") }))
	defer server.Close()
	t.Setenv("OPENAI_API_KEY", "for-openai")
	for vllm, want := range map[string]string{"for-vllm": "Bearer for-vllm", "": "Bearer for-openai"} {
		t.Setenv("VLLM_API_KEY", vllm)
		command(t, lines(1, replayable), "replay", "-", "--to", server.URL)
		if got := <-keys; got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
}
