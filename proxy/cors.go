package proxy

import (
	"net/http"
	"slices"
	"strings"
)

// exposedHeaders are those that a page of an allowed origin may read.
const exposedHeaders = "X-Timing-Id, X-TTFT-Ms, X-First-Chunk-Ms, Server-Timing"

// allowedOrigin returns a request's Origin if its pages may read the proxy's figures, and else "".
func (s *Server) allowedOrigin(p *headParser) string {
	if len(s.opts.Origins) == 0 {
		return ""
	}
	origin, count := p.find("origin")
	if count == 1 && p.allValid() && (slices.Contains(s.opts.Origins, string(origin)) || slices.Contains(s.opts.Origins, "*")) {
		return string(origin)
	}
	return ""
}

// admission returns the upstream's Access-Control-Allow-Origin if that lets an origin read its reply, and else "".
func (p *headParser) admission(origin string) (admitted string) {
	if origin == "" {
		return ""
	}
	for _, f := range p.fields {
		if f.is("access-control-allow-origin") && admitted != origin && (string(f.value) == origin || string(f.value) == "*") {
			admitted = string(f.value)
		}
	}
	return admitted
}

// corsFields gives add the fields that let an origin read a reply and its timing. admission is that origin, or "*".
func corsFields(origin, admission string, add func(name, value string)) {
	if origin == "" {
		return
	}
	add("Access-Control-Allow-Origin", admission)
	add("Access-Control-Expose-Headers", exposedHeaders)
	add("Timing-Allow-Origin", origin)
	add("Vary", "Origin")
}

func isPreflight(p *headParser, r request) bool {
	return r.origin != "" && p.request.IsOptions() && len(p.value("access-control-request-method")) > 0
}

// preflight answers a browser's question before a request. The upstream is not asked: while it is down, a page
// could otherwise not even read the error that says so.
func (s *Server) preflight(w http.ResponseWriter, r *http.Request) {
	h, origin := w.Header(), r.Header.Get("Origin")
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
	if asked := r.Header.Values("Access-Control-Request-Headers"); len(asked) > 0 {
		h.Set("Access-Control-Allow-Headers", strings.Join(asked, ", "))
	}
	if slices.Contains(s.opts.Origins, origin) { // whether a page may then read the reply is still the upstream's to say
		h.Set("Access-Control-Allow-Credentials", "true")
	}
	h.Set("Access-Control-Max-Age", "600")
	h.Set("Vary", "Origin, Access-Control-Request-Method, Access-Control-Request-Headers")
	w.WriteHeader(http.StatusNoContent)
}
