package store

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/stats"
)

// Selection is the answer to a query. It still has the whole table, since the request that caused a wait is often not
// among those asked for.
type Selection struct {
	*Table
	Query   Query
	Rows    Rows // that have ended
	Running Rows
	// Older adds up the selected requests that have no rows any more. It is empty unless a proxy has run out of room for them.
	// If the selection is Summed it has only their outcomes and longest TTFT, so that a finding's share is one of the rows.
	Older Tally
	// Summed says that Total, By, Heaviest and Slots are a database's, and that the rows are of a few stretches of the window.
	Summed bool
	cells  []*cell
}

// Select answers a query on a finished table.
func (t *Table) Select(q Query) *Selection {
	s := &Selection{Table: t, Query: q}
	s.Rows, s.Running = s.choose(t.All), s.choose(t.Open)
	if t.older.sums != nil {
		s.chooseSums()
		return s
	}
	for _, c := range budget.Paced(t.older.cells) {
		if q.Overlaps(c.middle, c.middle) && s.blindTo() == "" && q.matches(c.outcome, func(name string) string { return c.values[name] }) {
			s.cells = append(s.cells, c)
			s.Older.merge(&c.Tally)
		}
	}
	return s
}

func (s *Selection) choose(all Rows) (chosen Rows) {
	if !s.Scope.Narrows() && !s.Query.Narrows() {
		return slices.Clip(all)
	}
	for _, r := range all.Each() {
		outcome := s.Kind(r).Outcome
		switch {
		case r.hidden || !s.Query.inWindow(r.Start, r.End(), outcome) || !s.Query.matches(outcome, func(name string) string { return s.Value(r, name) }):
		case s.Query.WhileOpen && r.Start+float64(r.TTFT) < Millis(s.Query.Since):
			chosen = append(chosen, new(*r))
			chosen[len(chosen)-1].TTFT = stats.Unknown
		default:
			chosen = append(chosen, r)
		}
	}
	return chosen
}

// blindTo returns a name that the query filters by and the totals do not tell apart, or "".
func (s *Selection) blindTo() string {
	for _, name := range s.older.blind {
		if _, filtered := s.Query.Where[name]; filtered {
			return name
		}
	}
	return ""
}

// WithRunning returns the requests that have ended, and after them those that have not.
func (s *Selection) WithRunning() Rows { return append(slices.Clip(s.Rows), s.Running...) }

// Total adds up all the selected requests.
func (s *Selection) Total() *Tally {
	if s.Summed {
		return s.sumOfCells()
	}
	total := new(Tally)
	for _, times := range []*stats.Times{&total.TTFT, &total.TPOT, &total.E2E} {
		times.Grow(len(s.Rows))
	}
	s.addRows(total, func(*Row) bool { return true })
	total.merge(&s.Older)
	return total
}

// TotalOf adds up some of the selected rows.
func (s *Selection) TotalOf(takes func(*Row) bool) *Tally {
	total := new(Tally)
	s.addRows(total, takes)
	return total
}

func (s *Selection) addRows(total *Tally, takes func(*Row) bool) {
	for _, r := range s.WithRunning().Each() {
		if takes(r) {
			s.addRow(total, r)
		}
	}
}

// addTo is for a tally that also gets the cells, which may include the row.
func (s *Selection) addTo(t *Tally, r *Row) {
	if !s.Summed {
		s.addRow(t, r)
	}
}

func (s *Selection) addRow(t *Tally, r *Row) {
	t.add(r, s.Kind(r).Outcome, s.gaps.from(r.gaps), s.Fates(r))
}

// Count counts the selected rows by something of their kind, where they have it.
func (s *Selection) Count(by func(*Kind) string) map[string]int {
	counts := map[string]int{}
	for _, r := range s.WithRunning().Each() {
		counts[by(s.Kind(r))]++
	}
	if s.Summed {
		maps.Copy(counts, s.countCells(by))
	}
	delete(counts, "")
	return counts
}

// GroupNames returns the names that the selection is to be grouped by.
func (s *Selection) GroupNames() []string {
	if len(s.Query.By) > 0 {
		return s.Query.By
	}
	return s.LabelNames()
}

// Heaviest returns at most that many values of a name: those with the largest shares of the requests and of the
// delay that they caused. The one with most requests is first.
func (s *Selection) Heaviest(name string, most int) []string {
	type weight struct{ requests, caused float64 }
	weights, all := map[string]weight{}, weight{1, 1}
	add := func(value string, requests, caused float64) {
		weights[value] = weight{weights[value].requests + requests, weights[value].caused + caused}
		all = weight{all.requests + requests, all.caused + caused}
	}
	for _, r := range s.WithRunning().Each() {
		if !s.Summed {
			add(s.Value(r, name), 1, r.DelayedOthers.Or(0))
		}
	}
	for _, c := range s.cells {
		add(s.older.value(c, name), float64(c.Ended), c.Caused.Sum)
	}
	values := slices.Collect(maps.Keys(weights))
	share := func(value string) float64 {
		return weights[value].requests/all.requests + weights[value].caused/all.caused
	}
	budget.SortFunc(values, func(a, b string) int { return cmp.Or(cmp.Compare(share(b), share(a)), strings.Compare(a, b)) })
	values = values[:min(len(values), most)]
	slices.SortFunc(values, func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b].requests, weights[a].requests), strings.Compare(a, b))
	})
	return values
}

// Groups are the selected requests by their value under one name. Those that have none are under "", and those of all
// but the heaviest values under Other.
type Groups struct {
	Values  []string
	Tallies map[string]*Tally
}

// Of returns the value of the group that a value is in.
func (g Groups) Of(value string) string {
	if g.Tallies[value] == nil {
		return Other
	}
	return value
}

// By groups the selection.
func (s *Selection) By(name string) Groups {
	g := Groups{s.Heaviest(name, manyValues), map[string]*Tally{Other: {}}}
	for _, value := range g.Values {
		g.Tallies[value] = new(Tally)
	}
	for _, r := range s.WithRunning().Each() {
		s.addTo(g.Tallies[g.Of(s.Value(r, name))], r)
	}
	for _, c := range budget.Paced(s.cells) {
		g.Tallies[g.Of(s.older.value(c, name))].merge(&c.Tally)
	}
	if rest := g.Tallies[Other]; rest.Ended+rest.Running > 0 && !slices.Contains(g.Values, Other) {
		g.Values = append(g.Values, Other)
	}
	return g
}

// Slot is the requests that started in one stretch of time, and the engine's lines of it.
type Slot struct {
	Start time.Time
	Tally
	Engine EngineTally
}

// Slots cuts a stretch of the window into at most about 180. They are fixed to the clock.
func (s *Selection) Slots(from, to time.Time) (slots []Slot, length time.Duration) {
	unit := max(time.Second, s.older.length)
	length = (SlotLength(to.Sub(from)) + unit - 1) / unit * unit
	first := slotOf(Millis(from), length)
	slots = make([]Slot, max(1, slotOf(Millis(to.Add(-time.Microsecond)), length)-first+1))
	for i := range slots {
		slots[i].Start = time.UnixMilli((first + int64(i)) * length.Milliseconds()).UTC()
	}
	at := func(ms float64) *Slot {
		if i := slotOf(ms, length) - first; i >= 0 && i < int64(len(slots)) {
			return &slots[i]
		}
		return new(Slot)
	}
	if s.Summed && s.older.sums.slotsAreOf(s.Query) {
		for _, summed := range s.older.sums.Slots {
			slot := at(Millis(summed.Start))
			slot.merge(&summed.Tally)
			slot.Engine.merge(&summed.Engine)
		}
		return slots, length
	}
	for _, r := range s.WithRunning().Each() {
		s.addRow(&at(r.Start).Tally, r)
	}
	for _, c := range budget.Paced(s.cells) {
		at(c.middle).merge(&c.Tally)
	}
	for _, server := range s.SelectedServers() {
		for _, in := range budget.Paced(server.Between(Millis(slots[0].Start), Millis(to))) {
			at(in.middle()).Engine.add(in, s.gaps.from(in.edgeGaps))
		}
	}
	for _, e := range s.older.engines {
		at(e.middle).Engine.merge(&e.EngineTally)
	}
	return slots, length
}

// SlotLength returns the shortest round length that cuts a span into few enough slots.
func SlotLength(span time.Duration) time.Duration {
	const mostSlots, day = 180, 24 * time.Hour
	for _, seconds := range []time.Duration{1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 12 * 3600} {
		if span <= mostSlots*seconds*time.Second {
			return seconds * time.Second
		}
	}
	return (span/mostSlots/day + 1) * day
}

func slotOf(ms float64, length time.Duration) int64 {
	return int64(math.Floor(ms / float64(length.Milliseconds())))
}

// OlderStreams estimates how many of the streams that are only in totals started between two times.
func (s *Selection) OlderStreams(from, to float64) (streams float64) {
	if s.Summed { // a stretch that has rows has all of them
		return 0
	}
	length := float64(s.older.length.Milliseconds())
	for _, c := range s.cells {
		streams += float64(c.TTFT.Rough.Count) * max(0, min(to, c.middle+length/2)-max(from, c.middle-length/2)) / length
	}
	return streams
}

// SelectedServers returns those that the query is about.
func (s *Selection) SelectedServers() []*Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server *Server) bool { return !s.Query.TakesInstance(server.Instance) })
}

// Intervals returns the engine lines that overlap the selected requests, each on its own server.
func (s *Selection) Intervals() (all Intervals) {
	spans := map[*Server][2]float64{}
	for _, r := range s.Rows.Each() {
		span, ok := spans[s.Server(r)]
		if !ok {
			span[0] = r.Start
		}
		spans[s.Server(r)] = [2]float64{span[0], max(span[1], r.End())}
	}
	for _, server := range s.Servers {
		if span, ok := spans[server]; ok {
			all = append(all, server.Between(span[0], span[1])...)
		}
	}
	return all
}
