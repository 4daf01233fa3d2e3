package store

import (
	"slices"
	"time"

	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/timing"
)

// mostSlots bounds a trend's slots, and so decides their length.
const mostSlots = 180

// Trend is the answer to a query in totals. Unlike a Table it covers the requests that are no longer held.
type Trend struct {
	// The slots are fixed to the clock: each starts at a multiple of Length.
	From   time.Time
	Length time.Duration
	Slots  []Slot

	// These are of all the slots.
	Total    Tally
	Outcomes map[timing.Outcome]int
	Groups   map[string]map[string]*Tally // by each name of the query's, and value
	// Partial says that some of the requests have left the latest ones, and Dropped how many of those ended in the slots.
	Partial bool
	Dropped int
	// Begins is the time before which even the totals are gone, or zero if that is before From.
	Begins time.Time

	query Query
}

// Slot is one stretch of a Trend.
type Slot struct {
	Tally
	Engine EngineTally
}

// slotLength returns the shortest round length that cuts a span into few enough slots.
func slotLength(span time.Duration) time.Duration {
	for _, seconds := range []time.Duration{1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 12 * 3600} {
		if span <= mostSlots*seconds*time.Second {
			return seconds * time.Second
		}
	}
	const day = 24 * time.Hour
	return (span/mostSlots/day + 1) * day
}

// Trend answers a query whose window has both ends, and returns the snapshot that the answer is of.
func (m *Memory) Trend(q Query, running []*timing.Record) (*Trend, Snapshot) {
	m.reading.RLock()
	defer m.reading.RUnlock()
	held := m.All(running)
	t := &Trend{Length: slotLength(q.Until.Sub(q.Since)), Outcomes: map[timing.Outcome]int{}, Groups: map[string]map[string]*Tally{}, query: q}
	source := m.totals.reaching(q.Since, t.Length)
	t.Length = (t.Length + source.length - 1) / source.length * source.length
	first := slotOf(q.Since, t.Length)
	t.From = time.UnixMilli(first * t.Length.Milliseconds()).UTC()
	t.Slots = make([]Slot, max(1, slotOf(q.Until.Add(-time.Nanosecond), t.Length)-first+1))
	for _, name := range q.By {
		t.Groups[name] = map[string]*Tally{}
	}

	t.addTier(source)
	for _, line := range held.leaving {
		if r, ok := line.(*timing.Record); ok {
			t.Dropped += t.addRequest(r)
		} else {
			t.addEngine(line.(*timing.EngineRecord))
		}
	}
	for i, r := range slices.Concat(held.Requests, held.Running) {
		polite.Each(i)
		t.addRequest(r)
	}
	for i, r := range held.Intervals {
		polite.Each(i)
		t.addEngine(r)
	}
	t.Partial = t.Partial || t.Dropped > 0
	for i := range t.Slots {
		polite.Pause()
		t.Total.merge(&t.Slots[i].Tally)
	}
	return t, held
}

// reaching returns the tier to make slots of a length from: the coarsest that fits into them, or the
// next that still reaches back to a time.
func (all totals) reaching(since time.Time, length time.Duration) *tier {
	i := 0
	for i < len(all)-1 && (length%all[i+1].length == 0 || slotOf(since, all[i].length) < all[i].floor) {
		i++
	}
	return all[i]
}

// slotAt returns nil for a time outside the trend.
func (t *Trend) slotAt(at time.Time) *Slot {
	if i := at.Sub(t.From) / t.Length; !at.Before(t.From) && int(i) < len(t.Slots) {
		return &t.Slots[i]
	}
	return nil
}

func (t *Trend) addTier(source *tier) {
	start := func(number int64) time.Time { return time.UnixMilli(number * source.length.Milliseconds()).UTC() }
	if source.floor > slotOf(t.From, source.length) {
		t.Partial, t.Begins = true, start(source.floor)
	}
	for number, s := range source.slots {
		polite.Pause()
		into := t.slotAt(start(number))
		if into == nil {
			continue
		}
		for key, c := range s.cells {
			if t.query.matches(c.Source, key.outcome) {
				t.count(into, c.Source, func(sum *Tally) { sum.merge(&c.Tally) })
				t.Outcomes[key.outcome] += c.Ended
				t.Partial, t.Dropped = true, t.Dropped+c.Ended
			}
		}
		for instance, tally := range s.engines {
			if t.query.TakesInstance(instance) {
				into.Engine.merge(tally)
			}
		}
	}
}

// addRequest returns 1 if the request ended within the trend, and else 0.
func (t *Trend) addRequest(r *timing.Record) (ended int) {
	if !t.query.matches(SourceOf(r), r.Outcome) {
		return 0
	}
	for at, count := range moments(r) {
		if into := t.slotAt(at); into != nil {
			t.count(into, SourceOf(r), func(sum *Tally) { count(sum, r) })
		}
	}
	if r.Outcome == "" || t.slotAt(End(r)) == nil {
		return 0
	}
	t.Outcomes[r.Outcome]++
	return 1
}

// count applies a change to a slot, and to the source's groups.
func (t *Trend) count(into *Slot, source Source, change func(*Tally)) {
	change(&into.Tally)
	for name, groups := range t.Groups {
		value := source.Value(name)
		if groups[value] == nil && len(groups) >= maxNames {
			value = Other
		}
		if groups[value] == nil {
			groups[value] = new(Tally)
		}
		change(groups[value])
	}
}

func (t *Trend) addEngine(r *timing.EngineRecord) {
	if into := t.slotAt(middle(r)); into != nil && t.query.TakesInstance(r.Instance) {
		into.Engine.merge(engineTallyOf(r))
	}
}

// SlowShare estimates the share of the TTFTs between two times, on the rows' scale, that were over a limit.
func (t *Trend) SlowShare(from, to, limit float64) float64 {
	length := float64(t.Length.Milliseconds())
	var slow stats.Average
	for i := range t.Slots {
		start, ttfts := Millis(t.From)+float64(i)*length, &t.Slots[i].TTFT
		// The slow ones of a slot are taken to be in the stretch, and the others to be spread evenly.
		if part := (min(to, start+length) - max(from, start)) / length; part > 0 {
			over := float64(ttfts.Over(limit))
			slow.Merge(stats.Average{Sum: over, Weight: over + part*(float64(ttfts.Count())-over)})
		}
	}
	return slow.Mean()
}
