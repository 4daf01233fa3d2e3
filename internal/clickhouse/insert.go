package clickhouse

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"maps"
	"slices"

	driver "github.com/ClickHouse/clickhouse-go/v2"

	"ttftproxy/internal/budget"
)

// inserter inserts the rows that the store lacks, so a batch may be given to it any number of times.
// It is not safe for concurrent use.
type inserter struct {
	db *DB
	// unanswered is the id of an insert that may still be running. The next look for missing rows takes that id, so the
	// server refuses it until the insert has ended.
	unanswered string
	created    bool
	sorter     sorter
}

func newInserter(db *DB) *inserter {
	return &inserter{db: db, sorter: sorter{}}
}

// prepare creates the tables, at first and after each failure: the server may be a new one.
func (w *inserter) prepare(ctx context.Context) error {
	if w.created {
		return nil
	}
	err := w.db.create(ctx)
	w.created = err == nil
	return err
}

func (w *inserter) insert(ctx context.Context, rows []*row) (added int, err error) {
	if err := w.prepare(ctx); err != nil || len(rows) == 0 {
		return 0, err
	}
	defer func() { w.created = err == nil }()
	rows, err = w.missing(driver.Context(ctx, driver.WithQueryID(w.unanswered)), rows)
	if err != nil {
		return 0, err
	}
	if w.unanswered = ""; len(rows) == 0 {
		return 0, nil
	}
	if err := w.describe(ctx, rows); err != nil {
		return 0, err
	}
	w.unanswered = "ttftproxy-" + rand.Text()
	if err := w.db.server.insert(driver.Context(ctx, driver.WithQueryID(w.unanswered)), w.db.lines(), lineColumns, eachOf(rows, (*row).columns)); err != nil {
		return 0, w.db.explain(err)
	}
	w.unanswered = ""
	return len(rows), nil
}

// missing returns each row that is not stored, once.
func (w *inserter) missing(ctx context.Context, rows []*row) ([]*row, error) {
	lacking, slots, instances, during := map[uint64]bool{}, map[uint32]bool{}, map[string]bool{}, span{always.to, always.from}
	for _, r := range rows {
		lacking[r.key], slots[r.slot()], instances[r.instance] = true, true, true
		during = span{min(during.from, r.time), max(during.to, r.time+1)}
	}
	var key uint64
	sql := fmt.Sprintf("SELECT key FROM %s WHERE %s", w.db.lines(), and(during.ofLines(), in("slot", maps.Keys(slots)), in("instance", maps.Keys(instances))))
	err := w.db.query(ctx, sql, func() error {
		delete(lacking, key)
		return nil
	}, &key)
	return slices.DeleteFunc(slices.Clone(rows), func(r *row) bool {
		defer delete(lacking, r.key)
		return !lacking[r.key]
	}), err
}

// describe gives each row its series, and inserts those that the store lacks. They go first, so a reader knows every line's.
func (w *inserter) describe(ctx context.Context, rows []*row) error {
	type daily struct {
		day uint32
		id  uint64
	}
	lacking, days, instances := map[daily]*series{}, map[uint32]bool{}, map[string]bool{}
	for _, r := range budget.Paced(rows) {
		s := w.sorter.seriesOf(r)
		r.series, lacking[daily{s.day, s.id}], days[s.day], instances[s.instance] = s.id, s, true, true
	}
	var stored daily
	sql := fmt.Sprintf("SELECT day, series FROM %s WHERE %s", w.db.series(), and(in("day", maps.Keys(days)), in("instance", maps.Keys(instances))))
	err := w.db.query(ctx, sql, func() error {
		delete(lacking, stored)
		return nil
	}, &stored.day, &stored.id)
	if err != nil || len(lacking) == 0 {
		return err
	}
	return w.db.explain(w.db.server.insert(ctx, w.db.series(), seriesColumns, eachOf(slices.Collect(maps.Values(lacking)), (*series).columns)))
}

func eachOf[T any](items []T, columns func(T) []any) iter.Seq[[]any] {
	return func(yield func([]any) bool) {
		for _, item := range items {
			if budget.Pause(); !yield(columns(item)) {
				return
			}
		}
	}
}
