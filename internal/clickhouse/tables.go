package clickhouse

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// Times are Unix microseconds. They are cut into slots, which the totals are of, and days, which are dropped whole.
const (
	slotLength  = 10 * time.Minute
	slotMicros  = int64(slotLength / time.Microsecond)
	slotsPerDay = int64(24 * time.Hour / slotLength)
	dayMicros   = slotsPerDay * slotMicros
)

// A table never changes its columns or their meaning: one that must is a new table, with the next version in its name.
func (db *DB) table(name string) string { return fmt.Sprintf("`%s`.%s_v1", db.database, name) }

func (db *DB) lines() string  { return db.table("lines") }
func (db *DB) series() string { return db.table("series") }
func (db *DB) totals() string { return db.table("totals") }

// columns are each a name and a type.
type columns []string

func (c columns) String() string { return strings.Join(c, ", ") }

func (c columns) names() string {
	names := make([]string, len(c))
	for i, column := range c {
		names[i], _, _ = strings.Cut(column, " ")
	}
	return strings.Join(names, ", ")
}

var (
	// Both tables have these, so one condition filters either.
	traitColumns = columns{
		"kind String", "hop String", "instance String", "model String", "endpoint String", "outcome String",
		"label_names Array(String)", "label_values Array(String)",
	}
	seriesColumns = append(columns{"day UInt32", "series UInt64", "wide Array(String)"}, traitColumns...)
	lineColumns   = append(columns{
		"slot UInt32", "time Int64", "key UInt64", "series UInt64", "id String", "ids Array(UInt64)",
		"waited_ms Float32", "ttft_ms Float32", "tpot_ms Float32", "duration_ms Float32", "delayed_others_ms Float32", "prompt_tokens Float32",
		"figures Array(UInt32)", "amounts Array(Float32)", "line String",
	}, traitColumns...)
)

// eachTotal makes a row for each figure of a group of lines. ARRAY JOIN would be plainer, but in a view ClickHouse 18 then
// copies the whole line for each of its figures.
const eachTotal = "(arrayJoin(arrayMap((f, c, s) -> (f, c, s), " +
	"(sumMap(figures, arrayMap(a -> toUInt64(1), amounts), arrayMap(a -> toFloat64(a), amounts)) AS sums).1, sums.2, sums.3)) AS one).1 AS figure, " +
	"one.2 AS n, one.3 AS total"

// create makes the tables, unless the last of them is there. So a user who may only read and insert can write to them.
func (db *DB) create(ctx context.Context) error {
	var there uint64
	err := db.query(ctx, "SELECT count() FROM system.tables WHERE name = 'add_to_totals_v1' AND database = "+literal(db.database), nil, &there)
	if err != nil || there > 0 {
		return err
	}
	byDay := fmt.Sprintf("PARTITION BY intDiv(slot, %d)", slotsPerDay)
	for _, sql := range []string{
		fmt.Sprintf("CREATE DATABASE IF NOT EXISTS `%s`", db.database),
		fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = ReplacingMergeTree() PARTITION BY day ORDER BY (instance, series) SETTINGS index_granularity = 256", db.series(), seriesColumns),
		fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = MergeTree() %s ORDER BY (kind, slot, instance, time) SETTINGS index_granularity = 1024",
			db.lines(), lineColumns, byDay),
		fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (slot UInt32, figure UInt32, series UInt64, n UInt64, total Float64) "+
			"ENGINE = SummingMergeTree() %s ORDER BY (slot, figure, series) SETTINGS index_granularity = 2048", db.totals(), byDay),
		fmt.Sprintf("CREATE MATERIALIZED VIEW IF NOT EXISTS %s TO %s AS SELECT slot, series, %s FROM %s GROUP BY slot, series",
			db.table("add_to_totals"), db.totals(), eachTotal, db.lines()),
	} {
		if err := db.exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// days returns those that have lines, the latest first.
func (db *DB) days(ctx context.Context, condition string) (days []int64, _ error) {
	var day uint32
	err := db.query(ctx, fmt.Sprintf("SELECT DISTINCT day FROM %s WHERE %s ORDER BY day DESC", db.series(), condition), func() error {
		days = append(days, int64(day))
		return nil
	}, &day)
	return days, err
}

// dropOlder drops the days that ended longer ago than keep. It goes by the server's clock, so that one proxy whose own
// is wrong cannot drop them all.
func (db *DB) dropOlder(ctx context.Context, keep time.Duration) error {
	days, err := db.days(ctx, fmt.Sprintf("(day + 1) * 86400 + %d <= toUInt32(now())", int64(keep.Seconds())))
	for _, day := range days {
		for _, table := range []string{db.totals(), db.lines(), db.series()} { // the last lists the day until the others are gone
			if err := db.exec(ctx, fmt.Sprintf("ALTER TABLE %s DROP PARTITION %d", table, day)); err != nil {
				return err
			}
		}
	}
	return err
}
