package clickhouse

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/store"
)

// ErrTooMany is the error of a window that has more lines than were allowed.
var ErrTooMany = errors.New("the window has too many lines")

// A window is read with the widest of these margins that is allowed. The lines around it show what is usual, and hold the
// hops and the culprits of its first and last requests. With the first, a small store is read whole, as its files would be.
var margins = []time.Duration{always.length(), 10 * time.Minute, leastMargin}

const leastMargin = 30 * time.Second

// reading is the filling of one table.
type reading struct {
	*DB
	table *store.Table
	also  func(line any) // if set, it is given each line too
}

// Read adds all the lines of a query's window to a table, or fails with ErrTooMany.
func (db *DB) Read(ctx context.Context, t *store.Table, q store.Query, mostLines int) error {
	return reading{DB: db, table: t}.whole(ctx, q, mostLines)
}

// ReadOrSum is Read, but gives the table the sums of a window that has too many lines, and the lines of its slowest stretches.
func (db *DB) ReadOrSum(ctx context.Context, t *store.Table, q store.Query, mostLines int) error {
	return reading{DB: db, table: t}.wholeOrSummed(ctx, q, mostLines)
}

func (r reading) wholeOrSummed(ctx context.Context, q store.Query, mostLines int) error {
	if err := r.whole(ctx, q, mostLines); !errors.Is(err, ErrTooMany) {
		return err
	}
	return r.summed(ctx, q, min(mostLines, stretchLines))
}

// whole filters by no label: other senders' requests explain the selected ones, and a label may be known only at the
// front. It filters by instance only if it must, since other replicas show where a prompt was cached.
func (r reading) whole(ctx context.Context, q store.Query, mostLines int) error {
	for _, instance := range slices.Compact([]string{"", ofInstance(q)}) {
		for _, margin := range margins {
			during := windowOf(q).widened(margin)
			lines, err := r.countUpTo(ctx, and(during.ofLines(), instance), mostLines+1)
			if err != nil {
				return err
			}
			if lines <= mostLines {
				return r.stretches(ctx, instance, during)
			}
		}
	}
	return fmt.Errorf("%s: %w (over %d)", r.DB, ErrTooMany, mostLines)
}

func (db *DB) countUpTo(ctx context.Context, condition string, most int) (int, error) {
	var lines uint64
	err := db.query(ctx, fmt.Sprintf("SELECT count() FROM (SELECT slot FROM %s WHERE %s LIMIT %d)", db.lines(), condition, most), nil, &lines)
	return int(lines), err
}

// stretches reads the lines of some spans: all, or those that meet a condition on their instance, with their other hops.
func (r reading) stretches(ctx context.Context, instance string, spans ...span) error {
	var conditions []string
	for _, during := range spans {
		conditions = append(conditions, and(during.ofLines(), instance))
		if instance == "" {
			continue
		}
		hops, err := r.hopsOf(ctx, instance, during)
		if err != nil {
			return err
		}
		conditions = append(conditions, hops)
	}
	if instance != "" {
		r.table.Warnings = append(r.table.Warnings, "the other replicas have too many lines to be read as well, so what their caches held is not known")
	}
	return r.fetch(ctx, or(conditions...))
}

// hopsOf returns the condition that a request shares an id with one of an instance's, or "" if no request of the time has hops.
func (db *DB) hopsOf(ctx context.Context, instance string, during span) (string, error) {
	days, err := db.days(ctx, and(during.ofSeries(), "hop != ''"))
	if len(days) == 0 {
		return "", err
	}
	ids := fmt.Sprintf("SELECT arrayJoin(ids) FROM %s WHERE %s", db.lines(), and(isRequest, during.ofLines(), instance))
	return and(isRequest, during.widened(leastMargin).ofLines(), fmt.Sprintf("arrayExists(x -> x IN (%s), ids)", ids)), nil
}

// fetch adds the lines that meet a condition.
func (r reading) fetch(ctx context.Context, condition string) error {
	err := r.eachLine(ctx, condition, func(line any) {
		if r.table.AddLine(line); r.also != nil {
			r.also(line)
		}
	})
	// Lines come in no order.
	slices.SortFunc(r.table.Servers, func(a, b *store.Server) int { return strings.Compare(a.Instance, b.Instance) })
	return err
}

// eachLine decodes the lines that meet a condition, as those of a file.
func (db *DB) eachLine(ctx context.Context, condition string, take func(line any)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	text, sink := io.Pipe()
	defer text.Close()
	failed := make(chan error, 1)
	go func() {
		var line string
		out := bufio.NewWriterSize(sink, 256<<10)
		err := db.query(ctx, fmt.Sprintf("SELECT line FROM %s PREWHERE %s", db.lines(), condition), func() error {
			_, _ = out.WriteString(line) // the next write returns its error
			return out.WriteByte('\n')
		}, &line)
		failed <- errors.Join(err, out.Flush(), sink.Close())
	}()
	_, err := store.ReadLines(db.name, text, func(line any, _ []byte) error {
		take(line)
		return nil
	})
	if err != nil {
		return err
	}
	return <-failed
}

// fitted shrinks a span towards one of its times, until few enough of its lines meet a condition or it is a second long.
func (db *DB) fitted(ctx context.Context, s span, towards int64, condition string, mostLines int) (span, error) {
	for s.length() > time.Second {
		var lines uint64
		err := db.query(ctx, fmt.Sprintf("SELECT count() FROM %s WHERE %s", db.lines(), and(s.ofLines(), condition)), nil, &lines)
		if err != nil || int(lines) <= mostLines {
			return s, err
		}
		share := 0.95 * float64(mostLines) / float64(lines)
		s = span{towards - int64(share*float64(towards-s.from)), towards + 1 + int64(share*float64(s.to-towards))}
	}
	return s, nil
}
