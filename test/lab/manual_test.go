//go:build lab

package lab

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

// otherCommands returns all of the manual's but the guides' scripts: each line of a block, and those within a sentence.
func otherCommands(t *testing.T) (lines []string) {
	pages, _ := filepath.Glob(rig.Root("docs", "*.md"))
	guides, _ := filepath.Glob(rig.Root("docs", "guides", "*.md"))
	for _, path := range slices.Concat([]string{rig.Root("README.md")}, pages, guides) {
		text, err := os.ReadFile(path)
		check(t, err)
		for _, match := range regexp.MustCompile("`(ttftproxy [^`]+)`").FindAllStringSubmatch(string(text), -1) {
			lines = append(lines, match[1])
		}
		if page, _ := filepath.Rel(rig.Root(), path); !slices.Contains(guides, path) {
			lines = slices.AppendSeq(lines, strings.Lines(strings.Join(commands(t, page), "")))
		}
	}
	return lines
}

// runTheOtherCommands takes a running demo, and the folder that has its requests.jsonl.
func runTheOtherCommands(t *testing.T, dir, listen, admin string) {
	server, err := stores.NewServer(t.TempDir())
	check(t, err)
	defer func() { check(t, server.Stop()) }()
	check(t, os.Symlink(rig.Root("docs"), filepath.Join(dir, "docs")))
	_, id := shell(dir, `grep -Eo '"id":"[0-9a-f]{32}","time"' requests.jsonl | head -n 1 | cut -d '"' -f 4`)
	here := strings.NewReplacer("127.0.0.1:8080", listen, "127.0.0.1:8081", admin, "127.0.0.1:9000", server.Native, "YOUR-MODEL", "simulated",
		"ttftproxy check", "ttftproxy check --upstream http://"+listen,
		"go install", "cd "+rig.Root()+"; GOBIN="+t.TempDir()+" go install",
		"replay SOURCE… --to URL", "replay requests.jsonl --since 8s --load 8 --to http://"+listen,
		"ID SOURCE…", strings.TrimSpace(id)+" requests.jsonl", "FILE…", "requests.jsonl")
	prints := map[string]string{
		"report docs/examples": regexp.QuoteMeta(readmesExample(t)),
		"slower.json":          `(?s)^regression: .*prefill`,
		"curl -iN":             `(?s)X-Timing-Id: .*X-TTFT-Ms: .*Server-Timing: ttft;dur=`,
		"report clickhouse":    `prefix_changed`,
	}
	for _, line := range otherCommands(t) {
		if regexp.MustCompile(`^ttftproxy (demo|--upstream)| --serve `).MatchString(line) {
			runUntilItServes(t, dir, listen, line)
			continue
		}
		status, out := shell(dir, here.Replace(line))
		if regression := strings.Contains(line, "slower.json"); status != map[bool]int{true: 1}[regression] {
			t.Errorf("%s\nexited %d:\n%s", line, status, out)
		}
		for command, want := range prints {
			if strings.Contains(line, command) {
				if delete(prints, command); !regexp.MustCompile(want).MatchString(out) {
					t.Errorf("%s\nwas to match %s:\n%s", line, want, out)
				}
			}
		}
	}
	if len(prints) > 0 {
		t.Errorf("the manual no longer has %v", prints)
	}
}

func readmesExample(t *testing.T) string {
	text, err := os.ReadFile(rig.Root("README.md"))
	check(t, err)
	return regexp.MustCompile("(?s)```text\n(.*?)```").FindStringSubmatch(string(text))[1]
}

// runUntilItServes starts a command on free ports and with a record file of its own, and stops it once its first port answers.
func runUntilItServes(t *testing.T, dir, upstream, line string) {
	first, second := rig.FreeAddress(), rig.FreeAddress()
	args := strings.Fields(strings.NewReplacer("http://127.0.0.1:8000", "http://"+upstream, "127.0.0.1:8000", first, "127.0.0.1:8082", first,
		"127.0.0.1:9080", first, "127.0.0.1:9081", second, "--record ", "--record "+t.TempDir()+"/", "report ", "report "+dir+"/").Replace(line))[1:]
	if !regexp.MustCompile(`--(serve|listen|engine) `).MatchString(line) {
		args = append(args, "--listen", first, "--admin-listen", second)
	}
	process, err := rig.Start(nil, binary, args...)
	check(t, err)
	page := map[bool]string{true: "/", false: "/v1/models"}[strings.Contains(line, "--serve")]
	if err := errors.Join(process.Ready("http://"+first+page, 20*time.Second), process.Stop()); err != nil {
		t.Errorf("%s: %v", line, err)
	}
}
