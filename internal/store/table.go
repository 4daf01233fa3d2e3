package store

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/timing"
)

const (
	// maxNames bounds each count by a name that the records choose.
	maxNames = 100
	// maxSources bounds the kinds of request that a table tells apart.
	maxSources = 1 << 14
)

// Table is the answer to a query. It keeps every request that it is given, since the one that caused
// a wait is often not among those asked for, and marks those that the query selects.
//
// Records are added in any order. Finish is called before anything is read.
type Table struct {
	Query Query
	// KeepLedger keeps the ledger's lines whole, and Keep chooses requests to keep whole, in Kept.
	KeepLedger bool
	Keep       func(*timing.Record) bool
	Kept       []*timing.Record
	// Copy, if set, is also given each line that is read within the query's window.
	Copy *Memory
	// Totals is set if the table has only the slow requests of some of its time, and then has them all.
	Totals *Trend

	Selection

	All      Rows      // that have ended
	Open     Rows      // that are running, selected or not
	Servers  []*Server // in the order in which they first came
	Warnings []string
	Latest   time.Time // the start of the last request

	// Of the selected requests:
	Slowest        *Row           // by TTFT, of those that have ended
	Models, Doubts map[string]int // by name, and by the step clock's reason
	Unread         map[string]int // by why the reply was not read

	groups   map[string]map[string]*Selection // by name and value
	sources  []source
	sourceAt map[sourceKey]uint16
	serverAt map[string]*Server
	outcomes []timing.Outcome
	block    []Row
	byKey    []keyed // all, once one has been looked for
	waits    [][]Wait
	seed     maphash.Seed
	seen     map[uint64]struct{} // nil if nothing can come twice
	origin   string              // stands for the instance in records that name none
	skipped  skipped
}

// Selection is some of a table's requests.
type Selection struct {
	Rows     Rows // that have ended
	Running  []*Running
	Outcomes map[timing.Outcome]int
	ITL      stats.Pool
}

// Running is a request that had not ended.
type Running struct {
	Row
	Record *timing.Record
}

type source struct {
	Source
	server *Server
}

// skipped counts the lines that were read and not used.
type skipped struct {
	twice int
	kinds map[string]int
}

// NewTable returns an empty table.
func NewTable(q Query) *Table {
	t := &Table{
		Query: q, Selection: *newSelection(), Models: map[string]int{}, Doubts: map[string]int{}, Unread: map[string]int{},
		groups: map[string]map[string]*Selection{}, sourceAt: map[sourceKey]uint16{}, serverAt: map[string]*Server{},
		seed: maphash.MakeSeed(), seen: map[uint64]struct{}{}, skipped: skipped{kinds: map[string]int{}},
	}
	for _, name := range q.By {
		t.groups[name] = map[string]*Selection{}
	}
	return t
}

func newSelection() *Selection { return &Selection{Outcomes: map[timing.Outcome]int{}} }

// AddRequest adds a request, ended or running. It may keep the record.
func (t *Table) AddRequest(r *timing.Record) {
	if r.ID != "" && t.repeated(r.ID, r.Time, 0) {
		return
	}
	if r.Time.After(t.Latest) {
		t.Latest = r.Time
	}
	row := t.newRow(r)
	t.Server(row).noteDialect(r.Dialect)
	if r.Engine != nil && (r.Engine.Source == "span" || r.Engine.Source == "body") {
		t.Server(row).Sources[r.Engine.Source] = true
	}
	if row.Cached > 0 {
		t.Server(row).reportsCached = true
	}
	if r.Outcome != "" {
		t.All = append(t.All, row)
	} else {
		t.Open = append(t.Open, row)
	}
	if t.Keep != nil && t.Keep(r) {
		t.Kept = append(t.Kept, r)
	}
	source := SourceOf(r)
	source.Instance = t.Server(row).Instance
	if t.Copy != nil && t.Query.inWindow(r) {
		r.Instance = source.Instance
		t.Copy.Ended(r)
	}
	if !t.Query.inWindow(r) || !t.Query.matches(source, r.Outcome) {
		return
	}
	if t.Query.Live && offset(r, r.TTFT).Before(t.Query.Since) {
		row = new(*row)
		row.TTFT = stats.Unknown
	}
	for name := range r.Labels {
		t.groupByLabel(name)
	}
	t.Selection.add(row, r)
	for name := range t.groups {
		t.group(name, source.Value(name)).add(row, r)
	}
	countCapped(t.Models, r.Model)
	countCapped(t.Unread, r.Unmeasured)
	if r.Outcome != "" {
		countCapped(t.Doubts, r.StepClock)
		if row.TTFT.Known() && (t.Slowest == nil || row.TTFT > t.Slowest.TTFT) {
			t.Slowest = row
		}
	}
}

func (t *Table) newRow(r *timing.Record) *Row {
	if len(t.block) == cap(t.block) {
		t.block = make([]Row, 0, min(2*cap(t.block)+16, 1024))
	}
	row := newRow(r)
	row.source, row.outcome = t.internSource(SourceOf(r)), t.internOutcome(r.Outcome)
	t.addWaits(&row, r.WaitedFor)
	t.block = append(t.block, row)
	return &t.block[len(t.block)-1]
}

func (s *Selection) add(row *Row, r *timing.Record) {
	s.ITL.Add(r.ITL)
	if r.Outcome == "" {
		s.Running = append(s.Running, &Running{*row, r})
		return
	}
	s.Rows = append(s.Rows, row)
	s.Outcomes[r.Outcome]++
}

// WithRunning returns the requests that have ended, and after them those that have not.
func (s *Selection) WithRunning() Rows {
	if len(s.Running) == 0 {
		return slices.Clip(s.Rows)
	}
	rows := append(make(Rows, 0, len(s.Rows)+len(s.Running)), s.Rows...)
	for _, r := range s.Running {
		rows = append(rows, &r.Row)
	}
	return rows
}

// Failed returns those of the requests that ended without success, and without their gaps.
func (s *Selection) Failed(t *Table) *Selection {
	failed := newSelection()
	for _, r := range s.Rows {
		if r.Failed || r.Aborted {
			failed.Rows = append(failed.Rows, r)
			failed.Outcomes[t.Outcome(r)]++
		}
	}
	return failed
}

// Merge adds another selection's requests, after its own.
func (s *Selection) Merge(o *Selection) {
	s.Rows, s.Running = append(s.Rows, o.Rows...), append(s.Running, o.Running...)
	s.ITL.Merge(&o.ITL)
	for outcome, n := range o.Outcomes {
		s.Outcomes[outcome] += n
	}
}

// AddEngine adds an engine line.
func (t *Table) AddEngine(r *timing.EngineRecord) {
	in := newInterval(r)
	if r.Up && !t.repeated(r.Instance, r.Time, in.Started) {
		server := t.server(r.Instance)
		server.noteDialect(r.Dialect)
		if r.Time.After(server.versionAt) {
			server.Version, server.versionAt = engine.Version(r.Version), r.Time
		}
		if t.Copy != nil && t.Query.overlaps(in.End-in.Length, in.End) {
			r.Instance = server.Instance
			t.Copy.Engine(r)
		}
		server.Intervals, server.KVTokens = append(server.Intervals, in), cmp.Or(max(0, r.KVTokens), server.KVTokens)
		for _, model := range r.Models[:min(len(r.Models), maxNames)] {
			server.Models[model] = true
		}
	}
}

// repeated reports whether a record has been added before, from another copy of its file.
func (t *Table) repeated(name string, at time.Time, also float64) bool {
	if t.seen == nil {
		return false
	}
	key := maphash.String(t.seed, name) ^ maphash.Comparable(t.seed, [2]float64{Millis(at), also})
	if _, seen := t.seen[key]; seen {
		t.skipped.twice++
		return true
	}
	t.seen[key] = struct{}{}
	return false
}

// Finish puts everything in order of time.
func (t *Table) Finish() *Table {
	t.seen, t.byKey = map[uint64]struct{}{}, nil
	byStart := polite.Compare(func(a, b *Row) int { return cmp.Compare(a.Start, b.Start) })
	slices.SortFunc(t.All, byStart)
	slices.SortFunc(t.Rows, byStart)
	for _, groups := range t.groups {
		for _, g := range groups {
			slices.SortFunc(g.Rows, byStart)
		}
	}
	for _, s := range t.Servers {
		slices.SortFunc(s.Intervals, func(a, b Interval) int { return cmp.Compare(a.End, b.End) })
		slices.SortFunc(s.Pages, func(a, b Page) int { return cmp.Compare(a.From, b.From) })
		slices.SortFunc(s.Holes, func(a, b Hole) int { return cmp.Compare(a.From, b.From) })
		slices.SortFunc(s.Ledger, func(a, b *timing.LedgerRecord) int { return a.Time.Compare(b.Time) })
	}
	return t
}

// Intervals returns the engine lines that overlap the selected requests, each on its own server.
func (t *Table) Intervals() (all Intervals) {
	spans := map[*Server][2]float64{}
	for i, r := range t.Rows {
		polite.Each(i)
		server := t.Server(r)
		span, ok := spans[server]
		if !ok {
			span[0] = r.Start
		}
		spans[server] = [2]float64{span[0], max(span[1], r.End())}
	}
	for _, server := range t.Servers {
		if span, ok := spans[server]; ok {
			all = append(all, server.Between(span[0], span[1])...)
		}
	}
	return all
}

func countCapped(counts map[string]int, name string) {
	if name != "" && (len(counts) < maxNames || counts[name] > 0) {
		counts[name]++
	}
}
