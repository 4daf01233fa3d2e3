package feed

import (
	"testing"

	"ttftproxy/internal/engine"
)

func TestSGLangsPrioritiesAreNotAddedToTheirTotal(t *testing.T) {
	m, err := ParseMetrics([]byte(`# TYPE sglang:num_running_reqs gauge
sglang:num_running_reqs{priority=""} 10
sglang:num_running_reqs{priority="0"} 6
sglang:num_running_reqs{priority="1"} 4
# TYPE sglang:num_queue_reqs gauge
sglang:num_queue_reqs{priority="0"} 2
sglang:num_queue_reqs{priority="1"} 1
# TYPE sglang:prompt_tokens_total counter
sglang:prompt_tokens_total{priority=""} 100
sglang:prompt_tokens_total{priority="1"} 50
`), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	if s := m.Snapshot(engine.SGLang().Series); s.Running != 10 || s.Waiting != 3 || s.PromptTokens != 150 {
		t.Errorf("%+v", s)
	}
}

func TestLlamaCPPsCachedTokensAreHits(t *testing.T) {
	m, err := ParseMetrics([]byte("llamacpp:requests_processing 0\nllamacpp:prompt_tokens_total 100\nllamacpp:prompt_tokens_cached_total 300\n"), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	if s := m.Snapshot(engine.LlamaCPP().Series); s.PrefixHits != 300 || s.PrefixQueries != 400 || s.PromptTokens != 400 {
		t.Errorf("%+v", s)
	}
}
