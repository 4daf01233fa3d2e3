package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"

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

// valid rejects a space before the colon, a folded line and a stray CR, which parsers disagree on, and
// whatever else RFC 9110 allows in no name or value.
func (f field) valid() bool {
	for _, c := range f.name {
		if !inToken[c] {
			return false
		}
	}
	for _, c := range f.value {
		if (c < ' ' && c != '\t') || c == 0x7f {
			return false
		}
	}
	return len(f.name) > 0
}

var inToken = func() (allowed [256]bool) {
	for c := '!'; c <= '~'; c++ {
		allowed[c] = !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c)
	}
	return allowed
}()

func (f field) appendTo(dst []byte) []byte { return append(append(dst, f.line...), crlf...) }

func appendField(dst []byte, name, value string) []byte {
	return append(append(append(append(dst, name...), ": "...), value...), crlf...)
}

// headParser has fasthttp check and interpret a head's first line and its framing, and keeps all the
// lines for passing them on in their order and spelling.
type headParser struct {
	framing  []byte
	source   bytes.Reader
	reader   *bufio.Reader
	request  fasthttp.RequestHeader
	response fasthttp.ResponseHeader

	start   []byte
	fields  []field
	options [][]byte // of Connection, in order
	bareLF  bool     // some line ended without CR

	target, authority []byte // of a request
}

func (s *Server) parser(head []byte) *headParser {
	p, ok := s.parsers.Get().(*headParser)
	if !ok {
		p = &headParser{reader: bufio.NewReaderSize(nil, usualHead)}
	}
	p.start, p.fields, p.options, p.bareLF = nil, p.fields[:0], p.options[:0], false
	for line := range bytes.Lines(head) {
		line, hadCR := bytes.CutSuffix(line[:len(line)-1], []byte("\r"))
		p.bareLF = p.bareLF || !hadCR
		if p.start == nil {
			p.start = line
		} else if len(line) > 0 {
			p.fields = append(p.fields, splitField(line))
		}
	}
	// fasthttp sees no other fields, since some take it time that grows with the square of their number.
	p.framing = append(append(p.framing[:0], p.start...), crlf...)
	for _, f := range p.fields {
		switch {
		case f.is("connection"):
			p.addOptions(f.value)
		case f.is("host") || f.is("content-length") || f.is("transfer-encoding"):
			p.framing = f.appendTo(p.framing)
		}
	}
	slices.SortFunc(p.options, compareFold)
	p.framing = append(p.framing, crlf...)
	p.source.Reset(p.framing)
	p.reader.Reset(&p.source)
	if len(p.framing) > p.reader.Size() {
		p.reader = bufio.NewReaderSize(&p.source, len(p.framing))
	}
	return p
}

func (p *headParser) addOptions(value []byte) {
	for option := range bytes.SplitSeq(value, []byte(",")) {
		if option = bytes.Trim(option, " \t"); len(option) > 0 {
			p.options = append(p.options, option)
		}
	}
}

// release keeps a parser for another head, unless a large one has made it large.
func (s *Server) release(p *headParser) {
	if cap(p.fields)+cap(p.options) <= 256 && p.reader.Size() <= 4*usualHead {
		s.parsers.Put(p)
	}
}

// find returns the value of the first field of that name, which is the one that vLLM takes, and how many there are.
func (p *headParser) find(name string) (value []byte, count int) {
	for _, f := range p.fields {
		if !f.is(name) {
			continue
		}
		if count++; count == 1 {
			value = f.value
		}
	}
	return value, count
}

func (p *headParser) value(name string) []byte {
	value, _ := p.find(name)
	return value
}

func (p *headParser) hasOption(name []byte) bool {
	_, found := slices.BinarySearchFunc(p.options, name, compareFold)
	return found
}

// compareFold compares two tokens whatever their case.
func compareFold(a, b []byte) int {
	for i := range min(len(a), len(b)) {
		if order := cmp.Compare(unicode.ToLower(rune(a[i])), unicode.ToLower(rune(b[i]))); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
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
