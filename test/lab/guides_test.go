//go:build lab

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"ttftproxy/test/rig"
)

// commands returns a page's blocks of commands.
func commands(t *testing.T, page string) (blocks []string) {
	text, err := os.ReadFile(rig.Root(page))
	check(t, err)
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// shell runs a script as a reader would, with the built proxy on the PATH.
func shell(dir, script string) (status int, output string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
	out, _ := cmd.CombinedOutput() // its status is the result
	return cmd.ProcessState.ExitCode(), string(out)
}

func startDemo(t *testing.T, args ...string) (listen, admin string) {
	listen, admin = rig.FreeAddress(), rig.FreeAddress()
	demo, err := rig.Start(nil, binary, append([]string{"demo", "--listen", listen, "--admin-listen", admin}, args...)...)
	check(t, err)
	check(t, demo.Ready("http://"+admin+"/api/predict?prompt_tokens=1", 10*time.Second))
	t.Cleanup(func() { check(t, demo.Stop()) })
	return listen, admin
}

func TestTheManualWorksAsWrittenOnTheDemo(t *testing.T) {
	dir := t.TempDir()
	listen, admin := startDemo(t, "--record", filepath.Join(dir, "requests.jsonl"))
	_, otherAdmin := startDemo(t)
	here := strings.NewReplacer("127.0.0.1:8080", listen, "127.0.0.1:8081", admin, "127.0.0.1:9081", otherAdmin,
		"day.jsonl", "requests.jsonl", "python3 docs/", rig.Root("test", "vllm-lab", "vllm-lab")+" python "+rig.Root("docs")+"/")
	// The guides give it a minute, by which its first burst and its changed prompts are well in the file.
	check(t, rig.Eventually(time.Minute, func() error {
		if text, _ := os.ReadFile(filepath.Join(dir, "requests.jsonl")); strings.Count(string(text), `"changed_at"`) < 8 {
			return errors.New("the demo has recorded too little")
		}
		return nil
	}))

	guide := func(name string) string { return strings.Join(commands(t, "docs/guides/"+name+".md"), "") }
	for script, want := range map[string]string{
		guide("slow-request"):   `It waited [\d,]+ ms for .*team rag.* prefill_stalls: .*Caused by team rag`,
		guide("size-a-replica"): `are met up to load .* max-num-seqs 64 --set.* long-prefill-token-threshold 128 --set`,
		guide("cache-miss"):     `prefix_changed: .* Since .* team support's prompts stop matching about \d+ bytes into messages\[0\] \(system\).* It stops matching \w+… .* Cached, % of prompts`,
		guide("route"):          fmt.Sprintf(`"p50":.*"cached_tokens":.*http://(%s|%s) \(about \d+ ms, \d+ tokens cached\)`, admin, otherAdmin),
	} {
		status, out := shell(dir, here.Replace(script))
		if status != 0 || !regexp.MustCompile(want).MatchString(strings.Join(strings.Fields(out), " ")) {
			t.Errorf("%s\nexited %d, and was to match %s:\n%s", script, status, want, out)
		}
	}
	t.Run("the other commands", func(t *testing.T) { runTheOtherCommands(t, dir, listen, admin) })
}
