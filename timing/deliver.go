package timing

import (
	"time"

	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// noticeableDelay is a wait for the proxy that a healthy one does not cause.
const noticeableDelay = 2 * time.Millisecond

// Deliver notes what a piece of the stream showed.
func (w *Stopwatch) Deliver(outputs []sse.Output, reply *sse.Reply, d Delivery) {
	var room [4]observation
	seen := w.deliver(room[:0], outputs, reply, d)
	if len(seen) == 0 {
		return
	}
	w.observing.Do(func() { w.observer = w.meter.sink.Stream(w.id, reply.Model, w.endpoint, w.sender.Labels) })
	if w.observer != nil {
		for _, o := range seen {
			o.method(w.observer, o.value)
		}
	}
}

// deliver does all that needs the lock, and appends to seen what the observer is to be told.
func (w *Stopwatch) deliver(seen []observation, outputs []sse.Output, reply *sse.Reply, d Delivery) []observation {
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
	w.lastSent = at.sent
	for _, out := range outputs {
		if out.Kind == sse.Lost {
			w.lost++
			continue
		}
		if w.chunk.sent == never {
			w.firstChunk(at, reply, heldBy)
			seen = append(seen, observation{record.Observer.FirstChunk, at.sent})
		}
		c := w.choice(int(out.Choice))
		c.reported, c.ids = max(c.reported, out.Tokens), c.ids+out.IDs
		w.reasoned = w.reasoned || out.Kind == sse.Reasoning
		if out.Kind >= sse.Finish {
			seen = w.delta(seen, c, out, at, heldBy)
		}
	}
	if d.Prompt && !d.HeldUp && w.chunk.sent != never {
		delay := at.sent - at.read
		w.delay.sum, w.delay.max, w.delay.count = w.delay.sum+delay, max(w.delay.max, delay), w.delay.count+1
		seen = append(seen, observation{record.Observer.Delay, delay})
	}
	return seen
}

func (w *Stopwatch) firstChunk(at passage, reply *sse.Reply, heldBy string) {
	w.chunk, w.reply = at, *reply
	w.meter.joins.firstChunk(&w.firsts, w.origin+at.read, at.sent)
	w.tell()
	if heldBy == "" && !w.isFront() {
		w.meter.ledger.Clock.Tick(ledger.Tick{Stream: w.ticks, At: w.origin + at.read, Previous: never, Kind: ledger.Opening})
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
	backlog := w.meter.ledger.Clock.Backlog(w.ticks, w.origin+at.read, earlierDeltas).Round(time.Microsecond)
	if backlog <= 0 {
		return false
	}
	at.read = min(max(0, w.lastSent, w.forwarded, at.read-backlog), at.read)
	return true
}

func (w *Stopwatch) choice(index int) *choice {
	for len(w.choices) <= index {
		w.choices = append(w.choices, choice{first: never, last: never, ended: never, tick: never})
	}
	w.choices[index].seen = true
	return &w.choices[index]
}

func (w *Stopwatch) delta(seen []observation, c *choice, out sse.Output, at passage, heldBy string) []observation {
	if !c.begun {
		c.begun = true
		w.firstDeltaOf(at)
	}
	if out.Kind == sse.Finish {
		c.ended = at.sent
		return seen
	}
	w.tick(c, out, w.origin+at.read, heldBy)
	c.deltas++
	if out.Kind == sse.Answer && w.answer == never {
		w.answer = at.sent
	}
	switch {
	case c.first == never && out.Kind == sse.Empty:
		c.withheld++
		return seen
	case c.first == never:
		c.first, c.countFirst = at.sent, c.counted()
		if w.token.sent == never {
			w.token = at
			w.tell()
			w.meter.joins.firstToken(at.sent)
			seen = append(seen, observation{record.Observer.FirstToken, at.sent})
		}
	case c.lost == w.lost:
		gap := max(0, at.sent-c.last)
		longest := w.gaps.Count == 0 || gap > w.stall.length
		usual := fromMillis(w.gaps.Sum / float64(max(1, w.gaps.Count)))
		w.gaps.Add(millis(gap))
		w.meter.addGap(millis(gap))
		if longest {
			w.stall = stall{length: gap, at: c.last, from: c.lastRead, to: at.read, heldBy: heldBy}
			// The proxy had the bytes for most of the time by which the gap was longer than usual.
			if delay := at.sent - at.read; heldBy == "" && delay >= noticeableDelay && 2*delay >= gap-usual {
				w.stall.heldBy = "proxy"
			}
			w.tell()
		}
		seen = append(seen, observation{record.Observer.Gap, gap})
	}
	c.last, c.lastRead, c.countLast, c.lost = at.sent, at.read, c.counted(), w.lost
	return seen
}

// tick gives the step clock a delta, unless it was read too late to say anything of the engine.
func (w *Stopwatch) tick(c *choice, out sse.Output, at time.Duration, heldBy string) {
	// A parser swallows tokens where the reasoning ends, and anywhere in or before a tool call.
	steady := c.tick != never && c.lost == w.lost && !out.Tool && !c.inTool && (out.Kind == c.lastKind || out.Kind == sse.Empty)
	if out.Kind != sse.Empty {
		c.lastKind, c.inTool = out.Kind, out.Tool
	}
	switch {
	case heldBy != "" || w.isFront():
		c.tick = never
	case at != c.tick:
		tick := ledger.Tick{Stream: w.ticks, At: at, Previous: c.tick, Kind: ledger.Loose}
		if steady {
			tick.Kind = ledger.Steady
		}
		w.meter.ledger.Clock.Tick(tick)
		c.tick = at
	}
}

// firstDeltaOf gives every choice but the earliest a first chunk of its own. vLLM sends all role
// chunks with the first output of any choice, so theirs is later by as much as their first delta is.
func (w *Stopwatch) firstDeltaOf(at passage) {
	if w.firstDelta == never {
		w.firstDelta = at.sent
		return
	}
	later := at.sent - w.firstDelta
	w.meter.joins.firstChunk(&w.firsts, w.origin+w.chunk.read+later, w.chunk.sent+later)
}

// observation is a call to an Observer that waits for the stopwatch's lock to be released.
type observation struct {
	method func(record.Observer, time.Duration)
	value  time.Duration
}
