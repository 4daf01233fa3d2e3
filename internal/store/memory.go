package store

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/polite"
	"ttftproxy/timing"
)

// DefaultHistoryBytes holds 10,000 usual requests, and an hour of an engine's ledger at 25 ms a step.
const DefaultHistoryBytes = 64 << 20

// The shares of a Memory's bytes, in percent. The slow requests have the same share of its count.
const latestShare, slowShare, ledgerShare, engineShare, totalsShare = 50, 12, 14, 4, 20

// Memory is the sink that holds the latest records, within a count and a size. Of older requests it keeps
// the slow ones whole, and the totals of all.
type Memory struct {
	timing.Discard

	mu          sync.RWMutex
	most, bytes int
	latest      shelf[*timing.Record]
	numbers     map[string]int // in latest, by timing id
	slow        notables
	lost        time.Time // the latest end of a request that has left latest
	intervals   shelf[*timing.EngineRecord]
	ledger      shelf[*timing.LedgerRecord]

	// Lines that have left are added to the totals only while nobody reads those, so that no request
	// waits for a reader. Until then they are in leaving.
	reading sync.RWMutex
	totals  totals
	leaving []any
}

// NewMemory returns a Memory for that many requests, and that many bytes in all.
func NewMemory(requests, bytes int) *Memory {
	m := &Memory{most: requests, bytes: bytes, numbers: map[string]int{}, totals: newTotals()}
	m.latest.size, m.intervals.size, m.ledger.size = RequestBytes, EngineBytes, LedgerBytes
	m.slow.byID = map[string]*timing.Record{}
	return m
}

// Ended implements timing.Sink.
func (m *Memory) Ended(r *timing.Record) {
	if r.ID == "" {
		return
	}
	m.change(func() {
		m.numbers[r.ID] = m.latest.first + len(m.latest.lines)
		m.latest.push(r)
	})
}

// Revised implements timing.Sink.
func (m *Memory) Revised(r *timing.Record) {
	m.change(func() {
		if number, ok := m.numbers[r.ID]; ok {
			m.latest.replace(number, r)
		}
	})
}

// Engine implements timing.Sink.
func (m *Memory) Engine(r *timing.EngineRecord) { m.change(func() { m.intervals.push(r) }) }

// Ledger implements timing.LedgerSink.
func (m *Memory) Ledger(r *timing.LedgerRecord) { m.change(func() { m.ledger.push(r) }) }

// Resize sets the bytes that may be held, and returns how many requests had to go. It shrinks a little at a
// time, so that no request waits long to be added.
func (m *Memory) Resize(bytes int) (dropped int) {
	const step = 128 << 10
	for done := false; !done; polite.Pause() {
		dropped += m.change(func() {
			m.bytes = max(bytes, m.bytes-step)
			done = m.bytes == bytes
		})
	}
	return dropped
}

// change makes one, and then drops what is over the bounds. It returns how many of the latest requests went.
func (m *Memory) change(change func()) (dropped int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	share := func(percent int) int { return m.bytes / 100 * percent }
	for len(m.latest.lines) > m.most || m.latest.bytes > share(latestShare) {
		r := m.latest.pop()
		if m.numbers[r.ID] < m.latest.first {
			delete(m.numbers, r.ID)
		}
		if end := End(r); end.After(m.lost) {
			m.lost = end
		}
		m.slow.offer(r)
		m.leaving, dropped = append(m.leaving, r), dropped+1
	}
	m.slow.trim(m.most*slowShare/latestShare, share(slowShare))
	for m.intervals.bytes > share(engineShare) {
		m.leaving = append(m.leaving, m.intervals.pop())
	}
	for m.ledger.bytes > share(ledgerShare) {
		m.ledger.pop()
	}
	if m.reading.TryLock() {
		defer m.reading.Unlock()
		for _, line := range m.leaving {
			m.totals.add(line)
		}
		m.totals.trim(share(totalsShare))
		clear(m.leaving)
		m.leaving = m.leaving[:0]
	}
	return dropped
}

// Empty reports whether no request has ended yet.
func (m *Memory) Empty() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.latest.first+len(m.latest.lines) == 0
}

// Get returns the record with a timing id, or nil.
func (m *Memory) Get(id string) *timing.Record {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if number, ok := m.numbers[id]; ok {
		return m.latest.lines[number-m.latest.first]
	}
	return m.slow.byID[id]
}

// Snapshot is what a Memory held at one time.
type Snapshot struct {
	Requests  []*timing.Record // the latest, oldest first
	Slow      []*timing.Record // older ones, in no order
	Running   []*timing.Record
	Intervals []*timing.EngineRecord
	Ledger    []*timing.LedgerRecord
	// Lost is the latest end of a request that is not in Requests, or zero.
	Lost time.Time

	leaving []any
}

// All returns all that is held, with those of some running requests that have not ended since they were listed.
func (m *Memory) All(running []*timing.Record) Snapshot {
	m.mu.RLock()
	defer m.mu.RUnlock()
	s := Snapshot{
		Requests: slices.Clone(m.latest.lines), Intervals: slices.Clone(m.intervals.lines), Ledger: slices.Clone(m.ledger.lines),
		Lost: m.lost, leaving: slices.Clone(m.leaving), Slow: make([]*timing.Record, len(m.slow.heap)),
	}
	for i, kept := range m.slow.heap {
		s.Slow[i] = kept.record
	}
	for _, r := range running {
		if _, ended := m.numbers[r.ID]; !ended && m.slow.byID[r.ID] == nil {
			s.Running = append(s.Running, r)
		}
	}
	return s
}

// Since leaves out what ended before a time.
func (s Snapshot) Since(from time.Time) Snapshot {
	looked := 0
	earlier := func(r *timing.Record) bool {
		looked++
		polite.Each(looked)
		return End(r).Before(from)
	}
	s.Requests, s.Slow = slices.DeleteFunc(s.Requests, earlier), slices.DeleteFunc(s.Slow, earlier)
	s.Intervals = slices.DeleteFunc(s.Intervals, func(r *timing.EngineRecord) bool { return r.Time.Before(from) })
	s.Ledger = slices.DeleteFunc(s.Ledger, func(r *timing.LedgerRecord) bool { return r.Time.Before(from) })
	return s
}

// Whole leaves out the slow requests and the engine's lines from before the latest requests. What remains
// is all the traffic of one period, and so fit for any figure.
func (s Snapshot) Whole() Snapshot {
	s.Slow, s.Intervals = nil, slices.DeleteFunc(s.Intervals, func(r *timing.EngineRecord) bool { return r.Time.Before(s.Lost) })
	return s
}

// Covers reports whether no request that ended at or after a time has been lost.
func (s Snapshot) Covers(from time.Time) bool { return s.Lost.IsZero() || s.Lost.Before(from) }

// Records returns every request in the snapshot.
func (s Snapshot) Records() []*timing.Record { return slices.Concat(s.Slow, s.Requests, s.Running) }

// Find returns the latest request with an id of any kind, or else with a timing id that starts so, or nil.
func (s Snapshot) Find(id string) *timing.Record {
	records := s.Records()
	latest := func(matches func(*timing.Record) bool) (found *timing.Record) {
		for i, r := range records {
			polite.Each(i)
			if matches(r) && (found == nil || !r.Time.Before(found.Time)) {
				found = r
			}
		}
		return found
	}
	id = PlainID(id)
	return cmp.Or(latest(func(r *timing.Record) bool { return r.HasID(id) }), latest(HasID(id)))
}

// Fill adds the snapshot to an empty table, and finishes that.
func (s Snapshot) Fill(t *Table) *Table {
	records := s.Records()
	t.seen, t.All = nil, make(Rows, 0, len(records)) // a snapshot has nothing twice
	for i, r := range records {
		polite.Each(i)
		t.AddRequest(r)
	}
	for i, r := range s.Intervals {
		polite.Each(i)
		t.AddEngine(r)
	}
	for _, r := range s.Ledger {
		polite.Rest()
		t.AddLedger(r)
	}
	return t.Finish()
}
