package store

import (
	"bufio"
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-json"

	"ttftproxy/timing"
)

// RunningKind is the kind of the lines in which a proxy lists its requests that have not ended.
const RunningKind = "running"

const (
	batchBytes = 1 << 20
	year       = 365 * 24 * 3600e3 // milliseconds
)

// line is one line of a file, decoded.
type line struct {
	text   []byte
	blank  bool
	record any
	err    error
}

type unknownKind string

// decodeLines yields the lines in batches, each decoded on all cores: that is most of a report's time.
func decodeLines(source *bufio.Scanner) iter.Seq[[]line] {
	return func(yield func([]line) bool) {
		text := make([]byte, 0, 2*batchBytes)
		var batch []line
		for more := true; more; {
			text, batch = text[:0], batch[:0]
			for len(text) < batchBytes && len(batch) < batchBytes/64 {
				more = source.Scan()
				if !more {
					break
				}
				// Files that were joined can have a byte order mark on any line, and a crash can leave NULs.
				trimmed := bytes.Trim(source.Bytes(), "\ufeff \t\r\x00")
				text = append(text, trimmed...)
				batch = append(batch, line{text: text[len(text)-len(trimmed):], blank: len(trimmed) == 0})
			}
			decodeBatch(batch)
			if !yield(batch) {
				return
			}
		}
	}
}

func decodeBatch(batch []line) {
	var decoding sync.WaitGroup
	for part := range slices.Chunk(batch, len(batch)/runtime.GOMAXPROCS(0)+1) {
		decoding.Go(func() {
			for i := range part {
				if l := &part[i]; !l.blank {
					l.record, l.err = decodeLine(l.text)
				}
			}
		})
	}
	decoding.Wait()
}

func decodeLine(text []byte) (record any, err error) {
	// Nearly every line is a request, so each is tried as one first.
	request := &timing.Record{}
	if decode(text, request) == nil && (request.Kind == "request" || request.Kind == RunningKind) {
		return request, checkRequest(request)
	}
	var head struct{ Kind string }
	if decode(text, &head) != nil {
		return nil, explain(text, &head)
	}
	switch head.Kind {
	case "":
		return nil, errors.New(`this is no ttftproxy record: it has no "kind"`)
	case "request", RunningKind:
		return nil, explain(text, &timing.Record{})
	case "engine":
		return decodeAs(text, func(r *timing.EngineRecord) error { return checkHead(r.V, r.Time.IsZero()) })
	case "ledger":
		return decodeAs(text, checkLedger)
	default:
		return unknownKind(head.Kind), nil
	}
}

func decodeAs[T any](text []byte, check func(*T) error) (*T, error) {
	r := new(T)
	if decode(text, r) != nil {
		return nil, explain(text, r)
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
		return errors.New("this is no ttftproxy record: want one JSON object on each line")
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
	case version > timing.Version:
		return fmt.Errorf("the record has format %d, and this release reads up to %d: upgrade ttftproxy", version, timing.Version)
	case version < 1:
		return errors.New(`the record has no "v"`)
	case noTime:
		return errors.New(`the record has no "time"`)
	}
	return nil
}

func checkRequest(r *timing.Record) error {
	if err := checkHead(r.V, r.Time.IsZero()); err != nil {
		return err
	}
	if (r.Outcome == "") != (r.Kind == RunningKind) {
		return errors.New(`the request has no "outcome", or has one and is running`)
	}
	for name, ms := range r.Causes.All {
		if impossible(ms) {
			return fmt.Errorf("%s cannot be %v", name, ms)
		}
	}
	if impossibleIfKnown(r.DelayedOthers) || slices.ContainsFunc(r.WaitedFor, func(w timing.Wait) bool { return impossible(w.Ms) }) {
		return errors.New("waited_for or delayed_others_ms holds a time that cannot be")
	}
	if itl := r.ITL; itl != nil && (itl.Count < 0 || itl.Count > 1<<31-1 || min(itl.Mean, itl.P50, itl.Max) < 0 || max(itl.Mean, itl.P50, itl.Max) > year) {
		return errors.New("itl_ms holds a count or a time that cannot be")
	}
	for i, ms := range append([]*float64{r.TTFT, r.TPOT, r.Duration}, phasesOf(r)...) {
		if impossibleIfKnown(ms) {
			return fmt.Errorf("%s cannot be %v", append([]string{"ttft_ms", "tpot_ms", "duration_ms"}, timing.PhaseNames()...)[i], *ms)
		}
	}
	return nil
}

func phasesOf(r *timing.Record) []*float64 {
	if r.Phases == nil {
		return nil
	}
	return r.Phases.Values()
}
