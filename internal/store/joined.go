package store

import (
	"cmp"
	"slices"
	"unique"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// This file makes one request of its hops. It goes by lengths of time alone, since the proxies' clocks may differ. The replica's
// row is kept, and grows at its start, so that its instants in the engine stay as they were.

// addBefore puts time before all that a row has.
func (r *Row) addBefore(p record.Phase, ms stats.Value) {
	if !ms.Known() {
		return
	}
	r.Start -= float64(ms)
	r.Duration += ms
	r.addToTTFT(p, ms)
}

func (r *Row) addToTTFT(p record.Phase, ms stats.Value) {
	r.Phases[p], r.TTFT, r.Causes.Outside = stats.Value(r.Phase(p))+ms, r.TTFT+ms, r.Causes.Outside+ms
}

func (t *Table) addPrefill(r, prefill *Row) {
	t.hops.into[prefill.number], t.hops.prefill[r.number] = r, prefill
	t.takeLabels(prefill, r)
	t.takeLabels(r, prefill)
}

func (t *Table) takeLabels(r, from *Row) {
	for name, c := range t.labels {
		if value := c.get(from.number); value != "" {
			t.setLabel(r, label{name, value})
		}
	}
}

// addFront gives a row what a front saw beyond it. The two end together, so the difference of their durations was spent before
// the replica had the request, and what is left of the difference of their TTFTs after it had sent the token.
func (t *Table) addFront(r, front *Row) {
	t.hops.into[front.number], t.hops.fronts[r.number] = r, append(t.hops.fronts[r.number], front)
	if t.takeLabels(r, front); t.PrefillOf(r) != nil {
		t.takeLabels(t.PrefillOf(r), front)
	}
	ended := t.Kind(r).Outcome != "" && t.Kind(front).Outcome != ""
	switch longer := max(0, front.Duration-r.Duration); {
	case r.TTFT.Known() && front.TTFT.Known():
		r.addHop(front, longer.If(EndToEnd(r)).If(EndToEnd(front)))
	case ended && r.OK && front.OK:
		r.addBefore(record.Router, longer)
	}
	if !ended {
		return
	}
	r.Blocked = max(stats.Value(r.Blocked.Or(0)), front.Blocked).If(front.Blocked)
	if kind := *t.Kind(r); !r.Failed && kind.Outcome != t.Kind(front).Outcome && (front.Failed || front.Aborted) {
		kind.Outcome = t.Kind(front).Outcome
		r.kind, r.OK, r.Aborted, r.Failed = t.internKind(unique.Make(kind)), false, front.Aborted, front.Failed
	}
}

// leastHeld is the shortest time for which a hop is said to have held a token back. It must also have held the next one.
const leastHeld = 20

// addHop splits the time by which a front's TTFT was longer. before is unknown unless both streams ran to their ends.
func (r *Row) addHop(front *Row, before stats.Value) {
	rest := max(0, front.TTFT-r.TTFT)
	take := func(ms float64) stats.Value {
		taken := min(rest, stats.Value(max(0, ms)))
		rest -= taken
		return taken
	}
	upload := take(front.Phase(record.Receive) - r.Phase(record.Receive))
	r.addBefore(record.Receive, upload)
	r.addToTTFT(record.Deliver, take(front.Phase(record.Deliver)))
	if held := rest - max(0, before-upload); before.Known() && held > stats.Value(max(leastHeld, 1.5*r.ITLMedian.Or(0))) {
		r.addToTTFT(record.Buffering, take(float64(held)))
	}
	if r.addBefore(record.Router, rest); before.Known() {
		r.Duration = max(front.Duration, r.TTFT)
	}
}

// Joined returns one record for each request that some records are of, with all that the table has found across proxies.
func (t *Table) Joined(records []*record.Request) []*record.Request {
	if t.hops.into == nil && t.sharing.abroad == nil {
		return records
	}
	joined, places := make([]*record.Request, 0, len(records)), map[*Row]int{}
	for _, r := range budget.Paced(records) {
		row := t.Find(r.ID)
		if row == nil {
			joined = append(joined, r)
			continue
		}
		row = cmp.Or(t.hops.into[row.number], row)
		if place, known := places[row]; !known {
			places[row], joined = len(joined), append(joined, t.joinedRecord(r, row))
		} else if row.ID == ParseID(r.ID) {
			joined[place] = t.joinedRecord(r, row)
		}
	}
	return joined
}

// joinedRecord is a row's, given that of any of its hops.
func (t *Table) joinedRecord(of *record.Request, row *Row) *record.Request {
	r, kind := *of, t.Kind(row)
	if row.ID != ParseID(of.ID) {
		r = t.outlineOf(of, row)
	}
	if f := t.Fates(row); f[record.Elsewhere] > 0 || (r.Reuse == nil && f.Sum() > 0) {
		reuse := *cmp.Or(r.Reuse, &record.Reuse{ChangedAt: t.ChangedAt(t.computing(row))})
		reuse.Cached, reuse.New, reuse.Changed, reuse.Evicted = int(f[record.Cached]), int(f[record.New]), int(f[record.Changed]), int(f[record.Evicted])
		if reuse.Unexplained, reuse.Elsewhere, r.Reuse = int(f[record.UnexplainedMiss]), int(f[record.Elsewhere]), &reuse; reuse.Changed == 0 {
			reuse.ChangedAt = nil
		}
	}
	r.Time, r.Hops = Time(row.Start), nil
	for _, front := range slices.Backward(t.hops.fronts[row.number]) {
		r.Hops = append(r.Hops, record.Hop{Role: record.FrontHop, ID: front.ID.String(), Instance: t.Kind(front).Instance})
	}
	if p := t.PrefillOf(row); p != nil {
		r.Hops = append(r.Hops, record.Hop{Role: record.PrefillHop, ID: p.ID.String(), Instance: t.Kind(p).Instance})
	}
	if r.Hops == nil {
		return &r
	}
	if of.Outcome != kind.Outcome { // it is that of another hop
		r.Status = 0
	}
	figure := func(v stats.Value) *float64 { return stats.Figure(float64(v)) }
	r.Labels, r.Outcome, r.TTFT, r.Duration = t.Labels(row), kind.Outcome, figure(row.TTFT), figure(row.Duration)
	if !row.TTFT.Known() {
		return &r
	}
	p, c := row.Phases, row.Causes
	r.Phases = &record.Phases{
		Router: figure(p[record.Router]), RemotePrefill: figure(p[record.RemotePrefill]), Receive: figure(p[record.Receive]), Forward: figure(p[record.Forward]),
		Frontend: figure(p[record.Frontend]), StepWait: figure(p[record.StepWait]), Engine: figure(p[record.InEngine]), Queue: figure(p[record.Queue]),
		Prefill: figure(p[record.Prefill]), Other: figure(p[record.RestOfEngine]), Withheld: figure(p[record.Withheld]), Deliver: figure(p[record.Deliver]),
		Buffering: figure(p[record.Buffering]),
	}
	if c.Outside.Known() {
		r.Causes = &record.Causes{
			OwnPrompt: figure(c.Own), OtherPrompts: figure(c.Others), PlainSteps: figure(c.Plain), NoRoom: figure(c.NoRoom),
			OutsideEngine: stats.Round(float64(c.Outside)), Unexplained: stats.Round(float64(c.Unexplained)),
		}
	}
	r.FirstChunk, r.FirstAnswer, r.Gap = figure(stats.Value(row.Chunk()-row.Start+row.Phase(record.Buffering)+row.Phase(record.Deliver))), nil, figure(row.TTFT-row.FirstStep)
	return &r
}

// outlineOf stands in for a replica's record that the reader did not keep, from another hop's and from its row.
func (t *Table) outlineOf(other *record.Request, row *Row) record.Request {
	kind := t.Kind(row)
	r := record.Request{
		V: other.V, Kind: record.RequestKind, ID: row.ID.String(), ResponseID: other.ResponseID, RequestID: other.RequestID, TraceID: other.TraceID,
		Endpoint: kind.Endpoint, Model: kind.Model, Instance: kind.Instance, Dialect: kind.Dialect, StepClock: kind.StepClock, Stream: row.Stream,
		Status: other.Status, RequestBytes: other.RequestBytes, InFlight: int(row.InFlight),
		FirstStep: stats.Figure(float64(row.FirstStep)), DelayedOthers: stats.Figure(float64(row.DelayedOthers)), TPOT: stats.Figure(float64(row.TPOT)),
	}
	if kind.Outcome == "" {
		r.Kind = record.RunningKind
	}
	if other.Asked == nil || other.Asked.KVTransfer != record.SendsKV {
		r.Tokens, r.FinishReason, r.Asked = other.Tokens, other.FinishReason, other.Asked
	}
	if row.Asks&record.AsksKV != 0 {
		asked := *cmp.Or(r.Asked, new(record.Asked))
		asked.KVTransfer, r.Asked = record.ReceivesKV, &asked
	}
	for _, w := range t.Waits(row) {
		wait := record.Wait{Ms: stats.Round(float64(w.Ms))}
		if culprit := t.Culprit(w); culprit != nil {
			wait.ID = culprit.ID.String()
		}
		r.WaitedFor = append(r.WaitedFor, wait)
	}
	return r
}
