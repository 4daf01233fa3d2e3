package proxy

import (
	"slices"
	"time"

	"ttftproxy/sse"
	"ttftproxy/timing"
)

// maxHeld bounds what may wait with the headers. A first chunk can carry the whole prompt's token ids.
const maxHeld = 1 << 20

// hold is a reply whose headers wait for the first token, so that they can carry its time.
type hold struct {
	head, body []byte
	until      time.Time // zero if the headers do not wait
	pieces     []heldPiece
}

type heldPiece struct {
	outputs []sse.Output
	read    time.Time
	stamped bool
}

func isToken(out sse.Output) bool { return out.Kind >= sse.Reasoning }

// holdPiece adds a piece to what is waiting, and sends it all if there is no more reason to wait.
func (x *exchange) holdPiece(up *socket, p piece, last bool) bool {
	h, until := x.hold, x.hold.until
	outputs := x.scan(nil, p.buf.payloads)
	if len(outputs) > 0 {
		h.pieces = append(h.pieces, heldPiece{outputs, p.arrived, p.stamped})
	}
	for _, out := range outputs {
		if isToken(out) || out.Kind == sse.Lost {
			last = true
		} else if end := p.now.Add(x.server.opts.HoldPreamble); end.Before(h.until) {
			h.until = end
		}
	}
	if last || !p.now.Before(h.until) || len(h.body) > maxHeld || x.events == nil || x.sawClosingEvent() {
		ok := x.releaseHold(p.buf.out, time.Now())
		if !until.IsZero() {
			x.armHold(up)
		}
		return ok
	}
	h.body = append(h.body, p.buf.out...)
	x.armHold(up)
	return true
}

// armHold makes the upstream's read end when the hold does. An abort's deadline may be overwritten
// here, so callers look for a failure before they read again.
func (x *exchange) armHold(up *socket) {
	var until time.Time
	if x.hold != nil {
		until = x.hold.until
	}
	_ = up.SetReadDeadline(until)
}

// releaseHold sends the headers, with the figures known by now, all that waited with them, and the latest piece.
func (x *exchange) releaseHold(latest []byte, now time.Time) bool {
	if x.failed.Load() != nil {
		return false
	}
	h := x.hold
	x.hold, x.headSent = nil, true
	out := h.head
	if x.inference {
		out = x.stamp(out, h.pieces, now)
	}
	b := x.server.buffers.get()
	defer x.server.buffers.put(b)
	b.out = append(append(append(append(b.out[:0], out...), crlf...), h.body...), latest...)
	blocked, ok := x.sendClient(b.out, now)
	x.heldUp, x.closed = blocked > 0, ok && x.sawClosingEvent()
	return ok
}

// stamp delivers the held events to the stopwatch, and appends the timing headers.
func (m *measure) stamp(head []byte, held []heldPiece, now time.Time) (stamped []byte) {
	stamped = head
	defer m.owner.survive(m.giveUp)
	for i, p := range held {
		if m.events != nil {
			// Only the piece that ended the hold was meant to pass at once.
			prompt := p.stamped && i == len(held)-1 && slices.ContainsFunc(p.outputs, isToken)
			m.watch.Deliver(p.outputs, &m.events.Reply, timing.Delivery{Read: p.read, Sent: now, Prompt: prompt})
		}
	}
	if !m.stream {
		return appendReplyTiming(head, m.watch.Phases())
	}
	record := m.watch.Record()
	if record.Phases != nil {
		return appendStreamTiming(head, record, record.Phases)
	}
	return appendStreamTiming(head, record, m.watch.Phases())
}
