package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"ttftproxy/internal/record"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLine = 16 << 20

var errTorn = errors.New("the line ends in the middle of a record")

// Read adds the records of one file, which may be gzip. name is what errors and warnings call it.
func (t *Table) Read(name string, source io.Reader) error {
	// A table that keeps few whole records only borrows them, and copies those.
	t.origin, t.borrows = name, !t.isForPage()
	defer func() { t.borrows = false }()
	warnings, err := readLines(name, source, t.borrows, func(line any, _ []byte) error {
		t.AddLine(line)
		return nil
	})
	t.Warnings = append(t.Warnings, warnings...)
	return err
}

// ReadLines gives take each line of a file: a *record.Request, *record.Engine, *record.Ledger or UnknownKind, and
// its text, which lasts only for the call.
func ReadLines(name string, source io.Reader, take func(line any, text []byte) error) (warnings []string, _ error) {
	return readLines(name, source, false, take)
}

// readLines with lent gives records that last only for the call too.
func readLines(name string, source io.Reader, lent bool, take func(line any, text []byte) error) (warnings []string, _ error) {
	text, err := PlainText(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 256<<10), maxLine)
	number, torn := 0, 0
	foreign := foreignLines{}
	for batch := range decodeLines(lines, lent) {
		for _, l := range batch {
			number++
			foreign.inLog = foreign.inLog || l.inLog
			_, isForeign := errors.AsType[errForeign](l.err)
			switch {
			case l.blank:
			case isForeign:
				if foreign.add(fmt.Errorf("%s:%d: %w", name, number, l.err)); foreign.count > mostBeforeLog && !foreign.inLog {
					return nil, foreign.first
				}
			case foreign.first != nil && !foreign.inLog && l.err != nil:
				return nil, foreign.first
			case l.record == (ownLogLine{}) && torn > 0: // the proxy was killed, and has started again
				warnings, torn = append(warnings, fmt.Sprintf("%s:%d: skipped a line that is torn", name, torn)), 0
			case torn > 0:
				return nil, fmt.Errorf("%s:%d: %w", name, torn, errTorn)
			case errors.Is(l.err, errTorn):
				torn = number
			case l.err != nil:
				return nil, fmt.Errorf("%s:%d: %w", name, number, l.err)
			case l.record != (ownLogLine{}):
				if err := take(l.record, l.text); err != nil {
					return nil, fmt.Errorf("%s:%d: %w", name, number, err)
				}
			}
		}
	}
	if foreign.count > 0 && !foreign.inLog {
		return nil, foreign.first
	} else if foreign.count > 0 {
		warnings = append(warnings, fmt.Sprintf("%s is a log; skipped %d lines that are neither records nor the proxy's own log", name, foreign.count))
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("%s:%d: the line is longer than %d MiB, so it is no record", name, number+1, maxLine>>20)
	case errors.Is(err, io.ErrUnexpectedEOF):
		warnings = append(warnings, fmt.Sprintf("%s:%d: the data breaks off here; the rest is missing", name, number))
	case err != nil:
		return nil, fmt.Errorf("%s:%d: %w", name, number+1, err)
	case torn > 0:
		warnings = append(warnings, fmt.Sprintf("%s:%d: skipped the last line, which is torn", name, torn))
	}
	return warnings, nil
}

// PlainText undoes gzip, and the UTF-16 that PowerShell's redirection writes.
func PlainText(source io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(source)
	switch start, _ := buffered.Peek(2); string(start) {
	case "\x1f\x8b":
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return PlainText(unzipped)
	case "\xff\xfe", "\xfe\xff":
		return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), nil
	default:
		return buffered, nil
	}
}

// AddLine adds one that ReadLines gave.
func (t *Table) AddLine(line any) {
	switch r := line.(type) {
	case *record.Request:
		t.AddRequest(r)
	case *record.Engine:
		t.AddEngine(r)
	case *record.Ledger:
		t.AddLedger(r)
	case UnknownKind:
		if len(t.strangers) < manyValues || t.strangers[string(r)] > 0 {
			t.strangers[string(r)]++
		}
	}
}
