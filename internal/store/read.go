package store

import (
	"bufio"
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/goccy/go-json"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ttftproxy/timing"
)

const maxLine = 16 << 20

var errTorn = errors.New("the line ends in the middle of a record")

// Read adds the records of one file, which may be gzip. name is what errors and warnings call it.
func (t *Table) Read(name string, source io.Reader) error {
	t.origin = name
	text, err := plainText(source)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 256<<10), maxLine)
	number, torn := 0, 0
	for lines.Scan() {
		number++
		// Files that were joined can have a byte order mark on any line, and a crash can leave NULs.
		line := bytes.Trim(lines.Bytes(), "\ufeff \t\r\x00")
		if len(line) == 0 {
			continue
		}
		if torn > 0 {
			return fmt.Errorf("%s:%d: %w", name, torn, errTorn)
		}
		if err := t.addLine(line); errors.Is(err, errTorn) {
			torn = number
		} else if err != nil {
			return fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s:%d: the line is longer than %d MiB, so it is no record", name, number+1, maxLine>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		t.Warnings = append(t.Warnings, fmt.Sprintf("%s:%d: the data breaks off here; the rest is missing", name, number))
	case err != nil:
		return fmt.Errorf("%s:%d: %w", name, number+1, err)
	case torn > 0:
		t.Warnings = append(t.Warnings, fmt.Sprintf("%s:%d: skipped the last line, which is torn", name, torn))
	}
	return nil
}

// plainText undoes gzip, and the UTF-16 that PowerShell's redirection writes.
func plainText(source io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(source)
	switch start, _ := buffered.Peek(2); string(start) {
	case "\x1f\x8b":
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return plainText(unzipped)
	case "\xff\xfe", "\xfe\xff":
		return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), nil
	default:
		return buffered, nil
	}
}

func (t *Table) addLine(line []byte) error {
	// Nearly every line is a request, so each is tried as one first.
	r := &timing.Record{}
	if err := decode(line, r); err != nil || r.Kind != "request" {
		return t.addOther(line)
	}
	if err := checkRequest(r); err != nil {
		return err
	}
	t.AddRequest(r)
	return nil
}

func (t *Table) addOther(line []byte) error {
	var head struct{ Kind string }
	if err := decode(line, &head); err != nil {
		return explain(line, &head)
	}
	switch head.Kind {
	case "":
		return errors.New(`this is no ttftproxy record: it has no "kind"`)
	case "request":
		return explain(line, &timing.Record{})
	case "engine":
		r := &timing.EngineRecord{}
		if decode(line, r) != nil {
			return explain(line, r)
		}
		if err := checkHead(r.V, r.Time.IsZero()); err != nil {
			return err
		}
		t.AddEngine(r)
	default:
		countCapped(t.skipped.kinds, head.Kind)
	}
	return nil
}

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
	if r.Outcome == "" {
		return errors.New(`the request has no "outcome"`)
	}
	const year = 365 * 24 * 3600e3
	if itl := r.ITL; itl != nil && (itl.Count < 0 || itl.Count > 1<<31-1 || min(itl.Mean, itl.P50, itl.Max) < 0 || max(itl.Mean, itl.P50, itl.Max) > year) {
		return errors.New("itl_ms holds a count or a time that cannot be")
	}
	for i, ms := range append([]*float64{r.TTFT, r.TPOT, r.Duration}, phasesOf(r)...) {
		if ms != nil && (*ms < 0 || *ms > year) {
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
