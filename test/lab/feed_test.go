//go:build lab

package lab

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
)

func TestCheckFindsWhatTheLabHas(t *testing.T) {
	p := startProxyWithSpans(t)
	mix(t, p, 1, func(int, *load.Request) {})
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

func TestTheDocumentedClientPicksTheReplicaWithoutSlowRequests(t *testing.T) {
	used, fresh := startProxy(t), startProxy(t)
	mix(t, used, 3, func(int, *load.Request) {})
	out, err := rig.LabCommand("python", rig.Root("docs", "examples", "pick_replica.py"), "lab", used.Admin, fresh.Admin)
	check(t, err)
	if !strings.Contains(string(out), fresh.Admin+" (about 0 ms)") {
		t.Errorf("%s", out)
	}
}
