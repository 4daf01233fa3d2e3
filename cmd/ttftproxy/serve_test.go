package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"ttftproxy/internal/config"
	"ttftproxy/internal/demo"
	"ttftproxy/internal/record"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}

// command runs the program, and returns its status and all that it printed.
func command(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = run(t.Context(), args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

func simulatedEngine(t *testing.T) *httptest.Server {
	o := demo.Defaults()
	o.Step, o.Frontend, o.BodyMetrics = 2*time.Millisecond, 0, true
	engine := demo.New(o)
	server := httptest.NewUnstartedServer(engine)
	t.Cleanup(server.Close)
	t.Cleanup(engine.Close)
	return server
}

type running struct {
	*service
	url, adminURL string
	logs          *observer.ObservedLogs
	terminate     context.CancelFunc
	wait          func()
}

func start(t *testing.T, settings map[string]any) *running {
	t.Helper()
	settings["listen"], settings["admin.listen"], settings["engine.poll_interval"] = "127.0.0.1:0", "127.0.0.1:0", "0"
	cfg, _, err := config.Load(config.Sources{Flags: settings})
	check(t, err)
	core, logs := observer.New(zap.InfoLevel)
	s, err := newService(cfg, zap.New(core), io.Discard)
	check(t, err)
	serving, terminate := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() {
		if err := s.run(serving, context.Background()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(done.Wait)
	t.Cleanup(terminate)
	return &running{s, localURL(s.main), localURL(s.admin), logs, terminate, done.Wait}
}

func get(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return string(body)
}

const chatBody = `{"stream":true,"max_tokens":20,"messages":[{"role":"user","content":"a secret prompt"}]}`

func chat(t *testing.T, client *http.Client, url string) (id, body string) {
	t.Helper()
	resp, err := client.Post(url+"/v1/chat/completions", "application/json", strings.NewReader(chatBody))
	check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(t, err)
	expectIn(t, string(text), "data: [DONE]")
	return resp.Header.Get("X-Timing-Id"), string(text)
}

func writePEM(t *testing.T, path, kind string, der []byte) string {
	check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}

func TestEveryKindOfUpstreamIsProxiedAndJoined(t *testing.T) {
	for kind, listen := range map[string]func(*httptest.Server, string) map[string]any{
		"http": func(s *httptest.Server, _ string) map[string]any {
			s.Start()
			return map[string]any{"upstream.url": s.URL + "/v1"}
		},
		"https": func(s *httptest.Server, dir string) map[string]any {
			s.StartTLS()
			return map[string]any{"upstream.url": s.URL, "upstream.ca_file": writePEM(t, dir+"/ca", "CERTIFICATE", s.Certificate().Raw)}
		},
		"unix": func(s *httptest.Server, dir string) map[string]any {
			s.Listener.Close()
			s.Listener, _ = net.Listen("unix", dir+"/s")
			s.Start()
			return map[string]any{"upstream.url": "unix://" + dir + "/s"}
		},
	} {
		dir := t.TempDir()
		t.Run(kind, func(t *testing.T) {
			p := start(t, listen(simulatedEngine(t), dir))
			get(t, p.url+"/metrics")
			id, body := chat(t, http.DefaultClient, p.url)
			if kind == "https" && cmp.Or(p.meter.Lookup(id), p.memory.Get(id)).ProxyDelay != nil {
				t.Error("a delay was given without the kernel's receive times")
			}
			if strings.Contains(body, `"choices":[]`) {
				t.Error("the client got a usage chunk that it did not ask for")
			}
			metrics, record := get(t, p.url+"/metrics"), get(t, p.url+"/_ttft/requests/"+id)
			expectIn(t, metrics, "ttftproxy_engine_up 1", "vllm:generation_tokens_total", `ttftproxy_gap_seconds_count{versus="engine_iteration"} 1`)
			expectIn(t, record, `"outcome":"ok"`, `"output":20`)
			expectIn(t, get(t, p.url+"/_ttft/healthz")+get(t, p.url+"/v1/models"), "ok\n", "simulated")
			if all := metrics + record + get(t, p.adminURL+"/api/records"); strings.Contains(all, "secret") || strings.Contains(all, "These") {
				t.Error("a prompt or a completion was exported")
			}
		})
	}
}

func TestAnUntrustedUpstreamIsNamedAndTheScrapeStillAnswers(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Config.ErrorLog = zap.NewStdLog(zap.NewNop())
	upstream.StartTLS()
	p := start(t, map[string]any{"upstream.url": upstream.URL})
	expectIn(t, get(t, p.url+"/v1/models"), "upstream.ca_file")
	expectIn(t, get(t, p.url+"/metrics"), "ttftproxy_engine_up 0", `outcome="unreachable"} 1`)
}

func TestTheMainListenerSpeaksTLSAndKeepsAGoodCertificate(t *testing.T) {
	upstream, donor, dir := simulatedEngine(t), httptest.NewTLSServer(nil), t.TempDir()
	defer donor.Close()
	upstream.Start()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	check(t, err)
	p := start(t, map[string]any{
		"upstream.url": upstream.URL, "tls.key_file": writePEM(t, dir+"/key", "PRIVATE KEY", key),
		"tls.cert_file": writePEM(t, dir+"/cert", "CERTIFICATE", donor.Certificate().Raw),
	})
	secure := strings.Replace(p.url, "http", "https", 1)
	id, _ := chat(t, donor.Client(), secure)
	expectIn(t, get(t, p.adminURL+"/_ttft/requests/"+id), `"ttft_ms"`)
	expectIn(t, get(t, p.url+"/v1/models"), "use https://")
	if runtime.GOOS == "linux" { // only TLS to the upstream hides the kernel's receive times
		expectIn(t, get(t, p.adminURL+"/_ttft/requests/"+id), `"proxy_delay_ms"`)
	}

	old := donor.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	old.NextProtos = []string{"http/1.0"}
	conn, err := tls.Dial("tcp", p.main.Addr().String(), old)
	check(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET /_ttft/healthz HTTP/1.0\r\n\r\n")
	reply, _ := io.ReadAll(conn)
	expectIn(t, string(reply), " 200 OK")

	for i, chain := range []int{0, 2} { // half written, and then renewed
		block := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})
		check(t, os.WriteFile(dir+"/cert", bytes.Repeat(block, chain), 0o600))
		check(t, os.Chtimes(dir+"/cert", time.Time{}, time.Unix(int64(i+1), 0)))
		conn, err := tls.Dial("tcp", p.main.Addr().String(), donor.Client().Transport.(*http.Transport).TLSClientConfig)
		check(t, err)
		if conn.Close(); len(conn.ConnectionState().PeerCertificates) != i+1 {
			t.Errorf("the chain has %d certificates, want %d", len(conn.ConnectionState().PeerCertificates), i+1)
		}
	}
}

func TestTerminationDrainsAStreamAndCompletesTheRecordFile(t *testing.T) {
	upstream, path := simulatedEngine(t), filepath.Join(t.TempDir(), "records.jsonl")
	upstream.Start()
	p := start(t, map[string]any{"upstream.url": upstream.URL, "record.path": path})
	resp, err := http.Post(p.url+"/v1/chat/completions", "application/json",
		strings.NewReader(strings.Replace(chatBody, "{", `{"stream_options":{"include_usage":true},`, 1)))
	check(t, err)
	defer resp.Body.Close()
	p.terminate()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	expectIn(t, string(body), "[DONE]")
	p.wait()

	text, _ := os.ReadFile(path)
	var r record.Request
	check(t, json.NewDecoder(bytes.NewReader(text)).Decode(&r))
	if r.ID != resp.Header.Get("X-Timing-Id") || r.Outcome != record.OK || r.Engine.Source != "body" || r.Engine.Prefill == nil {
		t.Errorf("%s", text)
	}
	expectIn(t, string(text), `"kind":"engine"`)
}

func TestWhatStopsTheStartIsNamed(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	for args, want := range map[string]string{
		"--config missing.yaml":             "cannot read the configuration",
		"--upstream ftp://a":                "upstream.url (from the command line)",
		"--admin-listen 0.0.0.0:0":          "admin.bearer_token",
		"--listen " + taken.Addr().String(): "choose another address with --listen",
		"--record missing/r.jsonl":          "record.path",
		"--bogus":                           "see ttftproxy --help",
		"dmeo":                              "demo",
	} {
		status, _, stderr := command(t, "", strings.Fields("--listen 127.0.0.1:0 --admin-listen= "+args)...)
		if expectIn(t, stderr, want); status != exitFailure {
			t.Errorf("%s: status %d", args, status)
		}
	}
}

func TestTheDemoSaysItIsSimulatedAndPrintsWhatItMeasured(t *testing.T) {
	status, stdout, stderr := command(t, "", "demo", "--duration", "4s", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
	if expectIn(t, stdout, "simulated engine", "curl -iN http://127.0.0.1:", "Live page", "others' prompts"); status != 0 || stderr != "" {
		t.Errorf("status %d: %s", status, stderr)
	}
}
