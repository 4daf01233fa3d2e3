package main

import (
	"strings"
	"testing"
)

func TestOpenAIsKeyNeverCrossesANetworkInTheClear(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "for-openai")
	t.Setenv("VLLM_API_KEY", "")
	for to, want := range map[string]string{"http://vllm:8000": "", "http://localhost.example": "", "https://vllm": "for-openai", "http://[::1]:8000": "for-openai"} {
		var warnings strings.Builder
		if got := replayKey(to, &warnings); got != want || strings.Contains(warnings.String(), "VLLM_API_KEY") != (want == "") {
			t.Errorf("%s: %q, %s", to, got, &warnings)
		}
	}
}
