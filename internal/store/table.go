// Package store holds records for analysis, from files or from a running proxy, and answers one query on them.
//
// A Table has a Row for each request. A Query, which is a window and some filters, makes a Selection of it. That
// gives every figure as a Tally: of all, for each value of a label, or for each slot of time. Tallies only count and
// add, as a database could. Rows are for the diagnosis, and whole Lines for showing single requests.
package store

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
)

const rowsPerBlock = 1 << 10

// Table is all that is known of some traffic. Records are added in any order, and after Finish it is only read.
type Table struct {
	// Scope is what the reader may see. Requests outside it are kept, since they explain those within. But no
	// Selection has them, and only those that delayed one within are named, by their labels alone.
	Scope Query
	// KeepLedger keeps all of the ledger's lines, and not only a sample. Keep chooses requests to keep whole, in Kept.
	KeepLedger bool
	Keep       func(*record.Request) bool
	Kept       []*record.Request
	// Bare leaves out each request's gaps and culprits, a sixth of the room, for a reader that needs neither.
	Bare bool
	// Copy, if set, is also given each line within the scope.
	Copy *Memory

	All      Rows      // that have ended
	Open     Rows      // that are running
	Worked   Rows      // All, and the first halves of those that two engines served
	Servers  []*Server // in the order in which they first came
	Warnings []string

	count             uint32
	blocks            [][]Row
	kinds             []kind
	kindAt            map[unique.Handle[Kind]]uint32
	serverAt          map[string]*Server
	labels            map[string]*column
	waits             arena[Wait]
	gaps              arena[byte]
	reuses            arena[reuse]
	parts             []part
	partAt            map[part]uint32
	hops              hops
	sharing           sharing
	running           map[uint32]*record.Request // by the row's number
	byID              idIndex
	brief             brief // of the request being added
	borrows           bool  // the lines being added last only for the call
	senders           func() []string
	culprits          func() map[*Row]bool
	older             olderTotals
	seen              map[[8]byte]struct{} // nil if nothing can come twice. Bytes need no padding, as an integer would
	seed              maphash.Seed
	origin            string         // stands for the instance in records that name none
	twice, unlabelled int            // records that came again, and labels beyond the bound
	strangers         map[string]int // lines of unknown kinds
}

type kind struct {
	Kind
	server *Server
}

// NewTable returns an empty table.
func NewTable(scope Query) *Table {
	t := &Table{
		Scope: scope, kindAt: map[unique.Handle[Kind]]uint32{}, serverAt: map[string]*Server{}, labels: map[string]*column{},
		partAt: map[part]uint32{}, running: map[uint32]*record.Request{}, seed: maphash.MakeSeed(), seen: map[[8]byte]struct{}{}, strangers: map[string]int{},
	}
	t.senders, t.culprits = sync.OnceValue(t.senderLabels), sync.OnceValue(t.findCulprits)
	return t
}

// AddRequest adds a request, ended or running. It may keep the record.
func (t *Table) AddRequest(r *record.Request) {
	t.nameOrigin(&r.Instance)
	b := &t.brief
	if b.fill(r); r.ID != "" && t.repeatsRequest(&b.Row, r) {
		return
	}
	if t.Bare {
		b.packed, b.waited = b.packed[:0].with(nil), b.waited[:0]
	}
	row := t.add(b)
	row.hidden = !t.Scope.Takes(r)
	if r.Outcome == "" {
		t.running[row.number] = lasting(t, r)
	}
	if t.Keep != nil && t.Keep(r) {
		t.Kept = append(t.Kept, lasting(t, r))
	}
	if t.Copy != nil && !row.hidden {
		t.Copy.Ended(r)
	}
}

// isForPage reports whether the table keeps what only the page shows: many whole lines, and the gaps of each engine line.
func (t *Table) isForPage() bool { return t.Copy != nil || t.KeepLedger }

func (t *Table) nameOrigin(instance *string) {
	if *instance == "" && t.origin != "" {
		*instance = t.origin
	}
}

func (t *Table) add(b *brief) *Row {
	if t.count%rowsPerBlock == 0 {
		t.blocks = append(t.blocks, make([]Row, 0, rowsPerBlock))
	}
	block := &t.blocks[len(t.blocks)-1]
	*block = append(*block, b.Row)
	row := &(*block)[len(*block)-1]
	row.number, row.kind, t.count = t.count, t.internKind(b.Kind), t.count+1
	row.waits, row.waitCount, row.gaps = t.waits.add(b.waited), uint8(len(b.waited)), t.gaps.add(b.packed)
	t.byID.add(t, row)
	t.hops.add(row, b.clues)
	t.sharing.add(row, t.Server(row), b.marks)
	for _, l := range b.labels {
		t.setLabel(row, l)
	}
	if t.setReuse(row, b.reuse, b.changed); row.CachedReported() && row.Cached > 0 {
		t.Server(row).reportsCached = true
	}
	return row
}

func (t *Table) internKind(handle unique.Handle[Kind]) uint32 {
	place, known := t.kindAt[handle]
	if !known {
		k := kind{handle.Value(), t.server(handle.Value().Instance)}
		k.server.noteDialect(k.Dialect)
		if k.TimedBy != "" {
			k.server.TimedBy[k.TimedBy] = true
		}
		place, t.kinds = uint32(len(t.kinds)), append(t.kinds, k)
		t.kindAt[handle] = place
	}
	return place
}

func (t *Table) server(instance string) *Server {
	if t.serverAt[instance] == nil {
		instance = strings.Clone(instance)
		t.serverAt[instance] = &Server{Instance: instance, Dialect: engine.OfKind(engine.UnknownKind), Models: map[string]bool{}, TimedBy: map[string]bool{}}
		t.Servers = append(t.Servers, t.serverAt[instance])
	}
	return t.serverAt[instance]
}

// AddEngine adds an engine line.
func (t *Table) AddEngine(r *record.Engine) {
	in := newInterval(r)
	if (!r.Up && r.Events == nil) || t.repeated(r.Instance, r.Time, in.Started) {
		return
	}
	t.nameOrigin(&r.Instance)
	server := t.server(r.Instance)
	if r.Events != nil {
		server.Events = append(server.Events, lasting(t, r).Events...)
	}
	if !r.Up {
		return
	}
	server.noteDialect(r.Dialect)
	gaps := r.EdgeITL
	if !t.isForPage() {
		gaps = nil
	}
	t.brief.packed = t.brief.packed[:0].with(gaps)
	in.edgeGaps = t.gaps.add(t.brief.packed)
	if r.Time.After(server.versionAt) {
		server.Version, server.SmallKV, server.versionAt = engine.Version(strings.Clone(r.Version)), r.SmallKV, r.Time
	}
	server.Intervals, server.KVTokens = append(server.Intervals, in), cmp.Or(max(0, r.KVTokens), server.KVTokens)
	for _, model := range r.Models {
		if !server.Models[model] {
			server.Models[strings.Clone(model)] = true
		}
	}
}

// repeatsRequest is repeated for a request. The first with each id is in the index, and needs no more room.
func (t *Table) repeatsRequest(row *Row, r *record.Request) bool {
	if t.seen == nil {
		return false
	}
	first := t.byID.find(t, row.ID.key())
	if first == nil {
		return false
	}
	if first.ID == row.ID && first.Start == row.Start {
		t.twice++
		return true
	}
	return t.repeated(r.ID, r.Time, 0)
}

// repeated reports whether a record has been added before, from another copy of its file.
func (t *Table) repeated(name string, at time.Time, also float64) bool {
	if t.seen == nil {
		return false
	}
	var key [8]byte
	binary.LittleEndian.PutUint64(key[:], maphash.String(t.seed, name)^maphash.Comparable(t.seed, [2]float64{Millis(at), also}))
	_, seen := t.seen[key]
	if t.seen[key] = struct{}{}; seen {
		t.twice++
	}
	return seen
}

// Lighten drops what is of no use once the last record has been added. A reader that is short of memory calls it, and collects
// garbage, before Finish.
func (t *Table) Lighten() {
	if t.seen = nil; len(t.Servers) < 2 && !t.hasHops() {
		t.hops.clues, t.sharing.marks, t.sharing.places = nil, nil, nil
	}
}

// Finish joins each request's hops, and puts everything in order of time.
func (t *Table) Finish() *Table {
	t.Lighten()
	t.All = make(Rows, 0, t.count)
	for number := range t.count {
		if row := t.row(number); t.Kind(row).Outcome == "" {
			t.Open = append(t.Open, row)
		} else {
			t.All = append(t.All, row)
		}
	}
	t.joinHops()
	for _, c := range t.labels {
		c.ids = nil
	}
	t.All.Sort()
	t.Open.Sort()
	t.Worked = t.withHalves()
	for _, s := range t.Servers {
		slices.SortFunc(s.Intervals, func(a, b *Interval) int { return cmp.Compare(a.End, b.End) })
		slices.SortFunc(s.Pages, func(a, b Page) int { return cmp.Compare(a.From, b.From) })
		slices.SortFunc(s.Events, func(a, b record.Event) int { return a.Time.Compare(b.Time) })
		slices.SortFunc(s.Holes, func(a, b Hole) int { return cmp.Compare(a.From, b.From) })
		slices.SortFunc(s.Ledger, func(a, b *record.Ledger) int { return a.Time.Compare(b.Time) })
	}
	t.findShared()
	return t
}

// Kind returns what a row has in common with others.
func (t *Table) Kind(r *Row) *Kind { return &t.kinds[r.kind].Kind }

// Server returns the server that a row's request went to.
func (t *Table) Server(r *Row) *Server { return t.kinds[r.kind].server }

// ByServer splits requests by the server that they went to.
func (t *Table) ByServer(rows Rows) map[*Server]Rows {
	if len(t.Servers) == 1 {
		return map[*Server]Rows{t.Servers[0]: rows}
	}
	split := map[*Server]Rows{}
	for _, r := range rows {
		split[t.Server(r)] = append(split[t.Server(r)], r)
	}
	return split
}

// Record returns that of a request that is running.
func (t *Table) Record(r *Row) *record.Request { return t.running[r.number] }

// Unbroken returns the rows of the time from which the table lacks no request.
func (t *Table) Unbroken(rows Rows) Rows {
	if t.older.lost == 0 {
		return rows
	}
	return rows.StartedBetween(t.older.lost, math.Inf(1))
}

// Shows reports whether the reader may know a request's id. The row is nil for one that is not in the table.
func (t *Table) Shows(r *Row) bool {
	if r == nil {
		return !t.Scope.Narrows()
	}
	return !r.hidden
}

// Nameable returns the request with a timing id if the reader may know who sent it, and else nil. They may if it is
// within the scope, or one within it waited for it.
func (t *Table) Nameable(id string) *Row {
	if r := t.Find(id); r != nil && (!r.hidden || t.culprits()[r]) {
		return r
	}
	return nil
}

func (t *Table) findCulprits() map[*Row]bool {
	culprits := map[*Row]bool{}
	for _, r := range t.Select(Query{}).WithRunning() {
		for _, w := range t.Waits(r) {
			culprits[t.Culprit(w)] = true
		}
	}
	return culprits
}

// Confine returns a record without the ids that the reader may not know.
func (t *Table) Confine(r *record.Request) *record.Request {
	hide := func(id *string) {
		if !t.Shows(t.Find(*id)) {
			*id = ""
		}
	}
	confine := func(waits []record.Wait) []record.Wait {
		waits = slices.Clone(waits)
		for i := range waits {
			hide(&waits[i].ID)
		}
		return waits
	}
	shown := *r
	if shown.WaitedFor = confine(r.WaitedFor); r.Stall != nil {
		shown.Stall = new(*r.Stall)
		shown.Stall.WaitedFor = confine(r.Stall.WaitedFor)
	}
	if r.Reuse != nil {
		shown.Reuse = new(*r.Reuse)
		if c := r.Reuse.ChangedAt; c != nil {
			shown.Reuse.ChangedAt = new(*c)
			hide(&shown.Reuse.ChangedAt.Like)
		}
		if repeats := r.Reuse.Repeats; repeats != nil {
			shown.Reuse.Repeats = new(*repeats)
			hide(&shown.Reuse.Repeats.ID)
		}
	}
	return &shown
}
