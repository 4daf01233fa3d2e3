//go:build lab

package lab

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

func TestCheckFindsWhatTheLabHas(t *testing.T) {
	p := startProxyWithSpans(t)
	mix(t, p, 1, func(int, *replay.Chat) {})
	check(t, rig.Eventually(10*time.Second, func() error {
		out, err := exec.Command(binary, "check", "--probe", "--upstream", lab.URL, "--admin-listen", strings.TrimPrefix(p.Admin, "http://")).CombinedOutput()
		for _, want := range []string{"0.10.2 at", "step clock      on", "spans           on", "cached tokens   on", "they need vLLM 0.25.0"} {
			if !strings.Contains(string(out), want) {
				return fmt.Errorf("no %q in %s", want, out)
			}
		}
		return err
	}))
}

func TestTheDocumentedClientAvoidsAReplicaThatOnlyFails(t *testing.T) {
	pick := func(admins ...string) (string, error) {
		cmd := exec.Command(rig.Root("test", "vllm-lab", "vllm-lab"), append([]string{"python", rig.Root("docs", "examples", "pick_replica.py")}, admins...)...)
		cmd.Stdin = strings.NewReader(`{"model":"lab","messages":[{"role":"user","content":"hi"}]}`)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusInternalServerError)
		} else if metrics, err := rig.Get(lab.URL + "/metrics"); err == nil {
			_, _ = w.Write(metrics)
		}
	}))
	defer broken.Close()
	failing, err := rig.StartProxy(binary, broken.URL, t.TempDir()+"/records.jsonl")
	check(t, err)
	defer func() { _ = failing.Stop() }()
	for range 3 {
		_ = replay.SendChat(t.Context(), http.DefaultClient, replay.Chat{BaseURL: failing.URL, Prompt: "hi", MaxTokens: 5}) // it fails
	}
	used := startProxy(t)
	mix(t, used, 3, func(int, *replay.Chat) {})

	if out, err := pick(failing.Admin, used.Admin); err != nil || !strings.Contains(out, used.Admin+" (") || !strings.Contains(out, "requests failed") {
		t.Errorf("%v: %s", err, out)
	}
	if out, err := pick(failing.Admin); err == nil || !strings.Contains(out, "no replica") {
		t.Errorf("with none that works: %v: %s", err, out)
	}
}
