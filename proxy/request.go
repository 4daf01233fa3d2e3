package proxy

import (
	"bytes"
	"net/http"
	"strings"

	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

// request is what the proxy needs to know of a request's head.
type request struct {
	endpoint  string
	origin    string // if its pages may read the timing
	sender    record.Sender
	length    int64 // of the body, or chunked
	inference bool
	headOnly  bool // HEAD
	http10    bool
	keepAlive bool
	upgrade   bool
	trailers  bool // the client accepts trailers
}

// parseRequest checks a request's head. Whatever two parsers could frame differently is refused
// (RFC 9112, sections 3.2 and 6).
func (s *Server) parseRequest(p *headParser) (request, *failure) {
	r := request{endpoint: timing.OtherEndpoint, origin: s.allowedOrigin(p)}
	_, hosts := p.find("host")
	length, lengths := p.find("content-length")
	coding, codings := p.find("transfer-encoding")
	r.http10 = bytes.HasSuffix(p.start, []byte(" HTTP/1.0"))
	switch {
	case !r.http10 && !bytes.HasSuffix(p.start, []byte(" HTTP/1.1")):
		return r, badRequest("the request line is not HTTP/1.1 or HTTP/1.0")
	case p.bareLF:
		return r, badRequest("a line of the request's head ends with a bare LF; each must end with CR LF")
	case !p.allValid():
		return r, badRequest("a header line is malformed: it is folded, lacks a colon, or has a space before the colon or a control character")
	case hosts > 1 || (hosts == 0 && !r.http10):
		return r, badRequest("the request must have exactly one Host header")
	case lengths > 0 && codings > 0:
		return r, badRequest("the request has both Content-Length and Transfer-Encoding")
	case lengths > 1 || (lengths == 1 && (len(length) == 0 || len(bytes.Trim(length, "0123456789")) > 0)):
		return r, badRequest("Content-Length must be given once, as a number")
	case codings > 1 || (codings == 1 && (r.http10 || !strings.EqualFold(string(coding), "chunked"))):
		return r, badRequest("Transfer-Encoding must be given once, as chunked, and only in HTTP/1.1")
	}
	if f := p.readTarget(s.opts.PathPrefix); f != nil {
		return r, f
	}
	h := &p.request
	if err := h.Read(p.reader); err != nil {
		cause, _, _ := strings.Cut(err.Error(), `"`) // what follows quotes the request
		return r, badRequest(strings.TrimRight(cause, " :"))
	}
	if r.length = int64(h.ContentLength()); codings == 0 {
		r.length = max(0, r.length)
	}
	te, _ := p.find("te")
	protocol, _ := p.find("upgrade")
	r.headOnly, r.trailers = h.IsHead(), containsFold(te, "trailers") && !r.http10
	r.keepAlive = !p.hasOption([]byte("close")) && (!r.http10 || p.hasOption([]byte("keep-alive")))
	// Java's client offers h2c on every request, and uvicorn then loses the body.
	r.upgrade = p.hasOption([]byte("upgrade")) && len(protocol) > 0 && !containsFold(protocol, "h2c") && !r.http10
	r.endpoint, r.inference = timing.Classify(h.IsPost(), r.upgrade, p.path())
	if r.inference {
		r.sender = s.sender(p)
	} else {
		r.sender.Call = timing.CallOf(h.IsPost(), p.path())
	}

	for _, f := range p.fields {
		if f.is("via") && containsFold(f.value, s.name) {
			return r, errLoop
		}
	}
	if r.length > s.opts.MaxRequestBytes {
		return r, requestTooLarge(s.opts.MaxRequestBytes)
	}
	return r, nil
}

func (s *Server) sender(p *headParser) record.Sender {
	sender := timing.SenderOf(p.value)
	if s.opts.Labels != nil {
		sender.Labels = s.opts.Labels(p.value)
	}
	return sender
}

func (s *Server) localHandler(p *headParser, r request) http.Handler {
	if isPreflight(p, r) {
		return http.HandlerFunc(s.preflight)
	}
	if s.opts.Local == nil || (!p.request.IsGet() && !p.request.IsHead()) {
		return nil
	}
	return s.opts.Local(string(p.path()))
}

// appendRequest appends the head to send upstream.
func (c *conn) appendRequest(dst []byte, p *headParser, r *request) []byte {
	o, target := &c.server.opts, p.target
	dst = append(append(dst, p.request.Method()...), ' ')
	if bytes.HasPrefix(target, []byte("/")) {
		dst = append(dst, o.PathPrefix...)
	}
	dst = append(append(dst, target...), " HTTP/1.1\r\n"...)
	if _, hosts := p.find("host"); p.authority != nil && !o.RewriteHost {
		dst = appendField(dst, "Host", string(p.authority))
	} else if hosts == 0 || o.RewriteHost {
		dst = appendField(dst, "Host", o.Host)
	}
	for _, f := range p.fields {
		switch {
		case f.is("host") && (o.RewriteHost || p.authority != nil), f.is("x-forwarded-for"):
		case !p.hopByHop(f), f.is("upgrade") && r.upgrade:
			dst = f.appendTo(dst)
		}
	}
	if r.upgrade {
		dst = appendField(dst, "Connection", "Upgrade")
	}
	if r.length == chunked {
		dst = appendField(dst, "Transfer-Encoding", "chunked")
	}
	// uvicorn trusts these from loopback, where a sidecar is. It believes the last address.
	dst = append(dst, "X-Forwarded-For: "...)
	for _, f := range p.fields {
		if f.is("x-forwarded-for") {
			dst = append(append(dst, f.value...), ", "...)
		}
	}
	dst = append(append(dst, c.address...), crlf...)
	if _, protos := p.find("x-forwarded-proto"); protos == 0 && o.TLS != nil {
		dst = appendField(dst, "X-Forwarded-Proto", "https")
	}
	dst = append(append(dst, "Via: "...), p.start[len(p.start)-len("1.1"):]...)
	return append(append(append(dst, ' '), c.server.name...), "\r\n\r\n"...)
}
