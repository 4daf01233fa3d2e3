package compat

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"ttftproxy/test/rig"
)

// patience bounds every wait. A run that passes never reaches it.
const patience = 30 * time.Second

// proxy is the running program, with an upstream of its own.
type proxy struct {
	*survey
	process *rig.Proxy
	vllm    *upstream
	headers string   // further lines of each request
	ids     []string // the timing ids that replies have had
}

// startProxy starts the program with the release's config.yaml, and further settings from env.
func (s *survey) startProxy(env ...string) *proxy {
	s.t.Helper()
	vllm := startUpstream(s.t)
	listen, admin, file := rig.FreeAddress(), rig.FreeAddress(), filepath.Join(s.t.TempDir(), "records.jsonl")
	// Without polling, vLLM's metrics are fetched only when a scenario scrapes.
	process, err := rig.Start(append(env, "TTFTPROXY_ENGINE_POLL_INTERVAL=0s"), s.program,
		"--config", releasesConfig, "--upstream", vllm.URL, "--listen", listen, "--admin-listen", admin, "--record", file)
	check(s.t, err)
	s.t.Cleanup(func() { _ = process.Stop() }) // finish checks how it ends
	check(s.t, process.Ready("http://"+listen+"/_ttft/healthz", patience))
	_, err = rig.Get("http://" + admin + "/metrics") // the first fetch
	check(s.t, err)
	return &proxy{survey: s, vllm: vllm, process: &rig.Proxy{Process: process, URL: "http://" + listen, Admin: "http://" + admin, RecordFile: file}}
}

// finish notes all that the proxy says of the scenario's requests, which must have ended, and stops it.
func (p *proxy) finish() {
	p.t.Helper()
	p.awaitRecords()
	p.noteMetrics()
	p.noteJSON("/api/summary", p.get(p.process.Admin+"/api/summary?window=1h"))
	p.noteJSON("/api/requests", p.get(p.process.Admin+"/api/requests"))
	p.noteRecords("/api/records", p.get(p.process.Admin+"/api/records"))
	for _, id := range p.ids {
		p.noteJSON("/_ttft/requests/{id}", p.get(p.process.URL+"/_ttft/requests/"+id))
	}
	p.stop()
}

// stop sends SIGTERM, expects exit code 0, and notes what is in the record file.
func (p *proxy) stop() {
	p.t.Helper()
	if err := p.process.Stop(); err != nil {
		p.t.Fatalf("the proxy ended with %v\n%s", err, p.process.Output())
	}
	text, err := os.ReadFile(p.process.RecordFile)
	check(p.t, err)
	p.noteRecords("file", text)
}

// awaitRecords waits until every request is in the file, and so in the metrics too.
func (p *proxy) awaitRecords() {
	p.t.Helper()
	check(p.t, rig.Eventually(patience, func() error {
		text, err := os.ReadFile(p.process.RecordFile)
		for _, id := range p.ids {
			if !bytes.Contains(text, []byte(id)) {
				return fmt.Errorf("request %s is not in the record file", id)
			}
		}
		return err
	}))
}

func (p *proxy) noteMetrics() { p.noteMetricsAt(p.process.URL) }

// noteMetricsAt scrapes a listener, and notes each series' type, its exact set of labels, and their values.
func (p *proxy) noteMetricsAt(listener string) {
	p.t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(p.get(listener + "/metrics")))
	check(p.t, err)
	for name, family := range families {
		if strings.HasPrefix(name, "ttftproxy_go_") || strings.HasPrefix(name, "ttftproxy_process_") {
			continue
		}
		for _, series := range family.GetMetric() {
			var labels []string
			for _, label := range series.GetLabel() {
				labels = append(labels, label.GetName())
				if strings.HasPrefix(name, "ttftproxy_") && label.GetName() != "version" {
					p.note("label %s %s=%s", name, label.GetName(), label.GetValue())
				}
			}
			slices.Sort(labels)
			p.note("metric %s{%s} %s", name, strings.Join(labels, ","), strings.ToLower(family.GetType().String()))
		}
	}
}

func (p *proxy) get(url string) []byte {
	p.t.Helper()
	body, err := rig.Get(url)
	check(p.t, err)
	return body
}

// visit calls a route such as "admin GET /metrics", and notes the status and type of the reply.
func (p *proxy) visit(route string, header http.Header, body []byte) []byte {
	p.t.Helper()
	parts := strings.Fields(route)
	url := map[string]string{"main": p.process.URL, "admin": p.process.Admin}[parts[0]] + parts[2]
	if len(p.ids) > 0 {
		url = strings.Replace(url, "{id}", p.ids[0], 1)
	}
	request, err := http.NewRequest(parts[1], url, bytes.NewReader(body))
	check(p.t, err)
	request.Header, request.Close = header, true
	response, err := (&http.Client{Timeout: patience}).Do(request)
	check(p.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	check(p.t, err)
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	p.note("route %s %d %s", route, response.StatusCode, mediaType)
	return reply
}
