package proxy

import (
	"slices"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/sse"
	"ttftproxy/timing"
)

// maxHeld bounds what may wait with the headers. A first chunk can carry the whole prompt's token ids.
const maxHeld = 1 << 20

// keepAliveAfter is how long after the head anything from the upstream ends a hold. What comes that
// late without output is a keep-alive, and the client's own idle limit depends on its passing.
const keepAliveAfter = time.Second

// hold is a reply whose headers wait for the first token, so that they can carry its time.
type hold struct {
	head, body []byte
	since      time.Time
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
	outputs := x.measured.scan(nil, p.buf.payloads)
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
	// A keep-alive ends its line, unlike the first part of an event that may hold the token.
	keepAlive := len(h.pieces) == 0 && len(p.buf.payloads) > 0 && !x.measured.MidLine() && p.now.Sub(h.since) >= time.Duration(x.server.keepAliveAfter.Load())
	noTokenToCome := !x.measured.Reading() || !x.measured.Stream() || x.measured.SawClosingEvent()
	if last || keepAlive || noTokenToCome || !p.now.Before(h.until) || !x.mayHold(p.buf.out) {
		ok := x.releaseHold(p.buf, time.Now())
		if !until.IsZero() {
			x.armHold(up)
		}
		return ok
	}
	h.body = append(h.body, p.buf.out...)
	x.armHold(up)
	return true
}

// mayHold reports whether there is room for one more piece to wait.
func (x *exchange) mayHold(piece []byte) bool {
	const withOutputs = 3 // what it shows can take twice its size
	size := len(x.hold.head) + len(x.hold.body) + len(piece)
	return size <= usualHead || (size <= maxHeld && x.replyClaim.Resize(x.server.opts.Budget, withOutputs*size, budget.Holding))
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
func (x *exchange) releaseHold(latest *buffer, now time.Time) bool {
	if x.failed.Load() != nil {
		return false
	}
	h := x.hold
	x.hold, x.headSent = nil, true
	out := h.head
	if x.inference {
		out = x.measured.stamp(out, h.pieces, now)
	}
	out = append(append(out, crlf...), h.body...)
	if latest != nil {
		latest.out = slices.Insert(latest.out, 0, out...)
		out = latest.out
	}
	blocked, ok := x.sendClient(out, now, latest)
	x.replyClaim.Set(x.server.opts.Budget, 0)
	x.heldUp, x.closed = blocked > 0, ok && x.measured.SawClosingEvent()
	return ok
}

// stamp delivers the held events to the stopwatch, and appends the timing headers.
func (g *guarded) stamp(head []byte, held []heldPiece, now time.Time) (stamped []byte) {
	stamped = head
	defer g.owner.survive(g.giveUp)
	for i, p := range held {
		// Only the piece that ended the hold was meant to pass at once.
		punctual := p.stamped && i == len(held)-1 && slices.ContainsFunc(p.outputs, isToken)
		g.Deliver(p.outputs, timing.Delivery{Read: p.read, Sent: now, Prompt: punctual})
	}
	r := g.Watch.ForHeaders()
	if !g.Stream() {
		return appendReplyTiming(head, r.Phases)
	}
	return appendStreamTiming(head, &r)
}
