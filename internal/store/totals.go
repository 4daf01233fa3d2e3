package store

import (
	"math"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/timing"
)

// Tally adds up some requests. A request's TTFT and its causes count at its first token, and the rest at
// its end, so that the tally of a time that has passed does not change.
type Tally struct {
	Ended, Failed int
	TTFT, TPOT    stats.Sketch
	InChunks      int // of the TPOTs
	// Causes are sums in the order of timing.CauseNames, over the Explained streams that the ledger saw.
	Explained int
	Causes    [6]float64
	Caused    float64 // what other streams waited for these prompts
}

func (t *Tally) addFirstToken(r *timing.Record) {
	t.TTFT.Add(*r.TTFT)
	if r.Causes == nil || r.Causes.OwnPrompt == nil {
		return
	}
	t.Explained++
	for i, ms := range causesOf(r.Causes).Values() {
		t.Causes[i] += ms.Or(0)
	}
}

func (t *Tally) addEnd(r *timing.Record) {
	t.Ended, t.Caused = t.Ended+1, t.Caused+stats.ValueOf(r.DelayedOthers).Or(0)
	if r.Outcome.Failed() {
		t.Failed++
	}
	if r.TPOT != nil {
		t.TPOT.Add(*r.TPOT)
		if r.Tokens != nil && r.Tokens.Source == "chunks" {
			t.InChunks++
		}
	}
}

func (t *Tally) merge(o *Tally) {
	t.Ended, t.Failed, t.Explained, t.Caused = t.Ended+o.Ended, t.Failed+o.Failed, t.Explained+o.Explained, t.Caused+o.Caused
	t.TTFT.Merge(o.TTFT)
	t.TPOT.Merge(o.TPOT)
	t.InChunks += o.InChunks
	for i, ms := range o.Causes {
		t.Causes[i] += ms
	}
}

// moments yields each instant at which a request counts, and how it does then.
func moments(r *timing.Record) func(yield func(time.Time, func(*Tally, *timing.Record)) bool) {
	return func(yield func(time.Time, func(*Tally, *timing.Record)) bool) {
		if r.TTFT != nil && !yield(offset(r, r.TTFT), (*Tally).addFirstToken) {
			return
		}
		if r.Outcome != "" {
			yield(End(r), (*Tally).addEnd)
		}
	}
}

// EngineTally adds up some engine lines.
type EngineTally struct {
	TTFT, ITL                 stats.Average
	Running, Waiting, KVUsage stats.Average
	EdgeITL                   stats.Sketch
}

// middle is the time at which an engine line counts.
func middle(r *timing.EngineRecord) time.Time {
	return r.Time.Add(-time.Duration(stats.ValueOf(r.Interval).Or(0) / 2 * float64(time.Millisecond)))
}

func engineTallyOf(r *timing.EngineRecord) *EngineTally {
	t := &EngineTally{TTFT: averageOf(r.TTFT), ITL: averageOf(r.ITL)}
	t.Running.Add(stats.ValueOf(r.Running))
	t.Waiting.Add(stats.ValueOf(r.Waiting))
	t.KVUsage.Add(stats.ValueOf(r.KVUsage))
	t.EdgeITL.AddITL(r.EdgeITL)
	return t
}

func (t *EngineTally) merge(o *EngineTally) {
	t.TTFT.Merge(o.TTFT)
	t.ITL.Merge(o.ITL)
	t.Running.Merge(o.Running)
	t.Waiting.Merge(o.Waiting)
	t.KVUsage.Merge(o.KVUsage)
	t.EdgeITL.Merge(o.EdgeITL)
}

// totals are the tallies of the lines that a Memory has let go, on slots of several lengths. Each length
// has the same room, so the longer ones reach further back.
type totals []*tier

func newTotals() (all totals) {
	for _, length := range []time.Duration{time.Second, 5 * time.Second, 30 * time.Second, 10 * time.Minute} {
		all = append(all, &tier{length: length, slots: map[int64]*slot{}, floor: math.MinInt64})
	}
	return all
}

// tier is the slots of one length, numbered from the Unix epoch.
type tier struct {
	length time.Duration
	slots  map[int64]*slot
	floor  int64 // the slots before this one have been dropped
	bytes  int
}

// cellsPerSlot bounds the kinds of request that a slot tells apart.
const cellsPerSlot = 256

type slot struct {
	cells   map[cellKey]*cell
	engines map[string]*EngineTally // by instance
	bytes   int
}

type cellKey struct {
	sourceKey
	outcome timing.Outcome
}

type cell struct {
	Source
	Tally
}

func slotOf(at time.Time, length time.Duration) int64 {
	return int64(math.Floor(float64(at.UnixMilli()) / float64(length.Milliseconds())))
}

func (all totals) add(line any) {
	switch r := line.(type) {
	case *timing.Record:
		key := cellKey{sourceKey{r.Model, r.Endpoint, r.Instance, LabelText(r.Labels)}, r.Outcome}
		for at, count := range moments(r) {
			all.change(at, func(s *slot) {
				c := s.cell(key, r)
				s.bytes -= c.TTFT.Bytes() + c.TPOT.Bytes()
				count(&c.Tally, r)
				s.bytes += c.TTFT.Bytes() + c.TPOT.Bytes()
			})
		}
	case *timing.EngineRecord:
		tally := engineTallyOf(r)
		all.change(middle(r), func(s *slot) { s.addEngine(r.Instance, tally) })
	}
}

// change changes the slot of a time in each tier that still has it.
func (all totals) change(at time.Time, change func(*slot)) {
	const emptySlot = 700
	for _, t := range all {
		number := slotOf(at, t.length)
		if number < t.floor {
			continue
		}
		s := t.slots[number]
		if s == nil {
			s = &slot{cells: map[cellKey]*cell{}, bytes: emptySlot}
			t.slots[number], t.bytes = s, t.bytes+emptySlot
		}
		t.bytes -= s.bytes
		change(s)
		t.bytes += s.bytes
	}
}

func (all totals) trim(bytes int) {
	for _, t := range all {
		for t.bytes > bytes/len(all) {
			t.dropOldest()
		}
	}
}

func (t *tier) dropOldest() {
	if t.slots[t.floor] == nil {
		t.floor = math.MaxInt64
		for number := range t.slots {
			t.floor = min(t.floor, number)
		}
	}
	t.bytes -= t.slots[t.floor].bytes
	delete(t.slots, t.floor)
	t.floor++
}

func (s *slot) cell(key cellKey, r *timing.Record) *cell {
	const emptyCell, labelMap = 480, 340
	source := SourceOf(r)
	if s.cells[key] == nil && len(s.cells) >= cellsPerSlot {
		source, key.sourceKey = Source{Model: Other, Endpoint: Other, Instance: Other}, sourceKey{Other, Other, Other, ""}
	}
	if s.cells[key] == nil {
		s.cells[key], s.bytes = &cell{Source: source}, s.bytes+emptyCell+len(key.model)+2*len(key.labels)
		if source.Labels != nil {
			s.bytes += labelMap
		}
	}
	return s.cells[key]
}

func (s *slot) addEngine(instance string, tally *EngineTally) {
	const emptyTally = 480
	if s.engines == nil {
		s.engines = map[string]*EngineTally{}
	}
	if s.engines[instance] == nil {
		s.engines[instance], s.bytes = new(EngineTally), s.bytes+emptyTally+len(instance)
	}
	sum := s.engines[instance]
	s.bytes -= sum.EdgeITL.Bytes()
	sum.merge(tally)
	s.bytes += sum.EdgeITL.Bytes()
}
