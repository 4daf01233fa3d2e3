package feed

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"ttftproxy/internal/engine"
)

// Any text is either refused or can be read in every dialect, and is never taken for smaller than it is.
func FuzzMetrics(f *testing.F) {
	sglang, err := os.ReadFile("testdata/sglang.prom")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sglang)
	f.Add([]byte("# TYPE llamacpp:requests_processing gauge\nllamacpp:requests_processing 2\n"))
	f.Add([]byte("# TYPE vllm:prompt_tokens counter\nvllm:prompt_tokens_total{engine=\"0\"} 1 # {a=\"b\"} 1\n# EOF\n"))
	f.Add([]byte("# TYPE vllm:time_to_first_token_seconds histogram\nvllm:time_to_first_token_seconds_bucket{le=\"+Inf\"} 2\nvllm:time_to_first_token_seconds_count 2\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := ParseMetrics(text, 1<<20)
		if err != nil {
			return
		}
		if m.bytes < len(m.Text) {
			t.Errorf("%d bytes are counted as %d", len(m.Text), m.bytes)
		}
		m.Dialect()
		for _, d := range engine.Recognised() {
			if s := m.Snapshot(d.Series); s.KVTokens < 0 {
				t.Errorf("%s has room for %d tokens", d.Kind, s.KVTokens)
			}
		}
		_, _ = m.Families() // the buckets may be broken though the totals are not
	})
}

// A text whose shape has been checked is not parsed again, so no change of a number may keep the shape and break the text.
func FuzzShape(f *testing.F) {
	for _, start := range []string{`h_bucket{le="1"} `, `h_bucket{le="1"} 2 `, "h_created\t1 ", "h_created ", `h_bucket{le="1",a="} `} {
		for _, end := range []string{"1.5e3", "-1", "NaN", "0x1p2", "1_0", "+Inf", "1e999", "", "x"} {
			f.Add(start, end)
		}
	}
	f.Fuzz(func(t *testing.T, start, end string) {
		const before = "a 1\n# TYPE h histogram\n"
		first, errFirst := ParseMetrics([]byte(before+start+"2\n"), 1<<20)
		second, errSecond := ParseMetrics([]byte(before+start+end+"\n"), 1<<20)
		if errFirst != nil || errSecond != nil || first.Shape != second.Shape {
			return
		}
		_, errFirst = first.Families()
		if _, errSecond = second.Families(); errFirst == nil && errSecond != nil {
			t.Error(errSecond)
		}
	})
}

// A list of models is read as it was written, and nothing else names a model or an owner.
func FuzzModels(f *testing.F) {
	f.Add(`{"object":"list","data":[{"id":"m","owned_by":"vllm"}]}`)
	f.Add(`<html>`)
	f.Fuzz(func(t *testing.T, text string) {
		id := readModels([]byte(text))
		if id.Dialect.Kind == engine.Unknown().Kind {
			if len(id.Models) > 0 || id.Owner != "" {
				t.Errorf("what is no list gave %+v", id)
			}
			return
		}
		var data []map[string]string
		for _, model := range id.Models {
			data = append(data, map[string]string{"id": model, "owned_by": id.Owner})
		}
		again, _ := json.Marshal(map[string]any{"object": "list", "data": data})
		if other := readModels(again); !slices.Equal(other.Models, id.Models) || other.Owner != id.Owner {
			t.Errorf("%+v came back as %+v", id, other)
		}
	})
}
