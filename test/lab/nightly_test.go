//go:build lab

package lab

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

func TestTheDocumentedNightlyGateWorksAsPasted(t *testing.T) {
	script, dir := commands(t, "docs/guides/nightly-gate.md")[0], t.TempDir()
	p := startProxy(t)
	check(t, replay.SendChats(t.Context(), 1, 40, 10, func(_ int, random *rand.Rand) replay.Chat {
		return replay.Chat{BaseURL: p.URL, Prompt: replay.Words(random, 20), MaxTokens: 10}
	}))
	_, err := p.Records()
	check(t, errors.Join(err, os.Rename(p.RecordFile, filepath.Join(dir, "load.jsonl"))))

	night := func() (status int, output string) {
		return shell(dir, strings.NewReplacer("http://127.0.0.1:8000", lab.URL, "127.0.0.1:18080", rig.FreeAddress()).Replace(script))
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
