package store

import (
	"maps"
	"slices"
	"time"

	"ttftproxy/internal/record"
)

// Sums are what a database added up of a query's requests, when they are too many to have rows.
type Sums struct {
	Query Query
	Parts []*Part
	// Blind are the names that the parts do not tell apart.
	Blind []string
	// Slots have only the outcomes, TTFT and TPOT of their requests.
	Slots      []*Slot
	SlotLength time.Duration
}

// Part is the requests that have the same values and outcome.
type Part struct {
	Values  map[string]string
	Outcome record.Outcome
	Tally
}

// TallyOf returns that of one request.
func TallyOf(r *record.Request) *Tally {
	b, one := newBrief(r), new(Tally)
	one.add(&b.Row, r.Outcome, b.packed, b.reuse.fates(&b.Row))
	return one
}

// EngineTallyOf returns that of one engine line.
func EngineTallyOf(r *record.Engine) *EngineTally {
	one := new(EngineTally)
	if r.Up {
		one.add(newInterval(r), packGaps(r.EdgeITL))
	}
	return one
}

// SetSums makes them the figures of every selection from the table that has their window, or a wider one.
func (t *Table) SetSums(sums *Sums) {
	t.older = olderTotals{sums: sums, blind: sums.Blind, length: sums.SlotLength}
	names := slices.Clone(sums.Blind)
	for _, p := range sums.Parts {
		t.older.cells = append(t.older.cells, &cell{values: p.Values, outcome: p.Outcome, Tally: p.Tally})
		names = slices.AppendSeq(names, maps.Keys(p.Values))
		if instance := p.Values[ByInstance]; p.Ended > 0 && t.serverAt[instance] == nil { // it has no line in the stretches
			t.server(instance)
		}
	}
	for _, name := range names {
		if _, builtIn := new(Kind).value(name); !builtIn && t.labels[name] == nil && len(t.labels) < mostLabels {
			t.labels[name] = &column{values: []string{""}, ids: map[string]uint32{"": 0}}
		}
	}
}

func (sums *Sums) within(q Query) bool {
	return !q.Since.After(sums.Query.Since) && (q.Until.IsZero() || (!sums.Query.Until.IsZero() && !q.Until.Before(sums.Query.Until)))
}

func (sums *Sums) slotsAreOf(q Query) bool {
	return q.Outcome == sums.Query.Outcome && maps.Equal(q.Where, sums.Query.Where)
}

func (s *Selection) chooseSums() {
	if s.Summed = s.older.sums.within(s.Query) && s.blindTo() == ""; !s.Summed {
		return
	}
	withoutRows := map[record.Outcome]int{}
	for _, c := range s.older.cells {
		if s.Query.matches(c.outcome, func(name string) string { return c.values[name] }) {
			s.cells = append(s.cells, c)
			withoutRows[c.outcome] += c.Ended
			s.Older.TTFT.Rough.Max = max(s.Older.TTFT.Rough.Max, c.TTFT.Rough.Max)
		}
	}
	for _, r := range s.Rows {
		withoutRows[s.Kind(r).Outcome]--
	}
	for outcome, n := range withoutRows {
		if n > 0 {
			s.Older.addOutcome(outcome, n)
		}
	}
}

func (s *Selection) sumOfCells() *Tally {
	total := new(Tally)
	for _, c := range s.cells {
		total.merge(&c.Tally)
	}
	return total
}

func (s *Selection) countCells(by func(*Kind) string) map[string]int {
	counts := map[string]int{}
	for _, c := range s.cells {
		if c.Ended > 0 {
			counts[by(&Kind{Model: c.values[ByModel], Endpoint: c.values[ByEndpoint], Instance: c.values[ByInstance], Outcome: c.outcome})] += c.Ended
		}
	}
	return counts
}
