package proxy

import (
	"bytes"
	"net/url"
	"strings"
)

// readTarget finds the request's target in origin form, and the host of one that was in absolute form
// (RFC 9112, section 3.2). No target may lead out of the prefix.
func (p *headParser) readTarget(prefix string) *failure {
	first, last := bytes.IndexByte(p.start, ' '), bytes.LastIndexByte(p.start, ' ')
	if first == last {
		return badRequest("the request line has no target")
	}
	p.target, p.authority = p.start[first+1:last], nil
	if scheme, rest, _ := bytes.Cut(p.target, []byte("://")); bytes.EqualFold(scheme, []byte("http")) || bytes.EqualFold(scheme, []byte("https")) {
		end := bytes.IndexAny(rest, "/?")
		if end < 0 {
			end = len(rest)
		}
		p.authority, p.target = rest[:end], rest[end:]
		if len(p.authority) == 0 || bytes.ContainsAny(p.authority, "@# \t") {
			return badRequest("the request's target must name a host, and no user")
		}
		if !bytes.HasPrefix(p.target, []byte("/")) {
			p.target = append([]byte("/"), p.target...)
		}
	}
	switch {
	case prefix == "" || string(p.target) == "*":
		return nil
	case !bytes.HasPrefix(p.target, []byte("/")) || climbs(string(p.path())):
		return badRequest("the request's path must start with /, and not lead above the path in upstream.url")
	default:
		return nil
	}
}

// climbs reports whether a server that resolves dot segments could take a path above its root.
func climbs(path string) bool {
	if plain, err := url.PathUnescape(path); err == nil {
		path = plain
	}
	depth := 0
	for segment := range strings.SplitSeq(path, "/") {
		switch segment {
		case "", ".":
		case "..":
			if depth--; depth < 0 {
				return true
			}
		default:
			depth++
		}
	}
	return false
}

func (p *headParser) path() []byte {
	path, _, _ := bytes.Cut(p.target, []byte("?"))
	return path
}
