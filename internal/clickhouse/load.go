package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/goccy/go-json"
	"golang.org/x/sync/errgroup"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// A batch of a file ends at any of these. A recent server refuses one that spans over 100 days.
const loadLines, loadBytes, loadDays = 32 << 10, 32 << 20, 30

// Loaded says what became of a file's lines.
type Loaded struct {
	Added, Present int
	Warnings       []string
}

// Load adds the lines of a record file that the store lacks. name is what errors call it, and the instance of any line
// that names none, as when a command reads it.
func (db *DB) Load(ctx context.Context, name string, file io.Reader) (Loaded, error) {
	l := &loader{inserter: newInserter(db), name: name, days: map[uint32]bool{}}
	if err := l.prepare(ctx); err != nil {
		return l.Loaded, err
	}
	warnings, err := store.ReadLines(name, file, func(line any, text []byte) error { return l.add(ctx, line, text) })
	if err == nil {
		err = l.flush(ctx)
	}
	err = cmp.Or(l.inserting.Wait(), err)
	if l.Warnings = warnings; l.skipped > 0 {
		l.Warnings = append(warnings, fmt.Sprintf("%s: skipped %d lines of requests that were still running, or of kinds that this release does not know", name, l.skipped))
	}
	return l.Loaded, err
}

type loader struct {
	*inserter
	Loaded
	name    string
	skipped int
	rows    []*row
	bytes   int
	days    map[uint32]bool

	inserting errgroup.Group
}

func (l *loader) add(ctx context.Context, line any, text []byte) (err error) {
	instance := instanceOf(line)
	if instance == nil {
		l.skipped++
		return nil
	}
	if *instance == "" {
		*instance = l.name
		if text, err = json.Marshal(line); err != nil {
			return err
		}
	}
	r, err := newRow(line, text)
	if err != nil {
		return err
	}
	l.rows, l.bytes, l.days[r.day()] = append(l.rows, r), l.bytes+len(text), true
	if len(l.rows) < loadLines && l.bytes < loadBytes && len(l.days) < loadDays {
		return nil
	}
	return l.flush(ctx)
}

// instanceOf is nil for a line that is not to be stored.
func instanceOf(line any) *string {
	switch l := line.(type) {
	case *record.Request:
		if l.Outcome != "" {
			return &l.Instance
		}
	case *record.Engine:
		return &l.Instance
	case *record.Ledger:
		return &l.Instance
	}
	return nil
}

// flush begins to insert the batch, once the one before is in. The next is read meanwhile.
func (l *loader) flush(ctx context.Context) error {
	if err := l.inserting.Wait(); err != nil {
		return err
	}
	rows := l.rows
	l.rows, l.bytes, l.days = nil, 0, map[uint32]bool{}
	l.inserting.Go(func() error {
		added, err := l.insert(ctx, rows)
		if err == nil {
			l.Added, l.Present = l.Added+added, l.Present+len(rows)-added
		}
		return err
	})
	return nil
}
