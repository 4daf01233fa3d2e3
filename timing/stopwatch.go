package timing

import (
	"sync"
	"time"

	"ttftproxy/sse"
)

// noticeableDelay is a wait for the proxy that a healthy one does not cause.
const noticeableDelay = 2 * time.Millisecond

// Stopwatch times one request. Its instants are offsets from the request's start.
// It is safe for concurrent use; its lock is taken before its Meter's.
type Stopwatch struct {
	mu       sync.Mutex
	meter    *Meter
	observer Observer
	start    time.Time
	origin   time.Duration // start, on the meter's scale

	choices []choice
	// Room for the usual request, here because an event's cost is mostly cache misses.
	oneChoice  [1]choice
	fewBuckets [24]Bucket

	gaps  gaps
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
	lastRead                       time.Duration
	backdated                      bool // the first token's read time is an estimate
	reasoned                       bool // reasoning was streamed
	blocked, rtt                   time.Duration

	id, endpoint string
	status       int
	inFlight     int
	stream       bool
	outcome      Outcome
	unmeasured   string
	reply        sse.Reply

	stage   stage
	arrival arrival
	firsts  firstChunks
	spans   []Span
}

// passage is when an event was read, and when it was handed to the client.
type passage struct{ read, sent time.Duration }

type choice struct {
	first, last time.Duration // tokens, as sent
	ended       time.Duration // when a finish reason that came alone was sent
	tick        time.Duration // the last tick, on the meter's scale
	step        int           // the step of that tick
	deltas      int32
	withheld    int32 // deltas before the first token
	reported    int32 // tokens by continuous usage
	ids         int32 // token ids
	countFirst  int32 // tokens up to and with the first and the last token's delta, by either of those, or 0
	countLast   int32
	seen        bool
	begun       bool // a delta came
	broken      bool // an unreadable event came since last
}

type stall struct {
	length, at time.Duration
	cause      string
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
	Outcome      Outcome
	Status       int           // the status that the client was sent, if any
	Reply        *sse.Reply    // nil if the reply was not read
	Blocked, RTT time.Duration // 0 if none or unknown
}

// ID returns the request's timing id, or "" if it is not an inference request.
func (w *Stopwatch) ID() string { return w.id }

func (w *Stopwatch) since(t time.Time) time.Duration {
	return max(0, t.Sub(w.start).Round(time.Microsecond))
}

// Received notes that the request's last byte was read.
func (w *Stopwatch) Received(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received = w.since(at)
}

// Forwarded notes that the request's last byte was written upstream.
func (w *Stopwatch) Forwarded(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forwarded = w.since(at)
}

// Responded notes that the upstream's response headers were read. It may be called again before
// anything is delivered, if the body shows that the headers were wrong about being a stream.
func (w *Stopwatch) Responded(at time.Time, status int, stream bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.responded, w.status, w.stream = w.since(at), status, stream
	w.meter.responded(w)
}

// Unmeasured notes why the reply, or the rest of it, is relayed without being read.
func (w *Stopwatch) Unmeasured(reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unmeasured = reason
}

// Deliver notes what a piece of the stream showed.
func (w *Stopwatch) Deliver(outputs []sse.Output, reply *sse.Reply, d Delivery) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := passage{sent: w.since(d.Sent)}
	at.read = min(w.since(d.Read), at.sent)
	var heldBy string
	if d.HeldUp {
		heldBy = "client"
	} else if d.Prompt && w.backdate(&at, outputs) {
		heldBy, w.backdated = "proxy", w.backdated || w.token.sent == never
	}
	w.lastRead = at.sent
	for _, out := range outputs {
		if out.Kind == sse.Lost {
			for i := range w.choices {
				w.choices[i].broken = true
			}
			continue
		}
		if w.chunk.sent == never {
			w.chunk, w.reply = at, *reply
			w.observer = w.meter.sink.Stream(w.id, reply.Model, w.endpoint)
			w.observer.FirstChunk(at.sent)
			w.meter.firstChunk(w, at)
		}
		c := w.choice(int(out.Choice))
		c.reported, c.ids = max(c.reported, out.Tokens), c.ids+out.IDs
		w.reasoned = w.reasoned || out.Kind == sse.Reasoning
		if out.Kind >= sse.Finish {
			w.delta(c, out.Kind, at, heldBy)
		}
	}
	if d.Prompt && !d.HeldUp && w.observer != nil {
		delay := at.sent - at.read
		w.delay.sum, w.delay.max, w.delay.count = w.delay.sum+delay, max(w.delay.max, delay), w.delay.count+1
		w.observer.Delay(delay)
	}
}

// backdate corrects the read time of a backlog. The kernel gives a read the time of its last bytes.
// If even those had to wait, and several of a choice's deltas came together, the first may have
// waited for the proxy a step longer for each. Otherwise a stalled proxy would blame the engine.
func (w *Stopwatch) backdate(at *passage, outputs []sse.Output) bool {
	if at.sent-at.read < noticeableDelay {
		return false
	}
	earlierDeltas := -1
	for _, out := range outputs {
		if out.Kind >= sse.Empty && out.Choice == outputs[len(outputs)-1].Choice {
			earlierDeltas++
		}
	}
	backlog := w.meter.backlog(w.origin+at.read, earlierDeltas).Round(time.Microsecond)
	if backlog <= 0 {
		return false
	}
	at.read = min(max(0, w.lastRead, w.forwarded, at.read-backlog), at.read)
	return true
}

func (w *Stopwatch) choice(index int) *choice {
	for len(w.choices) <= index {
		w.choices = append(w.choices, choice{first: never, last: never, ended: never, tick: never})
	}
	w.choices[index].seen = true
	return &w.choices[index]
}

func (w *Stopwatch) delta(c *choice, kind sse.Kind, at passage, heldBy string) {
	if !c.begun {
		c.begun = true
		w.firstDeltaOf(at)
	}
	cause := heldBy
	if heldBy == "" {
		cause = w.meter.tick(w, c, at.read)
	} else {
		c.tick = never
	}
	if kind == sse.Finish {
		c.ended = at.sent
		return
	}
	c.deltas++
	if kind == sse.Answer && w.answer == never {
		w.answer = at.sent
	}
	switch {
	case c.first == never && kind == sse.Empty:
		c.withheld++
		return
	case c.first == never:
		c.first, c.countFirst = at.sent, c.counted()
		if w.token.sent == never {
			w.token = at
			w.observer.FirstToken(at.sent)
			w.meter.firstToken(at.sent)
		}
	case !c.broken:
		gap := max(0, at.sent-c.last)
		if w.gaps.count == 0 || gap > w.gaps.max {
			w.stall = stall{length: gap, at: c.last, cause: cause}
		}
		w.gaps.add(gap)
		w.observer.Gap(gap)
	}
	c.last, c.countLast, c.broken = at.sent, c.counted(), false
}

// firstDeltaOf gives every choice but the earliest a first chunk of its own. vLLM sends all role
// chunks with the first output of any choice, so theirs is later by as much as their first delta is.
func (w *Stopwatch) firstDeltaOf(at passage) {
	if w.firstDelta == never {
		w.firstDelta = at.sent
		return
	}
	later := at.sent - w.firstDelta
	w.meter.firstChunk(w, passage{read: w.chunk.read + later, sent: w.chunk.sent + later})
}

// Finish ends the request and returns its record. It is called once.
func (w *Stopwatch) Finish(e Ending) *Record {
	defer w.meter.forget(w.id)
	record := w.stop(e)
	w.meter.sink.Ended(record)
	w.meter.settle(w, record, e.At)
	return record
}

func (w *Stopwatch) stop(e Ending) *Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end, w.outcome, w.blocked, w.rtt = w.since(e.At), e.Outcome, e.Blocked, e.RTT
	if e.Status != 0 {
		w.status = e.Status
	}
	if e.Reply != nil {
		w.reply = *e.Reply
	}
	w.meter.ended(w)
	return w.record()
}

// Record returns what is known so far.
func (w *Stopwatch) Record() *Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.record()
}
