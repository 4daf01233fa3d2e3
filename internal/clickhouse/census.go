package clickhouse

import (
	"context"
	"fmt"
	"slices"

	"ttftproxy/internal/store"
)

// filter chooses lines of one kind. What series tell apart is asked of them, which serves for the totals too.
type filter struct {
	kind     string
	during   span
	instance string // this and the rest are conditions, or empty
	ofSeries string
	ofLines  string // what only lines can tell
}

func (db *DB) inSeries(f filter) string {
	if f.ofSeries == "" {
		return ""
	}
	return fmt.Sprintf("series IN (SELECT series FROM %s WHERE %s)", db.series(), and(f.during.ofSeries(), f.ofSeries))
}

// taking is the condition that the filter takes a line, in some spans of its own.
func (db *DB) taking(f filter, spans ...span) string {
	var during []string
	for _, s := range spans {
		during = append(during, s.within(f.during).ofLines())
	}
	return and(f.kind, or(during...), f.instance, db.inSeries(f), f.ofLines)
}

// census counts the requests that a query takes, each once.
type census struct {
	filter   filter // narrowed to the time that has any
	requests int
	wide     []string           // the names that some series leave out
	series   map[uint64]*series // of requests, on the window's days
	counted  map[uint64]count
	hopsLeft int // records that are not counted
}

type count struct {
	requests uint64
	from     int64 // the first start
	last     int64 // the last
	to       float64
}

// takeCensus counts those that also meet a condition, which may be empty.
func (db *DB) takeCensus(ctx context.Context, q store.Query, condition string) (*census, error) {
	c := &census{series: map[uint64]*series{}, counted: map[uint64]count{}}
	f := filter{kind: isRequest, during: windowOf(q), instance: ofInstance(q), ofSeries: hasOutcome(q.Outcome), ofLines: condition}
	var name string
	err := db.query(ctx, fmt.Sprintf("SELECT DISTINCT arrayJoin(wide) AS name FROM %s WHERE %s ORDER BY name", db.series(), and(f.during.ofSeries(), f.instance)), func() error {
		c.wide = append(c.wide, name)
		return nil
	}, &name)
	if err != nil {
		return nil, err
	}
	for _, name := range sortedKeys(q.Where) {
		if has := hasValue(name, q.Where[name]); slices.Contains(c.wide, name) {
			f.ofLines = and(f.ofLines, has)
		} else {
			f.ofSeries = and(f.ofSeries, has)
		}
	}
	c.filter = f
	var id uint64
	var n count
	sql := fmt.Sprintf("SELECT series, count(), min(time), max(time), max(time / 1000 + if(duration_ms > 0, duration_ms, 0)) FROM %s WHERE %s GROUP BY series", db.lines(), db.taking(f, always))
	err = db.query(ctx, sql, func() error {
		c.counted[id] = n
		return nil
	}, &id, &n.requests, &n.from, &n.last, &n.to)
	if err == nil {
		err = db.readSeries(ctx, c) // after the lines, so that it has the series of each
	}
	c.chooseHop()
	return c, err
}

func (db *DB) readSeries(ctx context.Context, c *census) error {
	var s series
	sql := fmt.Sprintf("SELECT DISTINCT series, %s FROM %s WHERE %s", traitColumns.names(), db.series(), and(isRequest, c.filter.during.ofSeries()))
	return db.query(ctx, sql, func() error {
		c.series[s.id], s = new(s), series{}
		return nil
	}, &s.id, &s.kind, &s.hop, &s.instance, &s.model, &s.endpoint, &s.outcome, &s.labelNames, &s.labelValues)
}

// chooseHop keeps the records of one hop: the inner one, or if the query takes none of those, the front or else the prefill.
func (c *census) chooseHop() {
	present := map[string]bool{}
	for id := range c.counted {
		if s := c.series[id]; s != nil {
			present[s.hop] = true
		}
	}
	hops := []string{innerHop, frontHop, prefillHop}
	kept := []string{hops[max(0, slices.IndexFunc(hops, func(hop string) bool { return present[hop] }))], unservedHop}
	during := span{c.filter.during.to, c.filter.during.from}
	for id, n := range c.counted {
		if s := c.series[id]; s == nil || !slices.Contains(kept, s.hop) {
			c.hopsLeft += int(n.requests)
			delete(c.counted, id)
			delete(c.series, id)
			continue
		}
		c.requests += int(n.requests)
		during = span{min(during.from, n.from), max(during.to, n.last+1)}
	}
	if c.requests > 0 {
		c.filter.during = during
	}
	if c.hopsLeft > 0 {
		c.filter.ofSeries = and(c.filter.ofSeries, in("hop", slices.Values(kept)))
	}
}

// Labels implements store.Source.
func (db *DB) Labels(ctx context.Context) (names []string, _ error) {
	var name string
	err := db.query(ctx, fmt.Sprintf("SELECT DISTINCT arrayJoin(arrayConcat(label_names, wide)) FROM %s", db.series()), func() error {
		if !slices.Contains(store.BuiltInNames(), name) {
			names = append(names, name)
		}
		return nil
	}, &name)
	slices.Sort(names)
	return names, err
}
