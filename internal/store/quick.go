package store

import (
	"bytes"
	"encoding/base64"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"ttftproxy/internal/record"
)

// This file decodes a line as the proxy writes it: with known keys, and without spaces, nulls or escapes. A JSON library
// leaves 3 KB of garbage for each, and collecting that beside a million rows takes longer than all the rest of a report.
// Any other line is left to the library, which also says what is wrong with it.

// quickReader reads lines into records that it only lends: they and their strings last until it is reset, and as long as the text.
type quickReader struct {
	text   string
	at     int
	failed bool
	stocks stocks
	line   unsafe.Pointer // the last that was read
}

// valueReader reads one value of some type to an address. It follows the types of package record, and their tags.
type valueReader func(q *quickReader, to unsafe.Pointer)

var readRequest, readEngine, readLedger = readerFor[*record.Request](), readerFor[*record.Engine](), readerFor[*record.Ledger]()

func readerFor[T any]() valueReader { return readerOf(reflect.TypeFor[T]()) }

// read returns nil unless the whole line is in the usual form.
func (q *quickReader) read(text []byte) (line any) {
	q.text, q.at, q.failed = unsafe.String(unsafe.SliceData(text), len(text)), 0, false
	switch kind, _ := bytes.CutPrefix(text, recordStart); {
	case bytes.HasPrefix(kind, []byte(`request"`)):
		line = readAs[record.Request](q, readRequest)
	case bytes.HasPrefix(kind, []byte(`engine"`)):
		line = readAs[record.Engine](q, readEngine)
	case bytes.HasPrefix(kind, []byte(`ledger"`)):
		line = readAs[record.Ledger](q, readLedger)
	}
	if q.failed || q.at < len(text) {
		return nil
	}
	return line
}

func readAs[T any](q *quickReader, read valueReader) *T {
	read(q, unsafe.Pointer(&q.line))
	return (*T)(q.line)
}

func readerOf(t reflect.Type) valueReader {
	switch t {
	case reflect.TypeFor[time.Time]():
		return func(q *quickReader, to unsafe.Pointer) {
			from := q.at
			q.string()
			q.expect(!q.failed && (*time.Time)(to).UnmarshalJSON(bytesOf(q.text[from:q.at])) == nil)
		}
	case reflect.TypeFor[record.Buckets]():
		return listReader(t.Elem(), '{', '}', readBucket)
	case reflect.TypeFor[record.Marks]():
		return marksReader()
	case reflect.TypeFor[map[string]string]():
		return readLabels
	}
	switch t.Kind() {
	case reflect.Bool:
		return func(q *quickReader, to unsafe.Pointer) {
			*(*bool)(to) = q.skip("true")
			q.expect(*(*bool)(to) || q.skip("false"))
		}
	case reflect.Int:
		return func(q *quickReader, to unsafe.Pointer) { *(*int)(to) = q.integer() }
	case reflect.Int64:
		return func(q *quickReader, to unsafe.Pointer) { *(*int64)(to) = int64(q.integer()) }
	case reflect.Float64:
		return func(q *quickReader, to unsafe.Pointer) { *(*float64)(to) = q.number() }
	case reflect.String:
		return func(q *quickReader, to unsafe.Pointer) { *(*string)(to) = q.string() }
	case reflect.Pointer:
		kind, read := stockOf(t.Elem()), readerOf(t.Elem())
		return func(q *quickReader, to unsafe.Pointer) {
			value, _ := q.stocks.take(kind, 1)
			read(q, value)
			*(*unsafe.Pointer)(to) = value
		}
	case reflect.Slice:
		return listReader(t.Elem(), '[', ']', readerOf(t.Elem()))
	case reflect.Struct:
		return structReader(t)
	default:
		return func(q *quickReader, _ unsafe.Pointer) { q.expect(false) }
	}
}

// structReader looks for each key from the last one on, so keys in their usual order are found at once.
func structReader(t reflect.Type) valueReader {
	type member struct {
		key    string // with its quotes and its colon
		offset uintptr
		read   valueReader
	}
	var members []member
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" && name != "" && len(members) < 64 {
			members = append(members, member{`"` + name + `":`, field.Offset, readerOf(field.Type)})
		}
	}
	return func(q *quickReader, to unsafe.Pointer) {
		var seen uint64
		for i, more := 0, q.open('{', '}'); more; more = q.more('}') {
			for tried := 0; seen&(1<<i) != 0 || !q.skip(members[i].key); tried++ {
				if i++; i == len(members) {
					i = 0
				}
				if tried == len(members) {
					q.expect(false)
					return
				}
			}
			seen |= 1 << i
			members[i].read(q, unsafe.Add(to, members[i].offset))
		}
	}
}

func listReader(element reflect.Type, opening, closing byte, read valueReader) valueReader {
	kind := stockOf(element)
	return func(q *quickReader, to unsafe.Pointer) {
		list := []byte{} // stands for a slice of any type, which differs only in what its length counts
		for more := q.open(opening, closing); more; more = q.more(closing) {
			value, follows := q.stocks.take(kind, 1)
			if len(list) == 0 {
				list = unsafe.Slice((*byte)(value), 1)
			} else if q.expect(follows); follows {
				list = unsafe.Slice(&list[0], len(list)+1)
			}
			read(q, value)
		}
		*(*[]byte)(to) = list
	}
}

func readBucket(q *quickReader, to unsafe.Pointer) {
	b := (*record.Bucket)(to)
	q.expect(q.skipByte('"'))
	b.Index = q.integer()
	q.expect(q.skipByte('"') && q.skipByte(':') && !q.skipByte('-'))
	b.Count = q.integer()
}

func marksReader() valueReader {
	kind := stockOf(reflect.TypeFor[byte]())
	return func(q *quickReader, to unsafe.Pointer) {
		text := q.string()
		room, _ := q.stocks.take(kind, len(text)+1)
		marks, err := base64.StdEncoding.AppendDecode(unsafe.Slice((*byte)(room), len(text))[:0], bytesOf(text))
		*(*[]byte)(to) = marks
		q.expect(err == nil)
	}
}

func readLabels(q *quickReader, to unsafe.Pointer) {
	labels := q.stocks.takeMap()
	for more := q.open('{', '}'); more; more = q.more('}') {
		name := q.string()
		q.expect(q.skipByte(':'))
		labels[name] = q.string()
	}
	*(*map[string]string)(to) = labels
}

// bytesOf is for a function that only reads them.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// expect gives the line up unless something holds. Everything after that fails at once.
func (q *quickReader) expect(holds bool) {
	if !holds {
		q.at, q.failed = len(q.text), true
	}
}

// skip passes over some text, and reports whether it was next.
func (q *quickReader) skip(text string) bool {
	end := q.at + len(text)
	if end > len(q.text) || q.text[end-1] != text[len(text)-1] || q.text[q.at:end] != text {
		return false
	}
	q.at = end
	return true
}

func (q *quickReader) skipByte(c byte) bool {
	if q.at >= len(q.text) || q.text[q.at] != c {
		return false
	}
	q.at++
	return true
}

// open and more report whether an element is next.
func (q *quickReader) open(opening, closing byte) bool {
	q.expect(q.skipByte(opening))
	return !q.failed && !q.skipByte(closing)
}

func (q *quickReader) more(closing byte) bool {
	if q.skipByte(',') {
		return true
	}
	q.expect(q.skipByte(closing))
	return false
}

// asItIs has the bytes of ASCII that stand for themselves in a string.
var asItIs = func() (is [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		is[c] = c != '"' && c != '\\'
	}
	return is
}()

func (q *quickReader) string() string {
	q.expect(q.skipByte('"'))
	text, n := q.text[q.at:], 0
	for n < len(text) {
		if asItIs[text[n]] {
			n++
		} else if _, size := utf8.DecodeRuneInString(text[n:]); size > 1 {
			n += size
		} else {
			break
		}
	}
	q.at += n
	q.expect(q.skipByte('"'))
	return text[:n]
}

// digits adds those from a place on to a number, which may overflow if they are many.
func digits(text string, at int, n uint64) (end int, _ uint64) {
	for ; at < len(text) && text[at]-'0' <= 9; at++ {
		n = 10*n + uint64(text[at]-'0')
	}
	return at, n
}

func (q *quickReader) integer() int {
	const mostDigits = 9 // that fit any int
	negative := q.skipByte('-')
	from := q.at
	end, n := digits(q.text, from, 0)
	q.at = end
	if q.expect(end == from+1 || (end > from && end-from <= mostDigits && q.text[from] != '0')); negative {
		return -int(n)
	}
	return int(n)
}

// With up to 15 digits, a number and its power of ten are exact, and so their quotient is rounded as the library's is.
var powersOfTen = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

func (q *quickReader) number() float64 {
	start := q.at
	negative := q.skipByte('-')
	text, from, decimals := q.text, q.at, 0
	end, n := digits(text, from, 0)
	valid := end == from+1 || (end > from && text[from] != '0')
	if point := end; point < len(text) && text[point] == '.' {
		end, n = digits(text, point+1, n)
		decimals = end - point - 1
		valid = valid && decimals > 0
	}
	q.at = end
	if q.expect(valid); end-from < len(powersOfTen) && !negative {
		return float64(int64(n)) / powersOfTen[decimals]
	}
	v, err := strconv.ParseFloat(text[start:end], 64)
	q.expect(err == nil)
	return v
}
