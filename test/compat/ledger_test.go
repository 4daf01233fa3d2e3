package compat

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"ttftproxy/internal/record"
	"ttftproxy/test/rig"
)

// ledgerFile was written by the first release with a ledger, in its demo: of a simulated engine, with labels and an incident.
const ledgerFile = "testdata/format-1-ledger.jsonl.gz"

func TestEveryLineOfAFileWithALedgerSurvivesARoundTrip(t *testing.T) {
	file, err := os.Open(ledgerFile)
	check(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	check(t, err)
	text, err := io.ReadAll(unzipped)
	check(t, err)
	for line := range strings.Lines(string(text)) {
		want := decode(t, line)
		read := map[any]any{"request": new(record.Request), "engine": new(record.Engine), "ledger": new(record.Ledger)}[want["kind"]]
		check(t, json.Unmarshal([]byte(line), read))
		written, err := json.Marshal(read)
		check(t, err)
		checkHolds(t, fmt.Sprint(want["kind"]), decode(t, string(written)), want)
	}
}

// victim is a request of ledgerFile that waited for others' prompts.
const victim = "8d038498482be29f69ea423e9e393b0f"

func withLedger(s *survey) {
	report := s.run(0, "report", ledgerFile, "--format", "json", "--slo", "ttft=1s", "--slo", "team=chat:ttft=500ms")
	s.noteJSON("report", report)
	checkHolds(s.t, "report", decode(s.t, string(report)), decode(s.t, `{"requests": 188, "warnings": []}`))
	s.run(0, "report", ledgerFile, "--by", "team,model", "--where", "team=chat", "--until", "2100-01-01T00:00:00Z")
	s.noteJSON("trace", s.run(0, "report", ledgerFile, "--format", "trace"))
	s.noteJSON("explain", s.run(0, "explain", victim, ledgerFile, "--format", "json"))
	s.noteJSON("plan", s.run(0, "plan", ledgerFile, "--format", "json", "--load", "1.5", "--set", "max-num-seqs=64", "--slo", "ttft.p99=20s"))
	s.noteJSON("compare", s.run(0, "compare", ledgerFile, ledgerFile, "--format", "json"))
	s.noteJSON("compare", s.run(0, "compare", ledgerFile, ledgerFile, "--format", "json", "--costs"))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "data: "+token(0)+"\n\ndata: [DONE]\n\n")
	}))
	defer server.Close()
	s.noteJSON("replay", s.run(0, "replay", ledgerFile, "--where", "team=rag", "--to", server.URL, "--load", "1000", "--format", "json"))
}

func servedFile(s *survey) {
	address := rig.FreeAddress()
	process, err := rig.Start(nil, s.program, "report", ledgerFile, "--serve", address)
	check(s.t, err)
	s.t.Cleanup(func() { _ = process.Stop() })
	check(s.t, process.Ready("http://"+address+"/", patience))
	p := &proxy{survey: s, process: &rig.Proxy{Admin: "http://" + address}}
	for _, route := range []string{"now", "overview", "timeline", "list?sort=ttft&order=desc&offset=0&limit=200", "explain?id=" + victim, "costs?slo=ttft.p99=20s"} {
		name, _, _ := strings.Cut(route, "?")
		p.noteJSON("/api/"+name, p.visit("admin GET /api/"+route, nil, nil))
	}
}

// senders has a proxy with a label, and the routes that only the admin listener has.
func senders(s *survey) {
	p := s.startProxy("TTFTPROXY_LABELS=team=X-Team", "TTFTPROXY_METRICS_BEARER_TOKEN=t", "TTFTPROXY_OTLP_ENDPOINT=http://"+rig.FreeAddress(), "OTEL_SDK_DISABLED=true")
	p.headers = "X-Team: chat\r\nX-Request-Id: mine\r\nTraceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n"
	p.noteJSON("/api/now", p.visit("admin GET /api/now", nil, nil))
	c := p.stream()
	c.pass(token(0), token(0), token(0)) // a token is noted just after its client has it
	p.noteRecords("/api/records", p.visit("admin GET /api/records?slow", nil, nil))
	c.end()
	p.awaitRecords()
	for _, route := range []string{
		"api/now", "api/overview?window=5m&where=team=chat&outcome=ok", "api/list?id=mine", "api/explain?id=mine", "api/timeline?window=1m",
		"api/costs", "api/predict?prompt_tokens=500", "api/summary?by=endpoint&team=chat", "_ttft/requests/mine",
	} {
		name, _, _ := strings.Cut(route, "?")
		p.noteJSON("/"+name, p.visit("admin GET /"+route, nil, nil))
	}
	p.visit("main GET /metrics", nil, nil)
	p.visit("main GET /metrics", http.Header{"Authorization": {"Bearer t"}}, nil)
	p.visit("admin POST /v1/traces", http.Header{"Content-Type": {"application/json"}}, []byte("{}"))
	p.noteMetricsAt(p.process.Admin)
	p.stop()
}
