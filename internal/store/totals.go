package store

import (
	"maps"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const (
	// cellsPerSlot bounds the kinds of request that a slot tells apart.
	cellsPerSlot = 512
	emptySlot    = 700 // bytes
)

// totals are the tallies of the lines that a Memory has let go, on slots of several lengths. Each length has the same
// room, so the longer ones reach further back.
//
// A name with many values would fill that room, and so cost the others their history. The totals are therefore blind
// to a name once it has had too many, or has the most when a slot is full or history would have to go.
type totals struct {
	tiers  []*tier
	values map[string]map[string]bool // of each name that they are not blind to
	blind  []string
	lost   float64 // the latest start of a request in them
}

// tier is the slots of one length, numbered from the Unix epoch.
type tier struct {
	length time.Duration
	slots  map[int64]*slot
	floor  int64 // the slots before this one have been dropped
	bytes  int
}

type slot struct {
	cells  map[string]*cell
	engine EngineTally
	bytes  int
}

// cell is the requests of one slot that have the same values and outcome.
type cell struct {
	middle  float64 // of the slot
	values  map[string]string
	outcome record.Outcome
	Tally
}

func newTotals() *totals {
	all := &totals{values: map[string]map[string]bool{}}
	for _, length := range []time.Duration{time.Second, 5 * time.Second, 30 * time.Second, 10 * time.Minute} {
		all.tiers = append(all.tiers, &tier{length: length, slots: map[int64]*slot{}, floor: math.MinInt64})
	}
	return all
}

func (all *totals) addRequest(b *brief) {
	kind, values := b.Kind.Value(), map[string]string{}
	for _, l := range append([]label{{ByModel, kind.Model}, {ByEndpoint, kind.Endpoint}, {ByInstance, kind.Instance}}, b.labels...) {
		if all.admit(l) {
			values[l.name] = l.value
		}
	}
	one := &cell{values: values, outcome: kind.Outcome}
	one.add(&b.Row, kind.Outcome, b.packed, b.reuse.fates(&b.Row))
	one.TTFT.Roughen()
	one.TPOT.Roughen()
	one.E2E.Roughen()
	full := false
	all.lost = max(all.lost, b.Start)
	all.change(b.Start, func(s *slot, middle float64) {
		one.middle = middle
		s.add(one)
		full = full || len(s.cells) >= cellsPerSlot
	})
	if name, count := all.widest(); full && count > 0 {
		all.forget(name)
	}
}

// widest returns the name with the most values, and how many it has.
func (all *totals) widest() (widest string, most int) {
	for name, values := range all.values {
		if len(values) > most || (len(values) == most && name < widest) {
			widest, most = name, len(values)
		}
	}
	return widest, most
}

// add adds a cell to its like, or else as a new one.
func (s *slot) add(more *cell) {
	const emptyCell = 1250
	key := LabelText(more.values) + string(more.outcome)
	c := s.cells[key]
	if c == nil {
		c = &cell{middle: more.middle, values: more.values, outcome: more.outcome}
		s.cells[key], s.bytes = c, s.bytes+emptyCell+2*len(key)
	}
	s.bytes -= c.bytes()
	c.merge(&more.Tally)
	s.bytes += c.bytes()
}

func (c *cell) bytes() int {
	return c.TTFT.Rough.Bytes() + c.TPOT.Rough.Bytes() + c.E2E.Rough.Bytes() + c.ITL.Bytes()
}

// admit reports whether the totals tell a name's values apart, with one more.
func (all *totals) admit(l label) bool {
	if slices.Contains(all.blind, l.name) {
		return false
	}
	if all.values[l.name] == nil {
		all.values[l.name] = map[string]bool{}
	}
	if all.values[l.name][l.value] = true; len(all.values[l.name]) > manyValues {
		all.forget(l.name)
	}
	return all.values[l.name] != nil
}

// forget merges the cells that differ only in a name's values.
func (all *totals) forget(name string) {
	delete(all.values, name)
	all.blind = append(all.blind, name)
	for _, t := range all.tiers {
		for _, s := range t.slots {
			cells := s.cells
			t.bytes -= s.bytes
			s.cells, s.bytes = map[string]*cell{}, emptySlot+s.engine.EdgeITL.Bytes()
			for _, c := range cells {
				c.values = maps.Clone(c.values) // readers share it
				delete(c.values, name)
				s.add(c)
			}
			t.bytes += s.bytes
		}
	}
}

func (all *totals) addEngine(r *record.Engine) {
	in := newInterval(r)
	all.change(in.middle(), func(s *slot, _ float64) {
		s.bytes -= s.engine.EdgeITL.Bytes()
		s.engine.add(in, packGaps(r.EdgeITL))
		s.bytes += s.engine.EdgeITL.Bytes()
	})
}

// change changes the slot of a time in each tier that still has it.
func (all *totals) change(at float64, change func(s *slot, middle float64)) {
	for _, t := range all.tiers {
		number := slotOf(at, t.length)
		if number < t.floor {
			continue
		}
		s := t.slots[number]
		if s == nil {
			s = &slot{cells: map[string]*cell{}, bytes: emptySlot}
			t.slots[number], t.bytes = s, t.bytes+emptySlot
		}
		t.bytes -= s.bytes
		change(s, t.middle(number))
		t.bytes += s.bytes
	}
}

func (t *tier) middle(number int64) float64 {
	return (float64(number) + 0.5) * float64(t.length.Milliseconds())
}

// trim drops each tier's oldest slots. The last tier has no other behind it, so a wide name goes before its slots do.
func (all *totals) trim(bytes int) {
	for i, t := range slices.Backward(all.tiers) {
		for t.bytes > bytes/len(all.tiers) {
			name, count := all.widest()
			if i == len(all.tiers)-1 && (count > fewSenders || (count > 1 && len(t.slots) <= 2)) {
				all.forget(name)
			} else {
				t.dropOldest()
			}
		}
	}
}

func (t *tier) dropOldest() {
	if t.slots[t.floor] == nil {
		t.floor = slices.Min(slices.Collect(maps.Keys(t.slots)))
	}
	t.bytes -= t.slots[t.floor].bytes
	delete(t.slots, t.floor)
	t.floor++
}

// olderTotals is a table's copy of one tier.
type olderTotals struct {
	length  time.Duration // 0 if it has no slot
	cells   []*cell
	engines []engineSlot
	blind   []string
	lost    float64
	begins  time.Time // before which even the totals are gone, or zero
	sums    *Sums     // if a database made the cells, which then include the requests that have rows
}

type engineSlot struct {
	middle float64
	EngineTally
}

// since copies the slots from a time on, of the finest tier that reaches back to it.
func (all *totals) since(from time.Time) olderTotals {
	i := 0
	for i < len(all.tiers)-1 && slotOf(Millis(from), all.tiers[i].length) < all.tiers[i].floor {
		i++
	}
	t, older := all.tiers[i], olderTotals{blind: slices.Clone(all.blind), lost: all.lost}
	if t.floor > math.MinInt64 {
		older.begins = time.UnixMilli(t.floor * t.length.Milliseconds()).UTC()
	}
	for number, s := range t.slots {
		if number < slotOf(Millis(from), t.length) {
			continue
		}
		budget.Pause()
		older.length, older.engines = t.length, append(older.engines, engineSlot{middle: t.middle(number)})
		older.engines[len(older.engines)-1].merge(&s.engine)
		for _, c := range s.cells {
			own := &cell{middle: c.middle, values: c.values, outcome: c.outcome}
			own.merge(&c.Tally)
			older.cells = append(older.cells, own)
		}
	}
	return older
}

func (o *olderTotals) value(c *cell, name string) string {
	if slices.Contains(o.blind, name) {
		return Other
	}
	return c.values[name]
}
