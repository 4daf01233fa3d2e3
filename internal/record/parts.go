package record

// Term is what a part of TTFT is called: in records, headers and metrics, and for people.
type Term struct {
	Name    string `json:"name"`
	Title   string `json:"title"`
	Meaning string `json:"meaning"`
}

// Phase is a part of TTFT, by when it passed.
type Phase int

// The phases, in the order in which they pass. docs/how-it-works.md defines them. One proxy sees those from Receive to Deliver,
// and a reader adds the others as it joins a request's hops.
const (
	Router Phase = iota
	RemotePrefill
	Receive
	Forward
	Frontend
	StepWait
	InEngine // the three after it stand in its place when the engine reports a request's timings
	Queue
	Prefill
	RestOfEngine
	Withheld
	Deliver
	Buffering
	PhaseCount
)

// PhaseTerms has one for each phase.
var PhaseTerms = [PhaseCount]Term{
	{"router", "Balancer", "Between the proxy before the balancer and the one behind it."},
	{"remote_prefill", "Prefill pod", "Another engine was computing the prompt for this one."},
	{"receive", "Upload", "The client was sending the request."},
	{"forward", "Forwarding", "The proxy was connecting to the engine and passing the request on."},
	{"frontend", "API server", "The engine's API server was reading the prompt and cutting it into tokens."},
	{"step_wait", "The running step", "The engine was finishing the step that it had begun. This is inferred."},
	{"engine", "In the engine", "The engine's queue and its work on the prompt, where it did not report them apart."},
	{"queue", "Queue", "Waiting to be scheduled, by the engine's own account."},
	{"prefill", "Prefill", "From being scheduled to the first output, by the engine's own account."},
	{"other", "Rest of the engine", "What the engine's own account leaves out."},
	{"withheld", "Held back", "The engine had output, and a parser or hidden reasoning kept it from the stream."},
	{"deliver", "Delivery", "The proxy was handing the token to the client."},
	{"buffering", "Buffering", "A hop between the two proxies had the token, and held it back."},
}

func (p Phase) String() string { return PhaseTerms[p].Name }

// Phases are a request's. They add up to its TTFT.
type Phases struct {
	Router        *float64 `json:"router,omitempty"`
	RemotePrefill *float64 `json:"remote_prefill,omitempty"`
	Receive       *float64 `json:"receive,omitempty"`
	Forward       *float64 `json:"forward,omitempty"`
	Frontend      *float64 `json:"frontend,omitempty"`
	StepWait      *float64 `json:"step_wait,omitempty"`
	Engine        *float64 `json:"engine,omitempty"`
	Queue         *float64 `json:"queue,omitempty"`
	Prefill       *float64 `json:"prefill,omitempty"`
	Other         *float64 `json:"other,omitempty"`
	Withheld      *float64 `json:"withheld,omitempty"`
	Deliver       *float64 `json:"deliver,omitempty"`
	Buffering     *float64 `json:"buffering,omitempty"`
}

// Values returns each phase, of phases that may be nil.
func (p *Phases) Values() (values [PhaseCount]*float64) {
	if p == nil {
		return values
	}
	return [...]*float64{p.Router, p.RemotePrefill, p.Receive, p.Forward, p.Frontend, p.StepWait, p.Engine, p.Queue, p.Prefill, p.Other, p.Withheld, p.Deliver, p.Buffering}
}

// All yields the name and length of each known phase, in the order in which they pass.
func (p *Phases) All(yield func(name string, ms float64) bool) {
	for phase, ms := range p.Values() {
		if ms != nil && !yield(PhaseTerms[phase].Name, *ms) {
			return
		}
	}
}

// Cause is a part of TTFT, by why it passed.
type Cause int

// The causes. docs/concepts.md defines them. No record has NoLedger: it completes the causes of many requests.
const (
	OwnPrompt Cause = iota
	OtherPrompts
	PlainSteps
	NoRoom
	OutsideEngine
	Unexplained
	NoLedger
)

// CauseTerms has one for each cause.
var CauseTerms = [NoLedger + 1]Term{
	{"own_prompt", "Its own prompt", "The engine was working on this request's prompt."},
	{"other_prompts", "Others' prompts", "The engine was working on other requests' prompts."},
	{"plain_steps", "Plain steps", "What the engine's steps take without any prompt in them."},
	{"no_room", "Not taken in", "Steps that could have taken the request in, and did not."},
	{"outside_engine", "Outside the engine", "The upload, the proxy, any other hop, and the engine's API server."},
	{"unexplained", "Unexplained", "Time that no work seen by the proxy accounts for."},
	{"no_ledger", "Not worked out", "The TTFT of streams whose steps the proxy has not seen, or not yet."},
}

func (c Cause) String() string { return CauseTerms[c].Name }

// Causes are a request's. They add up to its TTFT, and all but OutsideEngine are inferred. The first four are
// absent if the engine's steps could not be seen.
type Causes struct {
	OwnPrompt     *float64 `json:"own_prompt,omitempty"`
	OtherPrompts  *float64 `json:"other_prompts,omitempty"`
	PlainSteps    *float64 `json:"plain_steps,omitempty"`
	NoRoom        *float64 `json:"no_room,omitempty"`
	OutsideEngine float64  `json:"outside_engine"`
	Unexplained   float64  `json:"unexplained"`
}

// Values returns each cause, of causes that may be nil.
func (c *Causes) Values() (values [NoLedger]*float64) {
	if c == nil {
		return values
	}
	return [...]*float64{c.OwnPrompt, c.OtherPrompts, c.PlainSteps, c.NoRoom, &c.OutsideEngine, &c.Unexplained}
}

// All yields the name and length of each known cause.
func (c *Causes) All(yield func(name string, ms float64) bool) {
	for cause, ms := range c.Values() {
		if ms != nil && !yield(CauseTerms[cause].Name, *ms) {
			return
		}
	}
}
