package proxy

import (
	"bytes"
	"cmp"
	"net/http"
	"strconv"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/timing"
)

// response is the state of the reply.
type response struct {
	body     body
	inChunks bool // the client gets the chunked coding
	heldUp   bool // the client made the last write wait, and the backlog is not yet through
	hold     *hold
	blocked  time.Duration

	replyClaim budget.Claim  // for its head, what is held, or its trailer
	keepFor    time.Duration // how long the upstream connection may then be idle
	collector  headCollector
	status     int
	reusable   bool // the upstream connection can carry another request
	headSent   bool
	complete   bool // the whole body was read and handed on
	closed     bool // the stream's closing event was handed on
}

// takeHead reads one response head. An interim one is passed on; a final one begins the reply.
func (x *exchange) takeHead(head []byte, at piece) *failure {
	p := x.server.parser(head)
	defer x.server.release(p)
	h := &p.response
	if !bytes.HasPrefix(p.start, []byte("HTTP/1.")) || !p.allValid() || h.Read(p.reader) != nil || h.StatusCode() < http.StatusContinue {
		return badUpstream("the upstream's reply is not valid HTTP/1.1")
	}
	status := h.StatusCode()
	switching := status == http.StatusSwitchingProtocols
	if switching && !x.upgrade {
		return badUpstream("the upstream switched protocols unasked")
	}
	if status < http.StatusOK && !switching {
		if !x.http10 {
			x.sendClient(append(appendResponse(nil, p, false, ""), crlf...), at.now, at.buf)
		}
		return nil
	}

	x.answered.Store(true)
	_, lengths := p.find("content-length")
	x.status, x.body.length = status, int64(h.ContentLength())
	if x.body.length < chunked {
		x.body.length = untilClose
	}
	if x.headOnly || switching || status == http.StatusNoContent || status == http.StatusNotModified {
		x.body.length = 0
	}
	x.keepFor = keepAliveWithin(x.server.opts.UpstreamKeepAlive, p.value("keep-alive"))
	persistent := !p.hasOption([]byte("close")) && (bytes.HasPrefix(p.start, []byte("HTTP/1.1")) || p.hasOption([]byte("keep-alive")))
	persistent = persistent && !closesUnannounced(status, x.body.length == chunked, p.value("server"))
	x.reusable = persistent && !switching && x.body.length != untilClose && (x.body.length != chunked || lengths == 0)
	out := appendResponse(make([]byte, 0, len(head)+512), p, switching, x.origin)
	x.inChunks = x.body.length < 0 && !x.http10
	// A request that is not all read cannot be told from the next one.
	x.keepAlive = x.keepAlive && x.uploaded.Load() && (x.body.length >= 0 || x.inChunks) && !x.server.draining.Load()
	out = x.appendOwnFields(out)

	contentType, _ := p.find("content-type")
	coding, _ := p.find("content-encoding")
	innerID, _ := p.find("x-timing-id")
	if innerID == nil {
		innerID, _ = p.find("llm_provider-x-timing-id") // as LiteLLM passes it on
	}
	x.measured.Watch.Behind(at.arrived, innerID)
	x.measured.responded(timing.NewHead(at.arrived, status, contentType, coding))
	x.hold = &hold{head: out, since: at.now}
	if x.measured.Reading() && x.measured.Stream() {
		x.hold.until = at.now.Add(x.server.opts.HoldHeaders)
	}
	return nil
}

// appendResponse appends the status line and the upstream's end-to-end fields. origin, if set, may read them.
func appendResponse(dst []byte, p *headParser, switching bool, origin string) []byte {
	h, admission := &p.response, p.admission(origin)
	dst = strconv.AppendInt(append(dst, "HTTP/1.1 "...), int64(h.StatusCode()), 10)
	dst = append(append(append(dst, ' '), bytes.ReplaceAll(h.StatusMessage(), []byte("\r"), nil)...), crlf...)
	for _, f := range p.fields {
		switch {
		case f.is("content-length") && h.ContentLength() == chunked:
		case f.is("x-timing-id"), f.is("x-ttft-ms"), f.is("x-first-chunk-ms"): // another proxy's, which would pass for ours
		case origin != "" && f.is("access-control-allow-origin"):
		case origin != "" && admission == "" && f.is("access-control-allow-credentials"): // it was meant for another origin
		case !p.hopByHop(f), switching && f.is("upgrade"):
			dst = f.appendTo(dst)
		}
	}
	corsFields(origin, cmp.Or(admission, origin), func(name, value string) { dst = appendField(dst, name, value) })
	return dst
}

func (x *exchange) appendOwnFields(dst []byte) []byte {
	switch {
	case x.status == http.StatusSwitchingProtocols:
		dst = appendField(dst, "Connection", "Upgrade")
	case !x.keepAlive:
		dst = appendField(dst, "Connection", "close")
	case x.http10:
		dst = appendField(dst, "Connection", "keep-alive")
	}
	if x.inChunks {
		dst = appendField(dst, "Transfer-Encoding", "chunked")
	}
	if x.inference {
		dst = appendField(dst, "X-Timing-Id", x.measured.Watch.ID())
	}
	if x.wantsTrailer() {
		dst = appendField(dst, "Trailer", "Server-Timing")
	}
	return dst
}

func (x *exchange) wantsTrailer() bool { return x.inference && x.trailers && x.inChunks }
