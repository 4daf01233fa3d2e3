// Package record is what the proxy stores: a line for each request, for each interval of the engine's metrics and for
// each run of its steps. Everything else makes these or reads them. It imports only the standard library.
package record

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

// Version is the format of the records that this package makes.
const Version = 1

// The kinds of line. A proxy lists its requests that have not ended as running.
const (
	RequestKind = "request"
	RunningKind = "running"
	EngineKind  = "engine"
	LedgerKind  = "ledger"
)

// Outcome is how a request ended.
type Outcome string

// The outcomes. A record has none while its request is running.
const (
	OK          Outcome = "ok"
	HTTPError   Outcome = "http_error"   // the upstream answered 400 or above
	StreamError Outcome = "stream_error" // the status was good, but the reply says that it failed, or has no output
	Truncated   Outcome = "truncated"    // the reply broke off
	ClientGone  Outcome = "client_gone"
	Unreachable Outcome = "unreachable" // no reply could be had from the upstream
	Timeout     Outcome = "timeout"
	Refused     Outcome = "refused" // the proxy turned the request down
	Shutdown    Outcome = "shutdown"
	Unread      Outcome = "unread" // the stream passed whole, but could not be read to see how it ended
)

// Failed leaves out a client that went away, which it may do for reasons of its own, and an ending that is not known.
func (o Outcome) Failed() bool { return o != "" && o != OK && o != ClientGone && o != Unread }

// Request is all that is known of one request. Times are in milliseconds, and nil is unknown.
// A record is not changed once it has been handed out.
type Request struct {
	V          int       `json:"v"`
	Kind       string    `json:"kind"`
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	ResponseID string    `json:"response_id,omitempty"`
	Endpoint   string    `json:"endpoint"`
	Model      string    `json:"model,omitempty"`
	Stream     bool      `json:"stream"`
	Status     int       `json:"status,omitempty"`
	Outcome    Outcome   `json:"outcome,omitempty"`
	InFlight   int       `json:"in_flight"`

	FinishReason string `json:"finish_reason,omitempty"`

	Instance     string            `json:"instance,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	RequestID    string            `json:"request_id,omitempty"`
	TraceID      string            `json:"trace_id,omitempty"`
	UpstreamID   string            `json:"upstream_id,omitempty"` // the timing id that a proxy further in gave it
	RequestBytes *int64            `json:"request_bytes,omitempty"`
	Asked        *Asked            `json:"asked,omitempty"`

	TTFT        *float64 `json:"ttft_ms,omitempty"`
	FirstChunk  *float64 `json:"first_chunk_ms,omitempty"`
	FirstAnswer *float64 `json:"first_answer_ms,omitempty"`
	Duration    *float64 `json:"duration_ms,omitempty"`
	TPOT        *float64 `json:"tpot_ms,omitempty"`
	ITL         *ITL     `json:"itl_ms,omitempty"`
	Tokens      *Tokens  `json:"tokens,omitempty"`
	Choices     []Choice `json:"choices,omitempty"`
	Reuse       *Reuse   `json:"reuse,omitempty"`
	Resent      *Resent  `json:"resent,omitempty"`
	Marks       Marks    `json:"marks,omitempty"`

	Phases    *Phases        `json:"phases_ms,omitempty"`
	FirstStep *float64       `json:"first_step_ms,omitempty"`
	Gap       *float64       `json:"gap_ms,omitempty"`
	Inferred  []string       `json:"inferred,omitempty"`
	StepClock string         `json:"step_clock,omitempty"` // why step_wait or first_step_ms is absent
	Engine    *EngineTimings `json:"engine,omitempty"`
	Stall     *Stall         `json:"stall,omitempty"`

	Causes    *Causes `json:"causes_ms,omitempty"`
	WaitedFor []Wait  `json:"waited_for,omitempty"` // whose prompts Causes.OtherPrompts was: the five longest
	// DelayedOthers is how long other streams waited for this request's prompt, summed over them.
	DelayedOthers *float64 `json:"delayed_others_ms,omitempty"`
	// LastToken is when its latest token was sent. Only a request that is running has it.
	LastToken *float64 `json:"last_token_ms,omitempty"`

	Blocked    *float64 `json:"client_blocked_ms,omitempty"`
	RTT        *float64 `json:"client_rtt_ms,omitempty"`
	ProxyDelay *Delay   `json:"proxy_delay_ms,omitempty"`
	Unmeasured string   `json:"unmeasured,omitempty"`

	// Tool is the one that measured it, if that is not the proxy. Untimed says that it saved no start, so that Time only keeps the order.
	Tool    string `json:"tool,omitempty"`
	Untimed bool   `json:"untimed,omitempty"`
	// Hops are the other records of this request. Only a reader that has joined them knows them.
	Hops []Hop `json:"hops,omitempty"`

	Dialect string  `json:"dialect,omitempty"` // the kind of the engine, unless it is vLLM
	Parent  *Parent `json:"-"`
}

// Hop is another proxy's record of a request. Role is FrontHop or PrefillHop.
type Hop struct {
	Role     string `json:"role"`
	ID       string `json:"id"`
	Instance string `json:"instance,omitempty"`
}

// The roles.
const (
	FrontHop   = "front"
	PrefillHop = "prefill"
)

// HasID reports whether id is one of the request's: its timing id, or its client's, trace's, reply's or another hop's.
func (r *Request) HasID(id string) bool {
	return id != "" && (id == r.ID || id == r.RequestID || id == r.TraceID || id == r.ResponseID || id == r.UpstreamID ||
		slices.ContainsFunc(r.Hops, func(h Hop) bool { return h.ID == id }))
}

// After is the time at which the request was that many milliseconds old, or its start if that is unknown.
func (r *Request) After(ms *float64) time.Time {
	if ms == nil {
		return r.Time
	}
	return r.Time.Add(time.Duration(*ms * float64(time.Millisecond)))
}

// End is when the request ended, or how far a running one has got.
func (r *Request) End() time.Time { return r.After(r.Duration) }

// Opaque reports whether the proxy does not see the request's output, or not any more, so that silence means nothing.
func (r *Request) Opaque() bool {
	return r.IsSession() || r.Unmeasured == "compressed" || r.Unmeasured == "memory" || r.Unmeasured == "panic"
}

// IsSession reports whether the request opened a WebSocket, which lasts for as long as its client likes.
func (r *Request) IsSession() bool { return r.Endpoint == "realtime" && r.Status < 300 }

// ForItsClient returns the record without what it says of other requests. Their timing ids are the keys to their
// records. Its reuse would tell what they sent, and its estimate of tokens is learnt from them.
func (r *Request) ForItsClient() *Request {
	own := *r
	own.WaitedFor, own.DelayedOthers, own.Reuse, own.Resent, own.Marks, own.UpstreamID = nil, nil, nil, nil, nil, ""
	own.Inferred = slices.DeleteFunc(slices.Clone(r.Inferred), func(name string) bool { return name == InferredReuse })
	if r.Tokens != nil {
		own.Tokens = new(*r.Tokens)
		if own.Tokens.PromptEstimate = nil; *own.Tokens == (Tokens{}) {
			own.Tokens = nil
		}
	}
	if r.Stall != nil {
		own.Stall = &Stall{Length: r.Stall.Length, At: r.Stall.At, Cause: r.Stall.Cause}
	}
	return &own
}

// Tokens are a request's token counts. Source is where Output came from: usage, span,
// token_ids or chunks.
type Tokens struct {
	Prompt *int   `json:"prompt,omitempty"`
	Cached *int   `json:"cached,omitempty"`
	Output *int   `json:"output,omitempty"`
	Source string `json:"source,omitempty"`

	Hidden         *int `json:"hidden,omitempty"`          // reasoning tokens that are in Output, and were not streamed
	PromptEstimate *int `json:"prompt_estimate,omitempty"` // from the request's body, if Prompt is unknown
}

// InChunks reports whether the reply's chunks were counted for its tokens, since nothing else counted them.
func (t *Tokens) InChunks() bool { return t != nil && t.Source == "chunks" }

// Choice holds the figures of one of several choices.
type Choice struct {
	Index  int      `json:"index"`
	TTFT   *float64 `json:"ttft_ms,omitempty"`
	TPOT   *float64 `json:"tpot_ms,omitempty"`
	Tokens int      `json:"tokens"`
	Source string   `json:"source"`
}

// EngineTimings is what the engine reported of this request. Source is span or body.
type EngineTimings struct {
	Source  string   `json:"source"`
	TTFT    *float64 `json:"ttft_ms,omitempty"`
	Queue   *float64 `json:"queue_ms,omitempty"`
	Prefill *float64 `json:"prefill_ms,omitempty"`
	Decode  *float64 `json:"decode_ms,omitempty"`
	E2E     *float64 `json:"e2e_ms,omitempty"`
	Unfit   bool     `json:"unfit,omitempty"` // queue and prefill exceed what the edge saw
}

// Stall is a request's longest gap between deltas. Cause is engine when the other streams stalled
// too, request when they ran on, client or proxy when that was not reading, and absent when unknown.
type Stall struct {
	Length float64 `json:"ms"`
	At     float64 `json:"at_ms"`
	Cause  string  `json:"cause,omitempty"`
	// WaitedFor is whose prompts the engine worked on meanwhile.
	WaitedFor []Wait `json:"waited_for,omitempty"`
}

// Delay is how long a stream's bytes waited for the proxy.
type Delay struct {
	Mean float64 `json:"mean"`
	Max  float64 `json:"max"`
}

// Wait is the time that a request waited for the prompt of another, which has that timing id.
type Wait struct {
	ID string  `json:"id,omitempty"`
	Ms float64 `json:"ms"`
	// Sender is the other's. It is not stored.
	Sender *Sender `json:"-"`
}

// Sender is what a request's headers say of who sent it. Its map is not changed once it is handed over.
type Sender struct {
	Priority           int    // by its header
	Call               string // that it makes to change the engine's state, if it does
	Labels             map[string]string
	RequestID, TraceID string
	Parent             *Parent // nil without a valid traceparent
}

// Parent is the client's span, in the trace of that TraceID.
type Parent struct {
	SpanID  [8]byte
	Sampled bool
	State   string // its tracestate
}

// TraceID returns the trace's id in a W3C traceparent, or "" if it is none.
func TraceID(traceparent []byte) string {
	const start, end = len("00-"), len("00-") + 32
	if len(traceparent) <= end || traceparent[start-1] != '-' || traceparent[end] != '-' {
		return ""
	}
	id := bytes.ToLower(traceparent[start:end])
	if len(bytes.Trim(id, "0123456789abcdef")) > 0 || len(bytes.Trim(id, "0")) == 0 {
		return ""
	}
	return string(id)
}

// Text returns the start of a header's value as valid UTF-8.
func Text(value []byte, limit int) string {
	return strings.ToValidUTF8(string(value[:min(len(value), limit)]), "?")
}
