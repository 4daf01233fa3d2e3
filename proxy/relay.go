package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

// relay passes the reply on, one write for each read, until it is whole or the exchange has failed.
func (x *exchange) relay(up *socket) {
	up.sys.willNeed([...]region{regionOf(x), regionOf(x.measured.Watch), regionOf(&x.client)})
	take := func(p piece) bool { return x.takeReply(up, p) }
	for !x.complete && x.failed.Load() == nil {
		err := up.receive(take)
		switch {
		case err == nil:
		case isTimeout(err): // a hold ran out, or the patrol wants a fresh read, or an abort
			if now := time.Now(); x.hold != nil && !now.Before(x.hold.until) && x.failed.Load() == nil {
				x.releaseHold(nil, now)
			}
			x.armHold(up)
		case x.status == 0:
			x.abort(badUpstream("the upstream broke off before answering: " + cause(err)))
		default:
			x.endOfInput(err)
		}
	}
}

// endOfInput ends a reply whose connection gave out. What was read before is still delivered.
func (x *exchange) endOfInput(err error) {
	if x.hold != nil {
		x.releaseHold(nil, time.Now())
	}
	if x.complete = x.body.length == untilClose && errors.Is(err, io.EOF) && x.failed.Load() == nil; !x.complete {
		x.abort(&failure{outcome: record.Truncated, message: "the upstream's reply broke off: " + cause(err)})
	}
}

func (x *exchange) takeReply(up *socket, p piece) bool {
	x.touch(p.now)
	data := p.data
	for x.status == 0 {
		head, rest, err := x.collector.take(data, x.server.opts.MaxHeaderBytes)
		if err != nil {
			x.abort(badUpstream("the upstream's headers are larger than limits.header_size"))
			return false
		}
		if !x.server.claimForRequest(&x.replyClaim, cap(x.collector.partial)) {
			x.abort(errNoMemory)
			return false
		}
		if head == nil {
			return x.failed.Load() == nil
		}
		if f := x.takeHead(head, p); f != nil {
			x.abort(f)
			return false
		}
		data = rest
	}

	b := p.buf
	b.clear()
	if x.status == http.StatusSwitchingProtocols {
		b.out, data = append(b.out, data...), nil
	}
	rest, err := x.body.relay(b, data, x.inChunks)
	if trailer := x.body.chunks.trailer; trailer != nil {
		x.replyClaim.Set(x.server.opts.Budget, cap(trailer))
	}
	var delivered bool
	if x.hold != nil {
		delivered = x.holdPiece(up, p, err != nil || x.body.done())
	} else {
		delivered = x.passPiece(p)
	}
	switch {
	case !delivered:
	case err != nil:
		x.endOfInput(err)
	case x.body.done():
		x.complete, x.reusable = true, x.reusable && len(rest) == 0
	}
	return !x.complete && x.failed.Load() == nil
}

// passPiece writes first and measures afterwards, so that no token waits for the parser.
func (x *exchange) passPiece(p piece) bool {
	if len(p.buf.out) == 0 {
		return true
	}
	behind := x.heldUp
	blocked, ok := x.sendClient(p.buf.out, p.now, p.buf)
	if !ok {
		return false
	}
	// What queued up during a blocked write comes in the next read, or several.
	x.heldUp = blocked > 0 || (behind && p.more)
	x.measured.observe(p.buf, timing.Delivery{Read: p.arrived, Sent: p.now.Add(blocked), HeldUp: behind || blocked > 0, Prompt: p.stamped})
	x.closed = x.measured.SawClosingEvent()
	return true
}

func (x *exchange) sendClient(p []byte, now time.Time, from *buffer) (blocked time.Duration, ok bool) {
	blocked, err := x.client.send(p, now, from)
	if blocked > 0 {
		x.blocked += blocked
		x.touch(now.Add(blocked))
	}
	if err != nil {
		x.abort(errClientGone)
	}
	return blocked, err == nil
}

func (x *exchange) sendLastChunk(r *record.Request) bool {
	trailer := x.body.chunks.trailer
	if x.wantsTrailer() && r != nil {
		trailer = appendTimingTrailer(trailer, r)
	}
	_, ok := x.sendClient(appendLastChunk(nil, trailer), time.Now(), nil)
	return ok
}
