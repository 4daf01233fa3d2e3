package prompt

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// deepest bounds the nesting of a body. Schemas of tools reach about 20.
const deepest = 100

var (
	errNotJSON = errors.New("the body is not a JSON object")
	errTooDeep = fmt.Errorf("the body is nested more than %d deep", deepest)
)

// listener hears what a lexer reads. A key, a string or a scalar comes in parts, of which the last says so.
type listener interface {
	open(bracket byte)
	close(bracket byte)
	key(part []byte, last bool)
	string(part []byte, last bool)
	scalar(part []byte, last bool)
}

// lexer reads one JSON object that comes in pieces. The libraries' decoders hold each string whole, and a prompt may be
// one string of many megabytes. It checks the structure, but not how a scalar is spelt.
type lexer struct {
	to      listener
	state   lexState
	inKey   bool
	closers []byte // the brackets that are due, the innermost last
	err     error

	escape  []byte // the start of one that the last piece ended in
	high    rune   // the first half of a surrogate pair, or 0
	decoded []byte // of the string being read, and not yet told
}

type lexState uint8

const (
	beforeAll lexState = iota
	beforeValue
	beforeFirstValue
	beforeKey
	beforeFirstKey
	beforeColon
	afterValue
	afterAll
	inString
	inScalar
)

// decodedBytes is about how much of a string is told at a time.
const decodedBytes = 2 << 10

func (l *lexer) write(data []byte) {
	for len(data) > 0 && l.err == nil {
		switch c := data[0]; {
		case l.state == inString:
			data = l.readString(data)
		case l.state == inScalar:
			data = l.readScalar(data)
		case c == ' ' || c == '\n' || c == '\r' || c == '\t':
			data = data[1:]
		case scalarByte[c] && (l.state == beforeValue || l.state == beforeFirstValue):
			l.state = inScalar
		default:
			l.readMark(c)
			data = data[1:]
		}
	}
}

// end returns an error unless the object was whole.
func (l *lexer) end() error {
	if l.err == nil && l.state != afterAll {
		return errNotJSON
	}
	return l.err
}

func (l *lexer) readMark(c byte) {
	wantsValue := l.state == beforeValue || l.state == beforeFirstValue
	wantsKey := l.state == beforeKey || l.state == beforeFirstKey
	mayClose := l.state == afterValue || l.state == beforeFirstValue || l.state == beforeFirstKey
	switch {
	case c == ',' && l.state == afterValue && l.closer() == ']', c == ':' && l.state == beforeColon:
		l.state = beforeValue
	case c == ',' && l.state == afterValue:
		l.state = beforeKey
	case c == '"' && (wantsValue || wantsKey):
		l.state, l.inKey = inString, wantsKey
	case c == '{' && (wantsValue || l.state == beforeAll):
		l.open(c, '}', beforeFirstKey)
	case c == '[' && wantsValue:
		l.open(c, ']', beforeFirstValue)
	case mayClose && c == l.closer():
		l.to.close(c)
		if l.closers, l.state = l.closers[:len(l.closers)-1], afterValue; len(l.closers) == 0 {
			l.state = afterAll
		}
	case l.state == beforeAll && bytes.IndexByte([]byte("\ufeff"), c) >= 0:
	default:
		l.err = errNotJSON
	}
}

func (l *lexer) closer() byte { return l.closers[len(l.closers)-1] }

func (l *lexer) open(bracket, closer byte, then lexState) {
	if len(l.closers) == deepest {
		l.err = errTooDeep
		return
	}
	l.closers, l.state = append(l.closers, closer), then
	l.to.open(bracket)
}

var scalarByte = func() (is [256]bool) {
	for _, c := range []byte("0123456789+-.eE" + "true" + "false" + "null") {
		is[c] = true
	}
	return is
}()

// readScalar reads one, or in a list all the numbers that follow each other, with the commas between them: token ids are many.
func (l *lexer) readScalar(data []byte) (rest []byte) {
	n, inList := 0, l.closer() == ']'
	for n < len(data) && (scalarByte[data[n]] || (data[n] == ',' && inList && n+1 < len(data) && scalarByte[data[n+1]])) {
		n++
	}
	if l.to.scalar(data[:n], n < len(data)); n < len(data) {
		l.state = afterValue
	}
	return data[n:]
}

// readString reads up to the next quote, which ends the string unless it is escaped.
func (l *lexer) readString(data []byte) (rest []byte) {
	if len(l.escape) > 0 {
		l.escape = append(l.escape, data[0])
		if l.unescape(l.escape) > 0 {
			l.escape = l.escape[:0]
		}
		return data[1:]
	}
	end := min(len(data), decodedBytes)
	if quote := bytes.IndexByte(data[:end], '"'); quote >= 0 {
		end = quote
	}
	at := 0
	for at < end && l.err == nil {
		if data[at] != '\\' {
			plain := bytes.IndexByte(data[at:end], '\\')
			if plain < 0 {
				plain = end - at
			}
			l.decoded, l.high, at = append(l.decoded, data[at:at+plain]...), 0, at+plain
		} else if n := l.unescape(data[at:]); n > 0 {
			at += n
		} else {
			l.escape, at = append(l.escape, data[at:]...), len(data)
		}
	}
	if at < len(data) && data[at] == '"' {
		l.tell(true)
		return data[at+1:]
	}
	if len(l.decoded) >= decodedBytes {
		l.tell(false)
	}
	return data[at:]
}

func (l *lexer) tell(last bool) {
	next := afterValue
	if l.inKey {
		next = beforeColon
		l.to.key(l.decoded, last)
	} else {
		l.to.string(l.decoded, last)
	}
	if l.decoded = l.decoded[:0]; last {
		l.state, l.high = next, 0
	}
}

var escapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// hexDigits holds each one's value plus one.
var hexDigits = func() (values [256]rune) {
	for i := range rune(16) {
		values["0123456789abcdef"[i]], values["0123456789ABCDEF"[i]] = i+1, i+1
	}
	return values
}()

// unescape decodes the escape that data begins with, and returns its length, or 0 if more of it is to come.
func (l *lexer) unescape(data []byte) (length int) {
	const short, long = len(`\n`), len(`\u0000`)
	switch {
	case len(data) < short, data[1] == 'u' && len(data) < long:
		return 0
	case data[1] != 'u':
		if escapes[data[1]] == 0 {
			l.err = errNotJSON
		}
		l.decoded, l.high = append(l.decoded, escapes[data[1]]), 0
		return short
	}
	var r rune
	for _, c := range data[short:long] {
		if r = r<<4 | (hexDigits[c] - 1); hexDigits[c] == 0 {
			l.err = errNotJSON
		}
	}
	switch {
	case !utf16.IsSurrogate(r):
		l.decoded, l.high = utf8.AppendRune(l.decoded, r), 0
	case l.high == 0:
		l.high = r // half a pair is dropped
	default:
		l.decoded, l.high = utf8.AppendRune(l.decoded, utf16.DecodeRune(l.high, r)), 0
	}
	return long
}
