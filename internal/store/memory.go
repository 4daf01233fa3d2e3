package store

import (
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
)

// The shares of a Memory's bytes, in percent. Briefs also get what the latest requests leave of theirs. The slow
// requests have the same share of its count.
const latestShare, briefShare, slowShare, ledgerShare, engineShare, totalsShare = 48, 14, 12, 14, 4, 8

// Memory is the sink that holds a proxy's history, within a count and a size. A request is in one place at a time: among
// the latest, whole; then among the slow ones, still whole, if it is one; then in brief; and at last in the totals.
type Memory struct {
	record.Discard
	ofFleet     bool // its lines are of several proxies, so some may be hops of one request
	mu          sync.RWMutex
	replica     string // the instance of the latest request that was no other's hop
	most, bytes int
	changes     uint64 // how many there have been
	latest      shelf[*record.Request]
	times       map[string]float64 // in latest, by timing id
	lost        time.Time          // the latest end of a request that has left latest
	lostChange  uint64             // the latest change to such a request
	slow        notables
	briefs      shelf[*brief]
	intervals   shelf[*record.Engine]
	ledger      shelf[*record.Ledger]

	// The totals are added to only while nobody reads them, so that no request waits for a reader.
	reading sync.RWMutex
	totals  *totals // nil if only whole lines are wanted
}

// NewMemory returns a Memory for that many whole requests, and that many bytes in all.
func NewMemory(requests, bytes int) *Memory {
	m := NewLines(requests, bytes)
	m.totals = newTotals()
	return m
}

// NewLines returns a Memory that keeps only whole lines, to be the Copy of a table.
func NewLines(requests, bytes int) *Memory {
	m := &Memory{most: requests, bytes: bytes, times: map[string]float64{}}
	m.slow.byID = map[string]*record.Request{}
	return m
}

// Ended implements record.Sink.
func (m *Memory) Ended(r *record.Request) {
	if r.ID == "" {
		return
	}
	m.change(func() { m.addRequest(r, m.latest.last(Millis(r.End()))) })
}

func (m *Memory) addRequest(r *record.Request, at float64) {
	m.times[r.ID] = at
	m.latest.insert(entry[*record.Request]{r, at, m.changes})
}

// find returns the entry of one of the latest requests, or nil.
func (m *Memory) find(id string) *entry[*record.Request] {
	if at, held := m.times[id]; held {
		entries := m.latest.entries()
		for i := m.latest.after(at) - 1; i >= 0; i-- {
			if entries[i].line.ID == id {
				return &entries[i]
			}
		}
	}
	return nil
}

// Revised implements record.Sink.
func (m *Memory) Revised(r *record.Request) {
	m.change(func() {
		if e := m.find(r.ID); e != nil {
			m.latest.bytes += r.Bytes() - e.line.Bytes()
			e.line, e.change = r, m.changes
		}
	})
}

// Engine implements record.Sink.
func (m *Memory) Engine(r *record.Engine) {
	m.change(func() { m.intervals.insert(entry[*record.Engine]{r, m.intervals.last(Millis(r.Time)), m.changes}) })
}

// Ledger implements record.Sink.
func (m *Memory) Ledger(r *record.Ledger) {
	m.change(func() { m.ledger.insert(entry[*record.Ledger]{r, m.ledger.last(Millis(r.Time)), m.changes}) })
}

// Insert adds a decoded line of any kind, in its place by its time. It must not have been added before.
func (m *Memory) Insert(line any) {
	detach(line)
	m.change(func() {
		switch r := line.(type) {
		case *record.Request:
			if m.addRequest(r, Millis(r.End())); r.Outcome == record.OK && !isHop(kindOf(r)) {
				m.replica = r.Instance
			}
		case *record.Engine:
			m.intervals.insert(entry[*record.Engine]{r, Millis(r.Time), m.changes})
		case *record.Ledger:
			m.ledger.insert(entry[*record.Ledger]{r, Millis(r.Time), m.changes})
		}
	})
}

// Replace is Revised for a decoded line.
func (m *Memory) Replace(r *record.Request) {
	detach(r)
	m.Revised(r)
}

// Fit keeps to what a budget has left for history. It shrinks a little at a time, so that no request waits long to be added.
func (m *Memory) Fit(b *budget.Budget) {
	const step = 128 << 10
	for bytes, done := b.HistoryBytes(), false; !done; budget.Pause() {
		dropped := m.change(func() {
			m.bytes = max(bytes, m.bytes-step)
			done = m.bytes == bytes
		})
		for range dropped {
			b.Refuse(budget.History)
		}
	}
}

// change makes one, and then moves on what is over the bounds. It returns how many of the latest requests went.
func (m *Memory) change(change func()) (dropped int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changes++
	change()
	share := func(percent int) int { return m.bytes / 100 * percent }
	for ; len(m.latest.entries()) > m.most || m.latest.bytes > share(latestShare); dropped++ {
		oldest := m.latest.pop()
		r := oldest.line
		if m.lostChange = max(m.lostChange, oldest.change); m.times[r.ID] == oldest.at {
			delete(m.times, r.ID)
		}
		if r.End().After(m.lost) {
			m.lost = r.End()
		}
		if !m.slow.offer(r) {
			m.abridge(r)
		}
	}
	for len(m.slow.heap) > m.most*slowShare/latestShare || m.slow.bytes > share(slowShare) {
		m.abridge(m.slow.popLeast())
	}
	for m.ledger.bytes > share(ledgerShare) {
		m.ledger.pop()
	}
	if m.totals != nil && m.reading.TryLock() {
		defer m.reading.Unlock()
		for m.briefs.bytes > share(latestShare+briefShare)-m.latest.bytes {
			m.addToTotals(m.briefs.pop().line)
		}
		for m.intervals.bytes > share(engineShare) {
			m.totals.addEngine(m.intervals.pop().line)
		}
		m.totals.trim(share(totalsShare))
	}
	return dropped
}

// addToTotals leaves out the hop of a request that a replica has recorded too, since totals cannot be joined.
func (m *Memory) addToTotals(b *brief) {
	if !m.wentOnTo(m.replica, b) {
		m.totals.addRequest(b)
	}
}

// wentOnTo reports whether a request is a hop before some replica, given the instance of one.
func (m *Memory) wentOnTo(replica string, b *brief) bool {
	kind := b.Kind.Value()
	return m.ofFleet && isHop(kind) && (b.OK || b.clues.upstream != key{}) && replica != "" && replica != kind.Instance
}

func isHop(k Kind) bool { return k.Dialect == engine.BalancerKind || k.Prefills }

func (m *Memory) abridge(r *record.Request) {
	if m.totals != nil {
		m.briefs.insert(entry[*brief]{newBrief(r), Millis(r.End()), m.changes})
	}
}

// Empty reports whether no request has ended yet.
func (m *Memory) Empty() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.latest.entries()) == 0 && m.lostChange == 0
}

// Get returns the record with a timing id, or nil.
func (m *Memory) Get(id string) *record.Request {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e := m.find(id); e != nil {
		return e.line
	}
	return m.slow.byID[id]
}

// Lines are the whole lines that a Memory held at one time.
type Lines struct {
	Requests  []*record.Request // the latest, oldest first
	Slow      []*record.Request // older ones, in no order
	Running   []*record.Request
	Intervals []*record.Engine
	Ledger    []*record.Ledger
	// Lost is the latest end of a request that is not in Requests, or zero.
	Lost time.Time

	joined bool
}

// Lines returns all that are held, with those of some running requests that have not ended since they were listed.
func (m *Memory) Lines(running []*record.Request) Lines {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.lines(running)
}

// Changes returns the lines that came or were revised after a change, but for the slow ones, and the number of the
// latest change. Lost is zero unless a request has left the latest that would have been among them.
func (m *Memory) Changes(after uint64, running []*record.Request) (Lines, uint64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.linesAfter(after, running), m.changes
}

func (m *Memory) lines(running []*record.Request) Lines {
	l := m.linesAfter(0, running)
	for _, kept := range m.slow.heap {
		l.Slow = append(l.Slow, kept.record)
	}
	return l
}

func (m *Memory) linesAfter(change uint64, running []*record.Request) Lines {
	l := Lines{Requests: m.latest.since(change), Intervals: m.intervals.since(change), Ledger: m.ledger.since(change)}
	if m.lostChange > change {
		l.Lost = m.lost
	}
	for _, r := range running {
		if _, ended := m.times[r.ID]; !ended && m.slow.byID[r.ID] == nil {
			l.Running = append(l.Running, r)
		}
	}
	return l
}

// Records returns every request among the lines.
func (l Lines) Records() []*record.Request { return slices.Concat(l.Slow, l.Requests, l.Running) }

// Joined returns the lines as their finished table has them: each request once, and every time on one clock.
func (l Lines) Joined(t *Table) Lines {
	if l.joined || len(t.Servers) < 2 {
		return l
	}
	slow := map[string]bool{}
	for _, r := range l.Slow {
		slow[r.ID] = true
	}
	joined := Lines{Intervals: l.Intervals, Ledger: l.Ledger, Lost: l.Lost, joined: true}
	for _, r := range t.Joined(l.Records()) {
		switch {
		case r.Outcome == "":
			joined.Running = append(joined.Running, r)
		case slow[r.ID]:
			joined.Slow = append(joined.Slow, r)
		default:
			joined.Requests = append(joined.Requests, r)
		}
	}
	if t.KeepLedger {
		joined.Ledger = nil
		for _, server := range t.Servers {
			joined.Ledger = append(joined.Ledger, server.Ledger...)
		}
	}
	return joined
}

// Table returns all that ended after a time, for queries whose windows begin at since or later. What lies between the
// two shows what is usual.
func (m *Memory) Table(after, since time.Time, running []*record.Request) (*Table, Lines) {
	return m.table(after, running, func(all *totals) olderTotals { return all.since(since) })
}

func (m *Memory) table(after time.Time, running []*record.Request, copyTotals func(*totals) olderTotals) (*Table, Lines) {
	t := NewTable(Query{})
	t.KeepLedger, t.seen = true, nil // nothing is there twice

	m.reading.RLock()
	m.mu.RLock()
	lines, briefs, replica := m.lines(running), m.briefs.since(0), m.replica
	m.mu.RUnlock()
	t.older = copyTotals(m.totals)
	m.reading.RUnlock()

	for _, b := range budget.Paced(briefs) {
		inTotals := b.Start <= t.older.lost && m.wentOnTo(replica, b) // its replica's record may be, which ended first
		if b.End() >= Millis(after) && !inTotals {
			t.add(b)
		}
	}
	for _, r := range budget.Paced(lines.Records()) {
		if r.Outcome == "" || !r.End().Before(after) {
			t.AddRequest(r)
		}
	}
	for _, r := range budget.Paced(lines.Intervals) {
		if !r.Time.Before(after) {
			t.AddEngine(r)
		}
	}
	for _, r := range lines.Ledger {
		if budget.Rest(); !r.Time.Before(after) {
			t.AddLedger(r)
		}
	}
	return t.Finish(), lines
}
