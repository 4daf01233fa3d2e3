//go:build lab

package lab

import (
	"strings"
	"testing"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
)

func TestTheDocumentedClientPicksTheReplicaWithoutSlowRequests(t *testing.T) {
	used, fresh := startProxy(t), startProxy(t)
	mix(t, used, 3, func(int, *load.Request) {})
	out, err := rig.LabCommand("python", rig.Root("docs", "examples", "pick_replica.py"), "lab", used.Admin, fresh.Admin)
	check(t, err)
	if !strings.Contains(string(out), fresh.Admin+" (about 0 ms)") {
		t.Errorf("%s", out)
	}
}
