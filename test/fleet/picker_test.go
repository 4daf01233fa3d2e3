//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"ttftproxy/test/rig"
)

func offer(ms, cached int) string {
	return fmt.Sprintf(`{"ttft_ms":{"p50":%d},"cached_tokens":%d,"engine_up":true,"failing":false}`, ms, cached)
}

func TestTheGuidesClientFollowsTheGuidesRules(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip(err)
	}
	rig.DependOnSource()
	const (
		opening = `{"messages":[{"role":"system"},{"role":"user"}]}`
		turn    = `{"messages":[{"role":"user"},{"role":"assistant"},{"role":"tool"}]}`
	)
	for name, c := range map[string]struct {
		body    string
		replies []string
		want    []int // how many of six requests each gets
	}{
		"a conversation stays where it is cached":    {turn, []string{offer(100, 1000), offer(300, 5000)}, []int{0, 6}},
		"unless the wait there is long":              {turn, []string{offer(100, 1000), offer(900, 5000)}, []int{6, 0}},
		"caches that are about equal share it":       {turn, []string{offer(100, 4990), offer(120, 5000)}, []int{3, 3}},
		"a burst of new conversations is spread":     {opening, []string{offer(100, 1000), offer(300, 0), offer(110, 1000)}, []int{2, 2, 2}},
		"a fresh replica gets its share":             {opening, []string{offer(100, 1000), `{"failing":false}`}, []int{3, 3}},
		"one that fails, is down or babbles is left": {turn, []string{`{"failing":true}`, `{"engine_up":false,"failing":false}`, "<html>", offer(900, 0)}, []int{0, 0, 0, 6}},
	} {
		var admins []string
		for _, reply := range c.replies {
			admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) }))
			t.Cleanup(admin.Close)
			admins = append(admins, admin.URL)
		}
		cmd := exec.Command("python3", append([]string{rig.Root("docs", "examples", "pick_replica.py")}, admins...)...)
		cmd.Stdin = strings.NewReader(strings.Repeat(c.body+"\n", 6))
		out, err := cmd.Output()
		var got []int
		for _, admin := range admins {
			got = append(got, strings.Count(string(out), admin+" ("))
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: they got %v, want %v; %v", name, got, c.want, err)
		}
	}
}
