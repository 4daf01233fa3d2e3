// Package phase is the one list of the phases of TTFT. It imports nothing.
package phase

// Phase is a part of TTFT, by when it passed.
type Phase int

// The phases, in the order in which they pass. docs/measuring.md defines them.
const (
	Receive Phase = iota
	Forward
	Frontend
	StepWait
	Engine // the three after it stand in its place when vLLM reports a request's timings
	Queue
	Prefill
	Other
	Withheld
	Deliver
	Count
)

var names = [Count]string{"receive", "forward", "frontend", "step_wait", "engine", "queue", "prefill", "other", "withheld", "deliver"}

// String is the phase's name in records, headers and metrics.
func (p Phase) String() string { return names[p] }
