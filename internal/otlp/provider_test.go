package otlp

import (
	"testing"

	"ttftproxy/timing"
)

func TestEverySpanNamesAProvider(t *testing.T) {
	for dialect, want := range map[string]string{"": "vllm", "sglang": "sglang", "other": "other", "unknown": "unknown"} {
		var got string
		for _, a := range describe(&timing.Record{Dialect: dialect, Outcome: timing.OK}) {
			if a.GetKey() == "gen_ai.provider.name" {
				got = a.GetValue().GetStringValue()
			}
		}
		if got != want {
			t.Errorf("%q: %q", dialect, got)
		}
	}
}
