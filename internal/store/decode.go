package store

import (
	"bufio"
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"ttftproxy/internal/record"

	"github.com/goccy/go-json"
)

const (
	batchBytes   = 256 << 10
	mostDecoders = 16                // more would only wait for the one that takes the lines
	year         = 365 * 24 * 3600e3 // milliseconds
)

// line is one line of a file, decoded.
type line struct {
	text   []byte
	blank  bool
	inLog  bool // it shows the file to be a log
	record any
	err    error
}

// UnknownKind stands for a line of a later release.
type UnknownKind string

// decodeLines yields the lines in batches, in order. Each core decodes one, while the next is read and an earlier one used.
// With lent, a record lasts only as long as its batch.
func decodeLines(source *bufio.Scanner, lent bool) iter.Seq[[]line] {
	return func(yield func([]line) bool) {
		count := min(runtime.GOMAXPROCS(0), mostDecoders) + 2
		free, filled := make(chan *batch, count), make(chan *batch, count)
		for range count {
			free <- new(batch)
		}
		var stopped atomic.Bool
		go func() {
			defer close(filled)
			for more := true; more && !stopped.Load(); {
				b := <-free
				more = b.read(source)
				b.decoding.Go(func() { b.decode(lent) })
				filled <- b
			}
		}()
		for b := range filled {
			if b.decoding.Wait(); !stopped.Load() && !yield(b.lines) {
				stopped.Store(true)
			}
			free <- b
		}
	}
}

type batch struct {
	text     []byte
	lines    []line
	quick    quickReader
	decoding sync.WaitGroup
}

// read replaces the batch by the next lines, and reports whether there may be more.
func (b *batch) read(source *bufio.Scanner) (more bool) {
	if cap(b.text) > 4*batchBytes { // a huge line has made it large
		b.text, b.lines, b.quick = nil, nil, quickReader{}
	}
	b.text, b.lines = b.text[:0], b.lines[:0]
	for more = true; len(b.text) < batchBytes && len(b.lines) < batchBytes/64; {
		if more = source.Scan(); !more {
			break
		}
		// Files that were joined can have a byte order mark on any line, and a crash can leave NULs.
		trimmed := source.Bytes()
		if !bytes.HasPrefix(trimmed, []byte("{")) || !bytes.HasSuffix(trimmed, []byte("}")) {
			trimmed = bytes.Trim(trimmed, "\ufeff \t\r\x00")
		}
		b.text = append(b.text, trimmed...)
		b.lines = append(b.lines, line{text: b.text[len(b.text)-len(trimmed):], blank: len(trimmed) == 0})
	}
	return more
}

func (b *batch) decode(lent bool) {
	b.quick.stocks.reset()
	for i := range b.lines {
		l := &b.lines[i]
		if l.text, l.inLog = withoutPrefix(l.text); !l.blank && (!lent || !l.decodeQuickly(&b.quick)) {
			l.decode()
		}
	}
}

// decodeQuickly reports whether the line is in the usual form.
func (l *line) decodeQuickly(q *quickReader) bool {
	switch r := q.read(l.text).(type) {
	case *record.Request:
		l.record, l.err = r, checkRequest(r)
	case *record.Engine:
		l.record, l.err = r, checkEngine(r)
	case *record.Ledger:
		l.record, l.err = r, checkLedger(r)
	default:
		return false
	}
	return true
}

func (l *line) decode() {
	l.record, l.err = decodeLine(l.text)
	switch {
	case l.err == nil && bytes.HasPrefix(l.text, recordStart):
	case ownLog.Match(l.text) && !bytes.Contains(l.text, []byte(`"v":`)):
		l.record, l.err, l.inLog = ownLogLine{}, nil, true
	case l.err != nil && !errors.Is(l.err, errTorn) && !bytes.Contains(l.text, []byte(`"kind"`)):
		l.err = errForeign{l.err}
	}
}

func decodeLine(text []byte) (any, error) {
	// A line as the proxy writes it names its kind at once, and is decoded only once.
	var head struct{ Kind string }
	if rest, ok := bytes.CutPrefix(text, recordStart); ok && bytes.HasPrefix(rest, []byte(`request"`)) {
		head.Kind = "request"
	} else if ok && (bytes.HasPrefix(rest, []byte(`ledger"`)) || bytes.HasPrefix(rest, []byte(`engine"`))) {
		head.Kind = string(rest[:len("ledger")])
	} else if decode(text, &head) != nil {
		return nil, explain(text, &head)
	}
	switch head.Kind {
	case "":
		return nil, errors.New(`this is no ttftproxy record: it has no "kind"`)
	case record.RequestKind, record.RunningKind:
		return decodeAs(text, checkRequest)
	case "engine":
		return decodeAs(text, checkEngine)
	case "ledger":
		return decodeAs(text, checkLedger)
	default:
		return UnknownKind(head.Kind), nil
	}
}

// spacedTime is a time with a space for its T, as RFC 3339 allows and pandas and SQL write it.
var spacedTime = regexp.MustCompile(`("(?:time|started)"\s*:\s*"\d{4}-\d\d-\d\d)[ t]`)

func decodeAs[T any](text []byte, check func(*T) error) (*T, error) {
	r := new(T)
	if decode(text, r) != nil {
		r, text = new(T), spacedTime.ReplaceAll(text, []byte("${1}T"))
		if decode(text, r) != nil {
			return nil, explain(text, r)
		}
	}
	return r, check(r)
}

func impossible(ms float64) bool { return ms < 0 || ms > year }

func impossibleIfKnown(ms *float64) bool { return ms != nil && impossible(*ms) }

// decode is three times as fast as encoding/json.
func decode(line []byte, v any) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%v", p)
		}
	}()
	return json.Unmarshal(line, v)
}

// explain says why a line could not be decoded. encoding/json names the place and the field.
func explain(line []byte, v any) error {
	err := stdjson.Unmarshal(line, v)
	if mismatch, ok := errors.AsType[*stdjson.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	_, syntax := errors.AsType[*stdjson.SyntaxError](err)
	switch {
	case line[0] != '{' || err == nil:
		return errors.New("this is no ttftproxy record: want one JSON object on each line, or a benchmark's file as its tool saved it")
	case syntax && errors.Is(stdjson.NewDecoder(bytes.NewReader(line)).Decode(new(any)), io.ErrUnexpectedEOF):
		return errTorn
	case syntax:
		return fmt.Errorf("not JSON: %w", err)
	default:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
}

func checkHead(version int, noTime bool) error {
	switch {
	case version > record.Version:
		return fmt.Errorf("the record has format %d, and this release reads up to %d: upgrade ttftproxy", version, record.Version)
	case version < 1:
		return errors.New(`the record has no "v"`)
	case noTime:
		return errors.New(`the record has no "time"`)
	}
	return nil
}

func checkEngine(r *record.Engine) error { return checkHead(r.V, r.Time.IsZero()) }

func checkRequest(r *record.Request) error {
	if err := checkHead(r.V, r.Time.IsZero()); err != nil {
		return err
	}
	if (r.Outcome == "") != (r.Kind == record.RunningKind) {
		return errors.New(`the request has no "outcome", or has one and is running`)
	}
	for name, ms := range r.Causes.All {
		if impossible(ms) {
			return fmt.Errorf("%s cannot be %v", name, ms)
		}
	}
	if impossibleIfKnown(r.DelayedOthers) || slices.ContainsFunc(r.WaitedFor, func(w record.Wait) bool { return impossible(w.Ms) }) {
		return errors.New("waited_for or delayed_others_ms holds a time that cannot be")
	}
	if r.Reuse != nil {
		for fate, tokens := range r.Reuse.Values() {
			if tokens < 0 || tokens > math.MaxInt32 {
				return fmt.Errorf("reuse.%v cannot be %d", record.Fate(fate), tokens)
			}
		}
	}
	if itl := r.ITL; itl != nil && (itl.Count < 0 || itl.Count > 1<<31-1 || min(itl.Mean, itl.P50, itl.Max) < 0 || max(itl.Mean, itl.P50, itl.Max) > year) {
		return errors.New("itl_ms holds a count or a time that cannot be")
	}
	for i, ms := range [...]*float64{r.TTFT, r.TPOT, r.Duration} {
		if impossibleIfKnown(ms) {
			return fmt.Errorf("%s cannot be %v", [...]string{"ttft_ms", "tpot_ms", "duration_ms"}[i], *ms)
		}
	}
	for name, ms := range r.Phases.All {
		if impossible(ms) {
			return fmt.Errorf("%s cannot be %v", name, ms)
		}
	}
	return nil
}
