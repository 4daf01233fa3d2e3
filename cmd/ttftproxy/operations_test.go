//go:build unix

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"ttftproxy/internal/config"
	"ttftproxy/test/rig"
)

func TestSIGHUPReopensTheRecordFileAndLosesNothing(t *testing.T) {
	upstream, dir := simulatedEngine(t), t.TempDir()
	upstream.Start()
	binary, err := rig.Build(dir)
	check(t, err)
	path := filepath.Join(dir, "records.jsonl")
	p, err := rig.StartProxy(binary, upstream.URL, path)
	check(t, err)
	defer p.Stop() //nolint:errcheck // it has stopped by then, unless the test failed
	first, _ := chat(t, http.DefaultClient, p.URL)

	_, err = rig.StartProxy(binary, upstream.URL, path)
	if err == nil || !strings.Contains(err.Error(), "another process is recording to") {
		t.Errorf("a second proxy on the file: %v", err)
	}

	check(t, os.Rename(path, path+".old"))
	check(t, p.Cmd.Process.Signal(syscall.SIGHUP))
	check(t, rig.Eventually(10*time.Second, func() error { _, err := os.Stat(path); return err }))
	second, _ := chat(t, http.DefaultClient, p.URL)
	check(t, p.Stop())
	old, _ := os.ReadFile(path + ".old")
	fresh, _ := os.ReadFile(path)
	expectIn(t, string(old)+string(fresh), first)
	expectIn(t, string(fresh), second)
}

func TestTheMainListenersMetricsCanBeGuardedOrTurnedOff(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	open := start(t, map[string]any{"upstream.url": upstream.URL, "engine.bearer_token": "e"})
	if open.logs.FilterMessageSnippet("set metrics.bearer_token").Len() != 1 {
		t.Errorf("logged %v", open.logs.All())
	}
	guarded := start(t, map[string]any{"upstream.url": upstream.URL, "metrics.bearer_token": "m"})
	expectIn(t, get(t, guarded.url+"/metrics/"), "send metrics.bearer_token")
	expectIn(t, get(t, strings.Replace(guarded.url, "//", "//any:m@", 1)+"/metrics"), "vllm:")
	off := start(t, map[string]any{"upstream.url": upstream.URL, "metrics.on_main_listener": false})
	expectIn(t, get(t, off.url+"/metrics"), "only on the admin listener")
	expectIn(t, get(t, off.adminURL+"/metrics"), "vllm:")
}

func TestAStartUpErrorIsJSONIfTheLogIs(t *testing.T) {
	t.Setenv("TTFTPROXY_LOG_FORMAT", "json")
	for args, want := range map[string]string{"--upstream ftp://a": "upstream.url", "--record missing/r.jsonl": "record.path"} {
		status, _, stderr := command(t, "", strings.Fields("--listen 127.0.0.1:0 --admin-listen= "+args)...)
		var line struct{ Level, Error string }
		if err := json.Unmarshal([]byte(stderr), &line); err != nil || status != exitFailure || line.Level != "error" || !strings.Contains(line.Error, want) {
			t.Errorf("status %d: %s", status, stderr)
		}
	}
}

func TestEveryLogLineIsWrittenOrCounted(t *testing.T) {
	cfg, _, _ := config.Load(config.Sources{})
	reader, out := io.Pipe()
	log, dropped, flush := newLogger(cfg, out)
	const sent = 5000
	for i := range sent {
		log.Info(strings.Repeat("x", i%2000*(i%2))) // every other line is the same
	}
	written, lines := 0.0, bufio.NewScanner(reader)
	for ; written < 10 && lines.Scan(); written++ {
		continue
	}
	reader.CloseWithError(errors.New("gone"))
	flush()
	count := func(reason string) float64 { return testutil.ToFloat64(dropped.WithLabelValues(reason)) }
	if full, repeated := count("queue_full"), count("repeated"); full == 0 || repeated == 0 || written+full+repeated+count("write_error") != sent {
		t.Errorf("%v written, %v without room, %v repeated and %v failed", written, full, repeated, count("write_error"))
	}
}
