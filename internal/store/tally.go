package store

import (
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// Tally adds up some requests. Every view's figures come from one.
type Tally struct {
	From, To        float64 // the first start and the last end
	Ended, Running  int
	Outcomes        map[record.Outcome]int
	TTFT, TPOT, E2E stats.Times
	ITL             record.Histogram
	InChunks        int // of the TPOTs
	Phases          [record.PhaseCount]stats.Average
	// Causes are sums over the Explained streams, whose steps the ledger saw.
	Explained      int
	Causes         [record.NoLedger]float64
	Caused         stats.Average // what other streams waited for these prompts
	Prompt, Output stats.Average // tokens, of those that have ended
	Fates          Fates         // of the prompts that have reuse
}

func (t *Tally) add(r *Row, outcome record.Outcome, gaps packedGaps, fates Fates) {
	t.span(r.Start, r.End())
	t.Fates.Add(fates)
	if outcome == "" {
		t.Running++
	} else {
		t.addOutcome(outcome, 1)
		t.Prompt.Add(r.Prompt)
		t.Output.Add(r.Output)
	}
	t.TTFT.Add(r.TTFT)
	t.TPOT.Add(r.TPOT)
	t.E2E.Add(EndToEnd(r))
	t.Caused.Add(r.DelayedOthers)
	gaps.addTo(&t.ITL)
	if r.CountedInChunks() && r.TPOT.Known() {
		t.InChunks++
	}
	for p, ms := range r.Phases {
		t.Phases[p].Add(ms.If(r.TTFT))
	}
	if r.Explained() {
		t.Explained++
		for c, ms := range r.Causes.Values() {
			t.Causes[c] += ms.Or(0)
		}
	}
}

func (t *Tally) span(from, to float64) {
	if t.Ended+t.Running == 0 {
		t.From, t.To = from, to
	}
	t.From, t.To = min(t.From, from), max(t.To, to)
}

func (t *Tally) addOutcome(outcome record.Outcome, n int) {
	if t.Outcomes == nil {
		t.Outcomes = map[record.Outcome]int{}
	}
	t.Outcomes[outcome] += n
	t.Ended += n
}

func (t *Tally) merge(o *Tally) {
	if o.Ended+o.Running == 0 {
		return
	}
	t.span(o.From, o.To)
	for outcome, n := range o.Outcomes {
		t.addOutcome(outcome, n)
	}
	t.Running, t.InChunks, t.Explained = t.Running+o.Running, t.InChunks+o.InChunks, t.Explained+o.Explained
	t.TTFT.Merge(&o.TTFT)
	t.TPOT.Merge(&o.TPOT)
	t.E2E.Merge(&o.E2E)
	t.ITL.Merge(o.ITL)
	t.Caused.Merge(o.Caused)
	t.Fates.Add(o.Fates)
	t.Prompt.Merge(o.Prompt)
	t.Output.Merge(o.Output)
	for p, ms := range o.Phases {
		t.Phases[p].Merge(ms)
	}
	for c, ms := range o.Causes {
		t.Causes[c] += ms
	}
}

// Failed counts the requests that did.
func (t *Tally) Failed() (failed int) {
	for outcome, n := range t.Outcomes {
		if outcome.Failed() {
			failed += n
		}
	}
	return failed
}

// EngineTally adds up some engine lines.
type EngineTally struct {
	TTFT, ITL                 stats.Average
	Running, Waiting, KVUsage stats.Average
	EdgeITL                   record.Histogram
}

func (t *EngineTally) add(in *Interval, edgeGaps packedGaps) {
	t.TTFT.Merge(in.TTFT.Average())
	t.ITL.Merge(in.ITL.Average())
	t.Running.Add(in.Running)
	t.Waiting.Add(in.Waiting)
	t.KVUsage.Add(in.KVUsage)
	edgeGaps.addTo(&t.EdgeITL)
}

func (t *EngineTally) merge(o *EngineTally) {
	t.TTFT.Merge(o.TTFT)
	t.ITL.Merge(o.ITL)
	t.Running.Merge(o.Running)
	t.Waiting.Merge(o.Waiting)
	t.KVUsage.Merge(o.KVUsage)
	t.EdgeITL.Merge(o.EdgeITL)
}
