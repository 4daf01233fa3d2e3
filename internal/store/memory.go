package store

import (
	"slices"
	"sync"
	"time"

	"ttftproxy/timing"
)

const (
	// keptIntervals is about an hour of polling a busy engine.
	keptIntervals = 2000
	// keptSteps is about an hour of an engine's ledger at 25 ms a step.
	keptSteps = 150_000
	// lineCost is what a ledger line's own fields take, in steps.
	lineCost = 16
)

// Memory is the sink that holds a running proxy's latest records.
type Memory struct {
	timing.Discard
	limit int

	mu        sync.RWMutex
	records   []*timing.Record // a ring
	next      int              // the oldest, once it is full
	slots     map[string]int
	lost      time.Time // when the last request to be pushed out ended
	intervals []*timing.EngineRecord
	ledger    []*timing.LedgerRecord
	steps     int // the size of ledger
}

// NewMemory returns a Memory for that many requests.
func NewMemory(requests int) *Memory { return &Memory{limit: requests, slots: map[string]int{}} }

// Ended implements timing.Sink.
func (m *Memory) Ended(r *timing.Record) {
	if r.ID == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.records) < m.limit {
		m.slots[r.ID], m.records = len(m.records), append(m.records, r)
		return
	}
	oldest := m.records[m.next]
	delete(m.slots, oldest.ID)
	m.lost = offset(oldest, oldest.Duration)
	m.slots[r.ID], m.records[m.next] = m.next, r
	m.next = (m.next + 1) % m.limit
}

// Revised implements timing.Sink.
func (m *Memory) Revised(r *timing.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i, ok := m.slots[r.ID]; ok {
		m.records[i] = r
	}
}

// Engine implements timing.Sink.
func (m *Memory) Engine(r *timing.EngineRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intervals = append(m.intervals[max(0, len(m.intervals)+1-keptIntervals):], r)
}

// Ledger implements timing.LedgerSink.
func (m *Memory) Ledger(r *timing.LedgerRecord) {
	size := func(r *timing.LedgerRecord) int {
		return lineCost + len(r.Steps) + 2*(len(r.Prompts)+len(r.Unexplained))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledger, m.steps = append(m.ledger, r), m.steps+size(r)
	for m.steps > keptSteps {
		m.steps -= size(m.ledger[0])
		m.ledger[0], m.ledger = nil, m.ledger[1:]
	}
}

// Get returns the record with a timing id, or nil.
func (m *Memory) Get(id string) *timing.Record {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if i, ok := m.slots[id]; ok {
		return m.records[i]
	}
	return nil
}

// Snapshot is what a Memory held at one time, each list oldest first.
type Snapshot struct {
	Requests  []*timing.Record
	Intervals []*timing.EngineRecord
	Ledger    []*timing.LedgerRecord
	// Lost is when the last request that is no longer held ended, or zero.
	Lost time.Time
}

// Since returns what ended at or after a time. It leaves out the engine's lines from before the
// requests that are still held, so that both are of one period.
func (m *Memory) Since(from time.Time) Snapshot {
	m.mu.RLock()
	s := Snapshot{
		Requests:  slices.Concat(m.records[m.next:], m.records[:m.next]),
		Intervals: slices.Clone(m.intervals), Ledger: slices.Clone(m.ledger), Lost: m.lost,
	}
	m.mu.RUnlock()
	s.Requests = slices.DeleteFunc(s.Requests, func(r *timing.Record) bool { return offset(r, r.Duration).Before(from) })
	s.Intervals = slices.DeleteFunc(s.Intervals, func(r *timing.EngineRecord) bool { return r.Time.Before(from) || r.Time.Before(s.Lost) })
	s.Ledger = slices.DeleteFunc(s.Ledger, func(r *timing.LedgerRecord) bool { return r.Time.Before(from) })
	return s
}

// Covers reports whether no request that ended at or after a time has been lost.
func (s Snapshot) Covers(from time.Time) bool { return s.Lost.IsZero() || s.Lost.Before(from) }

// Table answers a query on the snapshot and on the requests that are running.
func (s Snapshot) Table(q Query, running []*timing.Record) *Table {
	t := NewTable(q)
	for _, r := range slices.Concat(s.Requests, running) {
		t.AddRequest(r)
	}
	for _, r := range s.Intervals {
		t.AddEngine(r)
	}
	for _, r := range s.Ledger {
		t.AddLedger(r)
	}
	t.skipped.twice = 0 // a request that ended between the two lists
	return t.Finish()
}
