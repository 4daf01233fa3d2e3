package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/record"
)

// Facts are what the edge has seen of a request. An instant that has not come is Forever.
type Facts struct {
	Forwarded time.Duration
	Headers   time.Duration // of a stream
	Chunk     time.Duration // when the first chunk was read
	Token     time.Duration // and the first token
	End       time.Duration

	Stream   bool // it is one, or has asked to be and has no headers yet
	Idle     bool // the engine had no other work at its headers
	Left     bool // it broke off, which the engine may not know yet
	Accepted bool // its headers say that the engine has taken it
	Rejected bool // it never reached the engine

	Priority    int  // the lowest is served first
	Transferred bool // another engine has computed its prompt

	Prompt, Cached int // tokens, or negative if unknown
	Output, Deltas int // the tokens of its reply, and the deltas that they came in, once it has ended

	StallFrom, StallTo time.Duration // its longest gap between deltas, if it has one
}

// Explanation is what the ledger has found of a request. It is not changed once it has been handed out.
type Explanation struct {
	// Placement and Causes are set once the ledger has passed the request's first token.
	Placement *Placement
	Causes    Causes
	WaitedFor []Wait

	// Delayed is how long other streams waited for its prompt, summed over them.
	Delayed time.Duration
	// PromptTokens is its prompt's length as its body suggests, or 0 if usage gave it. It and those after it are set at the last.
	PromptTokens int
	Reuse        *record.Reuse
	Resent       *record.Resent
	Marks        record.Marks

	Stall Stall
}

// Causes split the time from a stream's headers to its first token. What they leave is unexplained.
type Causes struct {
	OwnPrompt, OtherPrompts time.Duration
	PlainSteps              time.Duration // the part of each step that it would have taken without prompts
	NoRoom                  time.Duration // the same, of steps that could have taken the request in and did not
	Lag                     time.Duration // the API server's
}

// Wait is time spent on another request's prompt.
type Wait struct {
	ID     string
	Sender *record.Sender
	Length time.Duration
}

// Stall explains a stream's longest gap between deltas.
type Stall struct {
	To        time.Duration // the end of the gap that this is about
	Cause     string        // engine, request, or "" if unknown
	WaitedFor []Wait
}

// Request is one request's place in the ledger. Its owner gives it facts at any time, without waiting
// for the ledger, and reads its explanation in the same way.
type Request struct {
	ID     string
	Sender *record.Sender
	Ticks  Stream

	explanation atomic.Pointer[Explanation]

	mu      sync.Mutex
	latest  Facts
	changed bool // it is in the ledger's inbox

	queued   queued   // the forecaster's
	pictured pictured // the picture's
	account           // the ledger's own
}

// Explanation returns what has been found so far.
func (r *Request) Explanation() Explanation {
	if e := r.explanation.Load(); e != nil {
		return *e
	}
	return Explanation{}
}

// account is the ledger's working state of a request.
type account struct {
	Facts
	listed, gone bool
	engine       int // its place, or -1 while it may be on any
	size         *size
	before       countMark
	uncounted    bool // no fetch has surely counted its prompt yet

	// Its prompt:
	work       time.Duration // found so far
	measured   time.Duration // what its steps took beyond a plain one, while it was alone or nearly so
	shared     bool          // some of the work was only a guess at its share
	passedOver int           // steps that could have worked on it and showed no sign of that
	promptDone bool
	context    float64 // its tokens, once it is done

	// Its wait for the first token:
	passage   Passage
	sofar     Causes
	waited    []Wait
	blind     bool // some of it came before any step's length was known, and so cannot be split
	murky     bool // some of it was in steps that no work accounts for
	placed    bool
	explained bool

	found Explanation
}

// arrival is when the engine had the request, at the earliest.
func (a *account) arrival() time.Duration {
	if a.Stream {
		return a.Headers
	}
	return a.Forwarded
}

// waits reports whether the request is a stream whose wait for its first token is being accounted for.
func (a *account) waits() bool { return a.Stream && !a.explained }

// startsUnseen reports whether no first chunk shows, or ever will, when its prompt was done.
func (a *account) startsUnseen() bool {
	return !a.Stream || (a.Chunk == Forever && a.End != Forever)
}

func (r *Request) publish() {
	found := r.found
	r.explanation.Store(&found)
}
