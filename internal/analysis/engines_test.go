package analysis

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// overloaded is a minute of requests that each waited 5 s, in some phases, on an engine whose metrics show a queue.
func overloaded(kind string, phases record.Phases) *Report {
	table, start := store.NewTable(store.Query{}), time.Unix(1e9, 0)
	for i := range 60 {
		at := start.Add(time.Duration(i) * time.Second)
		table.AddRequest(&record.Request{
			ID: fmt.Sprintf("%032x", i), Time: at, Dialect: kind, Stream: true, Outcome: record.OK, TTFT: new(5000.0), FirstChunk: new(5000.0),
			Duration: new(5200.0), ITL: &record.ITL{Count: 10, Mean: 20, P50: 20, Max: 20}, Phases: &phases, Tokens: &record.Tokens{Prompt: new(50)},
		})
		line := &record.Engine{Time: at.Add(5 * time.Second), Dialect: kind, Up: true, Interval: new(1000.0), Running: new(4.0), Waiting: new(5.0)}
		if kind == "sglang" && phases.StepWait == nil {
			line.Queue = &record.Mean{Count: 1, Mean: 4900}
		}
		table.AddEngine(line)
	}
	return Analyze(table.Finish().Select(table.Scope), Targets{})
}

func TestAnOverloadIsToldInEachEnginesOwnTermsOrNotAtAll(t *testing.T) {
	for _, c := range []struct {
		kind        string
		phases      record.Phases
		cause, says string
	}{
		{"llama.cpp", record.Phases{Queue: new(4900.0), Prefill: new(100.0)}, "queueing", "Raise --parallel"},
		{"sglang", record.Phases{Engine: new(5000.0)}, "queueing", "Raise --max-running-requests"},
		{"sglang", record.Phases{Engine: new(5000.0), StepWait: new(0.0)}, "queueing", "SGLang"},
		{"other", record.Phases{Engine: new(5000.0)}, "", "it is not vLLM, llama.cpp or SGLang"},
		{"from a later release", record.Phases{Frontend: new(5000.0)}, "", "engine.kind"},
		{"unknown", record.Phases{Frontend: new(5000.0)}, "", "the engine's metrics"},
	} {
		r, cause := overloaded(c.kind, c.phases), ""
		for _, f := range r.Findings {
			cause += f.Cause
		}
		text, _ := json.Marshal(r)
		ofVLLM := strings.Contains(string(text), "vLLM's") || strings.Contains(string(text), "start vLLM") || strings.Contains(string(text), "--max-num")
		if cause != c.cause || !strings.Contains(string(text), c.says) || ofVLLM {
			t.Errorf("%s: %s", c.kind, text)
		}
	}
}
