package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// longestFineChart is the longest window whose chart is added up from its lines. A longer one has the slots of the totals.
const longestFineChart = 3 * time.Hour

// summed gives the table the sums of a query, and about that many lines of its slowest stretches.
func (r reading) summed(ctx context.Context, q store.Query, lines int) error {
	c, err := r.takeCensus(ctx, q, "")
	if err != nil {
		return err
	}
	sums := &store.Sums{Query: q, SlotLength: store.SlotLength(c.filter.during.length())}
	if c.filter.during.length() > longestFineChart {
		sums.SlotLength = max(sums.SlotLength, slotLength)
	}
	sums.Blind = slices.DeleteFunc(slices.Clone(c.wide), func(name string) bool { _, filtered := q.Where[name]; return filtered })
	parts := c.parts(q)
	if c.requests > 0 {
		var spans []span
		tasks, ctx := errgroup.WithContext(ctx)
		tasks.Go(func() error { return r.addUp(ctx, c.filter, parts) })
		tasks.Go(func() (err error) {
			if sums.Slots, err = r.chart(ctx, c, sums.SlotLength); err != nil {
				return err
			}
			if spans, err = r.slowest(ctx, c.filter, sums, lines); err != nil {
				return err
			}
			return r.stretches(ctx, c.filter.instance, spans...)
		})
		if err := tasks.Wait(); err != nil {
			return err
		}
		r.table.Warnings = append(r.table.Warnings, c.notes(parts, spans)...)
	}
	for _, id := range slices.Sorted(maps.Keys(parts)) {
		sums.Parts = append(sums.Parts, parts[id])
	}
	r.table.SetSums(sums)
	return nil
}

// parts returns an empty one for each series that was counted. So that a page can offer their values, the series that the
// query's filters rule out have one too.
func (c *census) parts(q store.Query) map[uint64]*store.Part {
	parts := map[uint64]*store.Part{}
	for id, s := range c.series {
		p := &store.Part{Values: s.values(), Outcome: record.Outcome(s.outcome)}
		ruledOut := false
		for name, value := range q.Where {
			ruledOut = ruledOut || (p.Values[name] != value && p.Values[name] != "")
			if slices.Contains(c.wide, name) {
				p.Values[name] = value
			}
		}
		if n, counted := c.counted[id]; counted {
			p.From, p.To = float64(n.from)/1e3, n.to
			parts[id] = p
		} else if ruledOut && c.filter.ofLines == "" {
			parts[id] = p
		}
	}
	return parts
}

func (c *census) notes(parts map[uint64]*store.Part, spans []span) []string {
	var read []string
	for _, s := range spans {
		read = append(read, s.String())
	}
	summed := 0
	for _, p := range parts {
		summed += p.Ended
	}
	notes := []string{fmt.Sprintf("the figures are the store's totals of all %d requests, with percentiles within 2.2%% and maxima within 4.4%%. "+
		"Findings, incidents, costs and goodput are only of the slowest of that time: %s. Choose a shorter window to diagnose another", summed, strings.Join(read, ", and "))}
	if c.hopsLeft > 0 {
		notes = append(notes, fmt.Sprintf("the totals leave out %d records of fronts and prefill pods, so as to count each request once. "+
			"They lack the time in those hops, any label that only a front knew, and what another replica had cached", c.hopsLeft))
	}
	if lacking := c.requests - summed; 1000*lacking > c.requests {
		notes = append(notes, fmt.Sprintf("the totals lack %d requests whose lines are stored: the server failed between writing the two", lacking))
	}
	return notes
}

// addUp fills the parts' tallies.
func (db *DB) addUp(ctx context.Context, f filter, parts map[uint64]*store.Part) error {
	return db.sum(ctx, f, grouping{}, func(series uint64, a amount) {
		switch p := parts[series]; {
		case p == nil: // it came after the census
		case a.key == outcomeName(p.Outcome).key(0):
			addOutcome(&p.Tally, p.Outcome, a)
		default:
			addAmount(requestFigures, &p.Tally, a)
		}
	})
}

func addOutcome(t *store.Tally, outcome record.Outcome, a amount) {
	if t.Outcomes == nil {
		t.Outcomes = map[record.Outcome]int{}
	}
	t.Outcomes[outcome] += int(a.count)
	t.Ended += int(a.count)
}

// chart returns the slots that have any lines, in order.
func (db *DB) chart(ctx context.Context, c *census, length time.Duration) ([]*store.Slot, error) {
	slots := map[uint64]*store.Slot{}
	slot := func(number uint64) *store.Slot {
		if slots[number] == nil {
			slots[number] = &store.Slot{Start: time.UnixMicro(int64(number) * length.Microseconds()).UTC()}
		}
		return slots[number]
	}
	outcomes, names := map[uint32]record.Outcome{}, map[figureName]bool{}
	for id := range c.counted {
		outcome := record.Outcome(c.series[id].outcome)
		outcomes[outcomeName(outcome).key(0)], names[outcomeName(outcome)] = outcome, true
	}
	for _, f := range chartFigures {
		names[f.name] = true
	}
	err := db.sum(ctx, c.filter, grouping{length, slices.Sorted(maps.Keys(names)), 1 + len(chartFigures)}, func(number uint64, a amount) {
		if outcome, is := outcomes[a.key]; is {
			addOutcome(&slot(number).Tally, outcome, a)
		} else {
			addAmount(chartFigures, &slot(number).Tally, a)
		}
	})
	if err != nil {
		return nil, err
	}
	engines, byTime := filter{kind: isEngine, during: c.filter.during, instance: c.filter.instance, ofSeries: c.filter.instance}, grouping{length: length}
	for _, f := range engineFigures {
		byTime.names = append(byTime.names, f.name)
	}
	err = db.sum(ctx, engines, byTime, func(number uint64, a amount) { addAmount(engineFigures, &slot(number).Engine, a) })
	return slices.SortedFunc(maps.Values(slots), func(a, b *store.Slot) int { return a.Start.Compare(b.Start) }), err
}

// grouping says how to add figures up. Its zero value is all of them, for each series.
type grouping struct {
	length time.Duration // of the slots to group by instead
	names  []figureName  // the only ones that are wanted
	first  int           // if set, they are among this many of a line's first
}

// sum gives take the amounts of each group, in one or two portions. The slots that the filter has whole come from the
// totals, if those can tell, and the rest from the lines.
func (db *DB) sum(ctx context.Context, f filter, g grouping, take func(group uint64, a amount)) error {
	var group uint64
	var a amount
	run := func(sql string) error {
		return db.query(ctx, sql, func() error {
			if !math.IsNaN(a.sum) && !math.IsInf(a.sum, 0) {
				take(group, a)
			}
			return nil
		}, &group, &a.key, &a.count, &a.sum)
	}
	ofLine, ofTotal := "series", "series"
	if micros := g.length.Microseconds(); micros > 0 {
		ofLine, ofTotal = fmt.Sprintf("toUInt64(intDiv(time, %d))", micros), fmt.Sprintf("toUInt64(intDiv(slot, %d))", micros/slotMicros)
	}
	rest := []span{f.during}
	if first, end := (f.during.from+slotMicros-1)/slotMicros, f.during.to/slotMicros; first < end && f.ofLines == "" && g.length%slotLength == 0 {
		rest = []span{{f.during.from, first * slotMicros}, {end * slotMicros, f.during.to}}
		var wanted []string
		for _, name := range g.names {
			wanted = append(wanted, name.condition())
		}
		condition := and(fmt.Sprintf("slot >= %d AND slot < %d", first, end), or(wanted...), db.inSeries(f))
		if err := run(fmt.Sprintf("SELECT %s AS part, figure, sum(n), sum(total) FROM %s WHERE %s GROUP BY part, figure", ofTotal, db.totals(), condition)); err != nil {
			return err
		}
	}
	figures, amounts := "figures", "amounts"
	if g.first > 0 {
		figures, amounts = fmt.Sprintf("arraySlice(figures, 1, %d)", g.first), fmt.Sprintf("arraySlice(amounts, 1, %d)", g.first)
	}
	return run(fmt.Sprintf("SELECT part, figure, count(), sum(amount) FROM (SELECT %s AS part, %s AS some_figures, %s AS some_amounts FROM %s PREWHERE %s) "+
		"ARRAY JOIN some_figures AS figure, some_amounts AS amount GROUP BY part, figure", ofLine, figures, amounts, db.lines(), db.taking(f, rest...)))
}
