package otlp

import (
	"testing"

	"ttftproxy/internal/record"
)

func TestEverySpanNamesAProvider(t *testing.T) {
	for dialect, want := range map[string]string{"": "vllm", "sglang": "sglang", "other": "other", "unknown": "unknown"} {
		var got string
		for _, a := range describe(&record.Request{Dialect: dialect, Outcome: record.OK}) {
			if a.Key == "gen_ai.provider.name" {
				got = a.Value.AsString()
			}
		}
		if got != want {
			t.Errorf("%q: %q", dialect, got)
		}
	}
}
