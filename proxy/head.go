package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"strings"

	"github.com/valyala/fasthttp"
)

const crlf = "\r\n"

var errHeadTooLarge = errors.New("the header section is too large")

// headCollector gathers a start line and its fields from pieces.
type headCollector struct{ partial []byte }

// take returns the head, with its blank line, once it is whole, and the bytes that follow it.
func (h *headCollector) take(p []byte, limit int) (head, rest []byte, err error) {
	from := max(0, len(h.partial)-2)
	if len(h.partial) > 0 {
		h.partial = append(h.partial, p...)
		p = h.partial
	}
	end := headEnd(p, from)
	switch {
	case end > limit || (end < 0 && len(p) > limit):
		return nil, nil, errHeadTooLarge
	case end >= 0:
		h.partial = nil
		return p[:end], p[end:], nil
	case len(h.partial) == 0:
		h.partial = bytes.Clone(p)
	}
	return nil, nil, nil
}

func headEnd(p []byte, from int) int {
	for {
		i := bytes.IndexByte(p[from:], '\n')
		if i < 0 {
			return -1
		}
		from += i + 1
		if bytes.HasPrefix(p[from:], []byte(crlf)) {
			return from + 2
		}
		if bytes.HasPrefix(p[from:], []byte("\n")) {
			return from + 1
		}
	}
}

// field is one header line as it was sent.
type field struct{ line, name, value []byte }

func splitField(line []byte) field {
	name, value, found := bytes.Cut(line, []byte(":"))
	if !found {
		return field{line: line}
	}
	return field{line, name, bytes.Trim(value, " \t")}
}

func (f field) is(name string) bool {
	return len(f.name) == len(name) && strings.EqualFold(string(f.name), name)
}

// valid rejects a space before the colon, a folded line and a stray CR, which parsers disagree on.
func (f field) valid() bool {
	for _, c := range f.name {
		if c <= ' ' || c >= 0x7f {
			return false
		}
	}
	return len(f.name) > 0 && bytes.IndexByte(f.line, '\r') < 0 && bytes.IndexByte(f.line, 0) < 0
}

func (f field) appendTo(dst []byte) []byte { return append(append(dst, f.line...), crlf...) }

func appendField(dst []byte, name, value string) []byte {
	return append(append(append(append(dst, name...), ": "...), value...), crlf...)
}

// headParser has fasthttp check and interpret a head, and keeps the lines for passing them on in
// their order and spelling.
type headParser struct {
	source     bytes.Reader
	reader     *bufio.Reader
	request    fasthttp.RequestHeader
	response   fasthttp.ResponseHeader
	start      []byte
	fields     []field
	connection [][]byte // the options in Connection
}

func (s *Server) parser(head []byte) *headParser {
	p, ok := s.parsers.Get().(*headParser)
	if !ok {
		p = &headParser{reader: bufio.NewReaderSize(nil, s.opts.MaxHeaderBytes)}
	}
	p.source.Reset(head)
	p.reader.Reset(&p.source)
	p.start, p.fields, p.connection = nil, p.fields[:0], p.connection[:0]
	for line := range bytes.Lines(head) {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
		if p.start == nil {
			p.start = line
		} else if len(line) > 0 {
			p.fields = append(p.fields, splitField(line))
		}
	}
	for _, f := range p.fields {
		if f.is("connection") {
			for option := range bytes.SplitSeq(f.value, []byte(",")) {
				p.connection = append(p.connection, bytes.Trim(option, " \t"))
			}
		}
	}
	return p
}

// find returns the value of the last field of that name, and how many there are.
func (p *headParser) find(name string) (value []byte, count int) {
	for _, f := range p.fields {
		if f.is(name) {
			value, count = f.value, count+1
		}
	}
	return value, count
}

func (p *headParser) value(name string) []byte {
	value, _ := p.find(name)
	return value
}

func (p *headParser) hasOption(name []byte) bool {
	for _, option := range p.connection {
		if len(option) == len(name) && bytes.EqualFold(option, name) {
			return true
		}
	}
	return false
}

// hopByHop reports whether a field concerns only this connection (RFC 9110, section 7.6.1).
// Connection cannot name away the fields that frame and address the message.
func (p *headParser) hopByHop(f field) bool {
	for _, name := range [...]string{"connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate", "te", "transfer-encoding", "upgrade"} {
		if f.is(name) {
			return true
		}
	}
	return p.hasOption(f.name) && !f.is("content-length") && !f.is("host")
}

func (p *headParser) allValid() bool {
	for _, f := range p.fields {
		if !f.valid() {
			return false
		}
	}
	return true
}

func containsFold(value []byte, lower string) bool {
	for i := 0; i+len(lower) <= len(value); i++ {
		if strings.EqualFold(string(value[i:i+len(lower)]), lower) {
			return true
		}
	}
	return false
}
