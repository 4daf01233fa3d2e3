package tape

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualQuotesRealOutput(t *testing.T) {
	printed := read(t, "testdata/golden/explain.txt") + read(t, "testdata/golden/changed-prefix.txt")
	for _, page := range []string{"README.md", "docs/guides/slow-request.md"} {
		quotes := regexp.MustCompile("(?ms)^(?:TTFT \\d|1\\. pref).*?\n```").FindAllString(read(t, "../../"+page), -1)
		for _, quote := range quotes {
			if !strings.Contains(printed, strings.TrimRight(quote, "`\n")) {
				t.Errorf("%s quotes what no command printed:\n%s", page, quote)
			}
		}
		if len(quotes) == 0 {
			t.Errorf("%s quotes nothing", page)
		}
	}
}

func manual() []string {
	pages, _ := filepath.Glob("../../docs/*.md")
	guides, _ := filepath.Glob("../../docs/guides/*.md")
	return append(append(pages, guides...), "../../README.md")
}

func TestTheManualIsShort(t *testing.T) {
	lines := 0
	for _, page := range manual() {
		lines += strings.Count(read(t, page), "\n")
	}
	if lines > 1500 {
		t.Errorf("it has %d lines, of at most 1,500", lines)
	}
}

func TestEachLinkInTheManualLeadsToAFileAndItsHeading(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w \n#-]`)
	for _, page := range append(manual(), "../../CHANGELOG.md", "../../deploy/README.md", "README.md", "../vllm-lab/README.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" {
				anchors := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(read(t, target)), ""), " ", "-")
				if !strings.Contains(anchors, "#-"+link[2]+"\n") {
					t.Errorf("%s: %s has no such heading", page, link[0])
				}
			}
		}
	}
}
