package sse

import (
	"slices"
	"strings"
	"testing"
)

func FuzzTemplate(f *testing.F) {
	for _, stream := range fixtures(f) {
		f.Add(stream)
	}
	for _, texts := range [][]string{{"a", "", "b"}, {"a", `\\`, `\`, `\"`}, {"a", `"}},{"delta":{"content":"b`}} {
		f.Add(`data: {"choices":[{"delta":{"content":"` + strings.Join(texts, `"}}]}`+"\n\n"+`data: {"choices":[{"delta":{"content":"`) + `"}}]}` + "\n\n")
	}
	f.Fuzz(func(t *testing.T, stream string) {
		quick, thorough := NewReader(1<<20), NewReader(1<<20)
		var got, want []Output
		for line := range strings.Lines(stream) {
			thorough.last = template{}
			got, want = quick.Feed(got, []byte(line)), thorough.Feed(want, []byte(line))
		}
		if !slices.Equal(got, want) || quick.Reply != thorough.Reply {
			t.Errorf("with templates %v %+v\nwithout %v %+v", got, quick.Reply, want, thorough.Reply)
		}
	})
}
