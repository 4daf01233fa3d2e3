//go:build lab

package lab

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
)

func TestTheDocumentedNightlyGateWorksAsPasted(t *testing.T) {
	page, err := os.ReadFile(rig.Root("docs", "compare.md"))
	check(t, err)
	script, dir := regexp.MustCompile("(?s)```sh\n(#!/bin/sh.*?)```").FindSubmatch(page)[1], t.TempDir()
	p := startProxy(t)
	check(t, load.Run(t.Context(), 1, 40, 10, func(_ int, random *rand.Rand) load.Request {
		return load.Request{BaseURL: p.URL, Prompt: load.Words(random, 20), MaxTokens: 10}
	}))
	_, err = p.Records()
	check(t, errors.Join(err, os.Rename(p.RecordFile, filepath.Join(dir, "load.jsonl"))))

	night := func() (status int, output string) {
		cmd := exec.Command("sh", "-c", string(script))
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"), "VLLM="+lab.URL, "PROXY="+rig.FreeAddress())
		out, _ := cmd.CombinedOutput() // its status is the result
		return cmd.ProcessState.ExitCode(), string(out)
	}
	if status, out := night(); status != 0 || !strings.Contains(out, "40 ok") {
		t.Fatalf("the first night: status %d: %s", status, out)
	}
	check(t, lab.Turn(rig.Knobs{"step_ms": 100}))
	defer func() { check(t, lab.Turn(nil)) }()
	if status, out := night(); status != 1 || !strings.Contains(out, "regression:") {
		t.Errorf("with steps four times as long: status %d: %s", status, out)
	}
}
