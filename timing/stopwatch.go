package timing

import (
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// Stopwatch times one request. Its instants are offsets from the request's start.
// It is safe for concurrent use.
type Stopwatch struct {
	mu        sync.Mutex
	meter     *Meter
	observer  record.Observer // set once, at the first chunk
	observing sync.Once
	start     time.Time
	origin    time.Duration // start, on the meter's scale

	ticks   *ledger.Stream // the entry's, which a token then need not read
	choices []choice
	// Room for the usual request, here because an event's cost is mostly cache misses.
	oneChoice  [1]choice
	fewBuckets [16]record.Bucket

	gaps  record.Histogram
	stall stall
	delay struct {
		sum, max time.Duration
		count    int
	}

	received, forwarded, responded time.Duration
	chunk, token                   passage // the first chunk and the first token
	answer                         time.Duration
	firstDelta                     time.Duration // when the first delta of any choice was sent
	end                            time.Duration
	lastSent                       time.Duration
	backdated                      bool  // the first token's read time is an estimate
	reasoned                       bool  // reasoning was streamed
	lost                           int32 // events that could not be read
	blocked, rtt                   time.Duration
	asked                          *record.Asked // by its body

	id, endpoint string
	upstreamID   string
	status       int
	inFlight     int
	stream       bool
	outcome      record.Outcome
	unmeasured   string
	reply        sse.Reply
	sender       record.Sender
	dialect      *engine.Dialect
	body         *Body // nil until it has all been read

	firsts firstChunks
	spans  []record.Span

	idle        bool              // the engine had no other work when it got the request
	entry       *ledger.Request   // apart, since the ledger may keep it for longer
	provisional *ledger.Placement // the clock's, until the ledger has one
	ledgerDone  bool

	final     *record.Request                // once it has ended; nil after a change
	announced atomic.Pointer[record.Request] // what the sinks were given at its end
	waitsOver atomic.Int32
}

// choiceBytes is the memory that each choice of a reply takes, with its part of the record.
const choiceBytes = 256

// waitingBytes is the memory of a request that has ended, until it is settled.
func (w *Stopwatch) waitingBytes() int { return 3<<10 + choiceBytes*len(w.choices) }

// passage is when an event was read, and when it was handed to the client.
type passage struct{ read, sent time.Duration }

type choice struct {
	first, last time.Duration // tokens, as sent
	lastRead    time.Duration
	ended       time.Duration // when a finish reason that came alone was sent
	tick        time.Duration // the last tick, on the meter's scale
	deltas      int32
	withheld    int32 // deltas before the first token
	reported    int32 // tokens by continuous usage
	ids         int32 // token ids
	countFirst  int32 // tokens up to and with the first and the last token's delta, by either of those, or 0
	countLast   int32
	lost        int32 // the stopwatch's count when its last token came
	seen        bool
	lastKind    sse.Kind // of the last delta that had text
	inTool      bool     // that delta was part of a tool call
	begun       bool     // a delta came
}

// stall is the longest gap between two deltas.
type stall struct {
	length, at time.Duration // as sent
	from, to   time.Duration // as read
	heldBy     string        // client or proxy, if that was not reading
}

// Delivery says when a piece of a stream passed.
type Delivery struct {
	Read, Sent time.Time
	HeldUp     bool // the piece waited for a slow client, so Read says nothing of the engine
	Prompt     bool // Read is the kernel's time and nothing was meant to wait: the rest is the proxy's delay
}

// Ending is what is known of a request only when it is over.
type Ending struct {
	At           time.Time
	Outcome      record.Outcome
	Status       int           // the status that the client was sent, if any
	Reply        *sse.Reply    // nil if the reply was not read
	Blocked, RTT time.Duration // 0 if none or unknown
}

// Body is what is known of a request's body, none of which is kept.
type Body struct {
	Bytes  int64
	Stream bool // it asks for one
}

// ID returns the request's timing id, or "" if it is not an inference request.
func (w *Stopwatch) ID() string { return w.id }

func (w *Stopwatch) since(t time.Time) time.Duration {
	return max(0, t.Sub(w.start).Round(time.Microsecond))
}

// Foresee gives, before the request is forwarded, what its reply will say of it. That is known of one that is played again.
func (w *Stopwatch) Foresee(reply sse.Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reply = reply
}

// Received notes that the request's last byte was read.
func (w *Stopwatch) Received(at time.Time, b Body) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received, w.body = w.since(at), &b
}

// Forwarded notes that the request's last byte was written upstream.
func (w *Stopwatch) Forwarded(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forwarded = w.since(at)
	if w.dialect.Headers == engine.Late && w.id != "" {
		w.idle = w.meter.traffic.addStreams(0, w.origin+w.forwarded)
	}
	if w.end == never {
		w.tell()
	}
}

// Responded notes that the upstream's response headers were read. It may be called again before
// anything is delivered, if the body shows that the headers were wrong about being a stream.
func (w *Stopwatch) Responded(at time.Time, status int, stream bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.responded, w.status = w.since(at), status
	if w.dialect.Kind == engine.UnknownKind {
		w.dialect = w.meter.upstream.dialect()
	}
	switch {
	case w.id == "" || stream == w.stream:
	case stream:
		if idle := w.meter.traffic.addStreams(1, w.origin+w.responded); w.dialect.Headers != engine.Late {
			w.idle = idle
		}
	default:
		w.meter.traffic.addStreams(-1, w.origin+w.responded)
	}
	w.stream = stream
	w.tell()
}

// Unmeasured notes why the reply, or the rest of it, is relayed without being read.
func (w *Stopwatch) Unmeasured(reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unmeasured = reason
	w.tell()
}

func (w *Stopwatch) stop(e Ending) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end, w.outcome, w.blocked, w.rtt = w.since(e.At), e.Outcome, e.Blocked, e.RTT
	if e.Status != 0 {
		w.status = e.Status
	}
	if e.Reply != nil {
		w.reply = *e.Reply
	}
	w.meter.traffic.end(w)
	w.tell()
	left := w.brokeOff() && w.forwarded != never
	if w.id != "" && w.chunk.sent == never && (left || w.outcome == record.OK || w.outcome == record.Unread) {
		w.meter.joins.endedUnseen(left)
	}
}

// brokeOff reports whether the engine may not know yet that the request is over.
func (w *Stopwatch) brokeOff() bool {
	return w.outcome == record.ClientGone || w.outcome == record.Timeout
}

// Record returns what is known so far.
func (w *Stopwatch) Record() *record.Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.record()
}
