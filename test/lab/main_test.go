//go:build lab

// Package lab tests the built proxy against real vLLM, real clients and a real Prometheus.
package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"ttftproxy/test/rig"
)

var (
	binary string
	lab    *rig.Lab
)

func TestMain(m *testing.M) { os.Exit(runWithLab(m)) }

func runWithLab(m *testing.M) int {
	dir, err := os.MkdirTemp("", "lab")
	if err == nil {
		defer os.RemoveAll(dir)
		if binary = os.Getenv("PROXY_BINARY"); binary == "" {
			binary, err = rig.Build(dir)
		}
	}
	if err == nil {
		lab, err = rig.StartLab(dir, "--reasoning-parser", "deepseek_r1", "--enable-auto-tool-choice",
			"--tool-call-parser", "hermes", "--enable-prompt-tokens-details")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer lab.Close()
	return m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startProxy(t testing.TB, env ...string) *rig.Proxy {
	t.Helper()
	return startProxyBefore(t, lab.URL, env...)
}

func startProxyBefore(t testing.TB, upstream string, env ...string) *rig.Proxy {
	t.Helper()
	p, err := rig.StartProxy(binary, upstream+"/v1", filepath.Join(t.TempDir(), "records.jsonl"), env...)
	check(t, err)
	t.Cleanup(func() {
		if err := p.Stop(); err != nil {
			t.Errorf("the proxy ended with %v\n%s", err, p.Output())
		}
	})
	return p
}

// hurry shortens the lab's steps, for a test that is not about time.
func hurry(t *testing.T) {
	check(t, lab.Turn(rig.Knobs{"step_ms": 8}))
	t.Cleanup(func() { check(t, lab.Turn(nil)) })
}

func startProxyWithSpans(t *testing.T) *rig.Proxy {
	t.Helper()
	p := startProxy(t, "TTFTPROXY_SPANS_EXPECTED=true")
	lab.SendSpans(p)
	t.Cleanup(func() { lab.SendSpans(nil) })
	return p
}

func scrape(t testing.TB, url string) rig.Series {
	t.Helper()
	series, err := rig.Scrape(url)
	check(t, err)
	return series
}
