package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func records(n int, ttft float64) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `{"v":1,"kind":"request","id":"%d","time":"2026-01-01T00:00:%02dZ","model":"m","outcome":"ok","ttft_ms":%v,"phases_ms":{"engine":%[3]v}}`+"\n",
			i, i, ttft+float64(i%3))
	}
	return text.String()
}

func TestCompareGatesABuildByItsExitStatus(t *testing.T) {
	before := filepath.Join(t.TempDir(), "before.jsonl")
	check(t, os.WriteFile(before, []byte(records(50, 770)), 0o600))
	for _, c := range []struct {
		after, flags string
		status       int
		says         string
	}{
		{records(50, 899), "", 1, "regression: TTFT went from 771.0 to 900.0 ms (+16.7%). The phase of TTFT that moved most is engine"},
		{records(50, 899), "--format json", 1, `"verdict": "regression",` + "\n" + `  "phase": "engine"`},
		{records(50, 899), "--format html", 1, "<h2 class=\"bad\">regression"},
		{records(50, 899), "--threshold 20%", 0, "no_change"},
		{records(50, 500), "", 0, "improvement"},
		{records(3, 899), "", 3, "too few"},
		{"", "", 2, "there are no requests"},
		{"{}\n", "", 2, "standard input:1:"},
		{"", "--threshold 0.05", 2, "0.05% or 5%"},
		{"", "--format xml", 2, "text, json or html"},
		{"", "--since yesterday", 2, "neither a duration"},
		{"", "--bogus", 2, "unknown flag"},
	} {
		status, stdout, stderr := command(t, c.after, append([]string{"compare", before, "-"}, strings.Fields(c.flags)...)...)
		if expectIn(t, stdout+stderr, c.says); status != c.status {
			t.Errorf("%s: status %d, want %d", c.says, status, c.status)
		}
	}
}

func TestReportReadsStandardInputWithItsFilters(t *testing.T) {
	_, stdout, stderr := command(t, records(50, 100)+`{"v":1,"ki`, "report", "--since", "2026-01-01T00:00:20Z", "--model", "m", "--slo", "ttft=101ms")
	expectIn(t, stdout, "30: 30 ok", "20 of 30 met the targets", "TTFT                    101.0")
	expectIn(t, stderr, "standard input:51: skipped the last line")
}

func TestReportAndThePageReadARunningProxy(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{"upstream.url": upstream.URL, "admin.bearer_token": "t"})
	page := strings.Replace(p.adminURL, "//", "//any:t@", 1)
	get(t, p.url+"/metrics")
	expectIn(t, get(t, page+"/api/now"), "curl -iN "+p.url+"/v1/chat/completions", `\"model\":\"simulated\"`)
	id, _ := chat(t, http.DefaultClient, p.url)
	expectIn(t, get(t, page+"/api/list"), id)
	expectIn(t, get(t, p.adminURL+"/api/list"), "send admin.bearer_token")

	_, _, stderr := command(t, "", "report", p.adminURL)
	expectIn(t, stderr, tokenVariable)
	t.Setenv(tokenVariable, "t")
	_, stdout, _ := command(t, "", "report", p.adminURL+"/")
	expectIn(t, stdout, "1: 1 ok")
	_, _, stderr = command(t, "", "report", p.url)
	expectIn(t, stderr, "not the main one")
}

func TestProgressIsDrawnOnlyForALongRead(t *testing.T) {
	for took, want := range map[time.Duration]string{0: "", time.Second: "\rreading [###############               ]  50%\x1b[K"} {
		var out strings.Builder
		line := &progress{out: &out, terminal: true, last: time.Unix(1, 0)}
		if line.show(line.last.Add(took), (&readingBar{size: 4, read: 2}).String()); out.String() != want {
			t.Errorf("%q", out.String())
		}
	}
}

func TestAReportOfAProxySaysWhenItsWindowReachesPastWhatItGets(t *testing.T) {
	engine := simulatedEngine(t)
	engine.Start()
	p := start(t, map[string]any{"upstream.url": engine.URL, "admin.keep_requests": "2"})
	t.Setenv(openAIKeyVariable, "simulated") // it is not sent there, so it is no secret in what comes back
	for range 4 {
		chat(t, http.DefaultClient, p.url)
	}
	_, text, warnings := command(t, "", "report", p.adminURL, "--since", "10m")
	expectIn(t, text, "Models      simulated")
	expectIn(t, warnings, "are left out", "only its latest")
}
