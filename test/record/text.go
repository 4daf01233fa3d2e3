package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"ttftproxy/test/rig"
)

// corpus is the words of the project's manual and of its source. Texts of several kinds are drawn from it, since a
// tokenizer makes unlike numbers of tokens of them.
type corpus struct{ prose, code []string }

func readCorpus() (*corpus, error) {
	c := new(corpus)
	for pattern, words := range map[string]*[]string{"docs/*.md": &c.prose, "proxy/*.go": &c.code} {
		paths, _ := filepath.Glob(rig.Root(pattern)) // the pattern is valid
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			*words = append(*words, strings.SplitAfter(string(text), " ")...)
		}
	}
	return c, nil
}

// writer makes up texts, none of which repeats more than a few words of another.
type writer struct {
	*corpus
	*rand.Rand
}

func (w writer) draw(words []string, size int) string {
	const run = 4
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(strings.Join(words[w.IntN(len(words)-run):][:run], ""))
	}
	return text.String()
}

func (w writer) paragraph(size int) string { return w.draw(w.prose, size) }

// result is what a tool returns: source code, a listing in JSON, or prose.
func (w writer) result(size int) string {
	switch w.IntN(3) {
	case 0:
		return w.draw(w.code, size)
	case 1:
		var text strings.Builder
		for text.Len() < size/2 {
			fmt.Fprintf(&text, "{\"id\":\"%08x\",\"size\":%d,\"note\":%q}\n", w.Uint32(), w.IntN(1e5), w.paragraph(10))
		}
		return text.String()
	default:
		return w.paragraph(size)
	}
}

func (w writer) tools(count int) (tools []object) {
	for range count {
		tools = append(tools, object{"type": "function", "function": object{
			"name": fmt.Sprintf("tool_%04x", w.IntN(1<<16)), "description": w.paragraph(300),
			"parameters": object{"type": "object", "required": []string{"path"}, "properties": object{
				"path": object{"type": "string", "description": w.paragraph(60)}, "limit": object{"type": "integer"},
			}},
		}})
	}
	return tools
}
