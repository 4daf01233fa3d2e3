package record

import "time"

// Ledger is a run of one engine's steps, each beginning where the one before ended. Kinds, Steps
// and Sequences have an element for each. All of it is inferred.
type Ledger struct {
	V        int       `json:"v"`
	Kind     string    `json:"kind"`
	Time     time.Time `json:"time"` // the start of the first step
	Instance string    `json:"instance,omitempty"`
	Engine   int       `json:"engine"` // numbered as they were found, not by vLLM's ranks
	// Lag is how long after a step's end the edge saw it. Time has it taken out.
	Lag float64 `json:"lag_ms"`
	// Ahead says that each step is planned while the one before runs.
	Ahead bool `json:"planned_ahead,omitempty"`

	Kinds     string    `json:"kinds"`
	Steps     []float64 `json:"steps_ms"`
	Sequences []int     `json:"sequences"`

	Prompts     []StepPart `json:"prompts,omitempty"`
	Unexplained []StepPart `json:"unexplained,omitempty"`
}

// The letters of Ledger.Kinds, which say how each step is known.
const (
	SeenStep      = 's' // one step, which a stream ticked at both ends of
	EstimatedStep = 'e' // one step, cut from a silence by the length of a plain one
	SeveralSteps  = 'u' // an unknown number of steps
	NoStream      = '-' // no stream was open: the engine was idle, or had only work that does not tick
)

// StepPart is a part of one step's length.
type StepPart struct {
	Step int     `json:"step"`         // its place in the record
	ID   string  `json:"id,omitempty"` // the timing id of the request whose prompt it was
	Ms   float64 `json:"ms"`
}

// Why a request lacks a figure of the step clock's. docs/metrics.md explains each.
const (
	Unchecked      = "unchecked"
	SeveralEngines = "several_engines"
	Mismatch       = "step_count_mismatch"
	IdleEngine     = "idle_engine"
	NoTicks        = "no_running_stream"
	Blurred        = "blurred_steps"
	NearBoundary   = "near_boundary"
	ProxyLate      = "proxy_late"
	OtherEngine    = "other_engine"
)
