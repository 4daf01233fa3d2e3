package demo

import (
	"context"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

// finish steps an engine whose steps take no time until the sequences are done, and returns the steps.
func finish(kvTokens int, seqs ...*sequence) (e *engine, steps []Step) {
	e = newEngine(Options{MaxSequences: 8, KVTokens: kvTokens, OnStep: func(s Step) { steps = append(steps, s) }}, 0, newMetrics(prometheus.NewRegistry(), Defaults(), 0))
	for e.inbox = seqs; len(e.inbox)+len(e.open) > 0; {
		e.step(context.Background())
	}
	return e, steps
}

func request(id string, words, maxTokens int) *sequence {
	return &sequence{id: id, prompt: strings.Fields(strings.Repeat("w ", words)), maxTokens: maxTokens, out: make(chan token, maxTokens)}
}

func TestALongPromptIsPrefilledInChunksAndThenCached(t *testing.T) {
	_, steps := finish(1<<20, request("a", 5000, 1), request("b", 5000, 1))
	if len(steps) != 3 || len(steps[2].FirstToken) != 2 || steps[0].Admitted["a"] != 0 || steps[2].Admitted["b"] != 4992 {
		t.Errorf("%+v", steps)
	}
}

func TestAFullKVCachePreemptsAndLosesNoToken(t *testing.T) {
	a, b := request("a", 10, 30), request("b", 10, 30)
	e, steps := finish(50, a, b)
	if testutil.ToFloat64(e.metrics.preemptions) != 1 || len(a.out) != 30 || len(b.out) != 30 || len(steps) != 44 {
		t.Errorf("%v preemptions in %d steps", testutil.ToFloat64(e.metrics.preemptions), len(steps))
	}
}
