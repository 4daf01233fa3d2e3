package prompt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// drawn makes a text of the words of one of the project's files.
func drawn(tb testing.TB, path string, seed uint64, bytes int) string {
	source, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	words, random := strings.SplitAfter(string(source), " "), rand.New(rand.NewPCG(seed, 0))
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(words[random.IntN(len(words))])
	}
	return strings.ToValidUTF8(text.String()[:bytes], "")
}

func BenchmarkReader(b *testing.B) {
	const size = 1 << 20
	random := rand.New(rand.NewPCG(1, 1))
	var ids []int
	var turns []object
	var escaped strings.Builder
	for i := range size / 6 {
		ids = append(ids, random.IntN(1e5))
		fmt.Fprintf(&escaped, `\u%04x`, 0x4e00+random.IntN(2000))
		if i < size/1000 {
			turns = append(turns, message("user", drawn(b, "../../README.md", uint64(i), 1000)))
		}
	}
	for name, body := range map[string]any{
		"prose":   chat(message("user", drawn(b, "../../README.md", 1, size))),
		"code":    chat(message("user", drawn(b, "reader.go", 1, size))),
		"turns":   chat(turns...),
		"image":   chat(object{"role": "user", "content": []object{image(strings.Repeat("QUJD", size/4))}}),
		"ids":     object{"prompt": ids},
		"json":    chat(message("tool", strings.Repeat(`{"id":17,"name":"a file","open":true},`, size/46))),
		"escapes": json.RawMessage(`{"prompt":"` + escaped.String() + `"}`),
	} {
		text, _ := json.Marshal(body)
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				r := NewReader(testKey, nil)
				for part := range slices.Chunk(text, 32<<10) {
					_, _ = r.Write(part)
				}
				if _, err := r.End(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
