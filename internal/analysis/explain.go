package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Explanation is one request, with the others that it waited for and that waited for it.
type Explanation struct {
	Request    *record.Request `json:"request"`
	WaitedFor  []Other         `json:"waited_for"`
	StalledFor []Other         `json:"stalled_for,omitempty"` // in its longest gap between tokens
	// Delayed are the streams that waited longest for its prompt, of Victims in all.
	Delayed []Other `json:"delayed,omitempty"`
	Victims int     `json:"victims"`
	// MoreVictims says that there were others, whose records name only the prompts that they waited for longest.
	MoreVictims bool `json:"more_victims,omitempty"`
	// AdapterLoad is the part of its unexplained time in which an adapter was being loaded.
	AdapterLoad float64 `json:"adapter_load_ms,omitempty"`
	// Lost is its TTFT beyond what is healthy, by the causes that findings have.
	Lost map[string]float64 `json:"lost_ms,omitempty"`
	// Replica is the instance that served it, if the records are of several.
	Replica string `json:"replica,omitempty"`
	// CachedOn is the replica that had its prompt's elsewhere tokens.
	CachedOn string  `json:"cached_on,omitempty"`
	Halves   *Halves `json:"halves_ms,omitempty"`
	// AlsoMatching are the timing ids of earlier requests with the same id.
	AlsoMatching []string `json:"also_matching,omitempty"`
	Warnings     []string `json:"warnings"`
}

// Halves split the TTFT of a request that one engine computed the prompt of, and another the output. With the time in a balancer
// they add up to it. Transfer is inferred: it is the time in which the second engine had room, and did not take the request in.
type Halves struct {
	Prefill    float64 `json:"prefill"`
	Transfer   float64 `json:"transfer"`
	FirstToken float64 `json:"first_token"`
}

// Other is another request, and how long one of the two waited for the other's prompt.
type Other struct {
	ID     string            `json:"id,omitempty"` // absent outside the scope of a report, where only the sender is named
	Ms     float64           `json:"ms"`
	Found  bool              `json:"found"` // it is in the records; the rest is absent if not
	Labels map[string]string `json:"labels,omitempty"`
	Stream bool              `json:"stream,omitempty"`
	Tokens *float64          `json:"prompt_tokens,omitempty"`
	// Estimated says that Tokens is from its request's bytes.
	Estimated bool `json:"estimated,omitempty"`
}

// Explain describes the latest of some of a table's records that has an id.
func Explain(t *store.Selection, records []*record.Request, id string) (*Explanation, error) {
	matches, err := Find(t.Joined(records), id)
	if matches == nil {
		return nil, cmp.Or(err, fmt.Errorf("none of the %d requests has %q as its timing, request, trace or response id; of a timing id, the first %d digits or more will do", len(t.All), id, store.LeastPrefix))
	}
	e := ExplainAll(t, matches[:1])[0]
	for _, earlier := range matches[1:min(len(matches), 21)] {
		e.AlsoMatching = append(e.AlsoMatching, earlier.ID)
	}
	return e, nil
}

// Find returns the records with an id of any kind, the latest first, or else the one whose timing id starts so.
func Find(records []*record.Request, id string) (matches []*record.Request, _ error) {
	hasID := store.HasID(id)
	for _, r := range budget.Paced(records) {
		if hasID(r) {
			matches = append(matches, r)
		}
	}
	exact := func(r *record.Request) bool { return r.HasID(store.PlainID(id)) }
	if slices.ContainsFunc(matches, exact) {
		matches = slices.DeleteFunc(matches, func(r *record.Request) bool { return !exact(r) })
	} else if len(matches) > 1 {
		return nil, fmt.Errorf("%d timing ids start with %q; give more of it", len(matches), id)
	}
	slices.SortStableFunc(matches, func(a, b *record.Request) int { return b.End().Compare(a.End()) })
	return matches, nil
}

// ExplainAll describes some of a table's requests.
func ExplainAll(t *store.Selection, records []*record.Request) (all []*Explanation) {
	diagnosis := sync.OnceValue(func() *diagnosis { return newDiagnosis(newData(t), Targets{}) })
	byRow, notes := map[*store.Row]*Explanation{}, t.Notes()
	for _, r := range records {
		e, row := &Explanation{Request: t.Confine(r), WaitedFor: others(t, r.WaitedFor), Warnings: slices.Clip(notes)}, t.Find(r.ID)
		if r.Stall != nil && r.Stall.WaitedFor != nil {
			e.StalledFor = others(t, r.Stall.WaitedFor)
		}
		if row != nil && row.TTFT.Known() {
			e.addLosses(diagnosis(), row)
		}
		if row != nil {
			e.addReplicas(t, row)
		}
		all, byRow[row] = append(all, e), e
	}
	addVictims(t, byRow)
	return all
}

func (e *Explanation) addLosses(g *diagnosis, r *store.Row) {
	l, before := g.lossOf(r), loss{}
	if half := g.PrefillOf(r); half != nil && r.Phase(record.RemotePrefill) > 0 {
		before = g.lossOfPrefill(half)
		prefill, transfer := r.Phase(record.RemotePrefill), l.ttft[kvTransfer]+l.signs[notTakenIn]
		rest := float64(r.TTFT) - prefill - transfer - r.Phase(record.Router) - r.Phase(record.Buffering)
		e.Halves = &Halves{stats.Round(prefill), stats.Round(transfer), stats.Round(rest)}
	}
	e.Lost = map[string]float64{}
	for c, ms := range l.ttft {
		if ms += before.ttft[c]; ms >= 1 {
			e.Lost[causeNames[c]] = stats.Round(ms)
		}
	}
	e.AdapterLoad = e.Lost[causeNames[adapterLoad]]
}

func (e *Explanation) addReplicas(t *store.Selection, r *store.Row) {
	if len(t.Servers) > 1 && !t.IsFront(r) {
		e.Replica = t.Kind(r).Instance
	}
	if other := t.CachedOn(r); other != nil {
		e.CachedOn = t.Kind(other).Instance
	}
}

func others(t *store.Selection, waits []record.Wait) []Other {
	list := []Other{}
	for _, w := range waits {
		list = append(list, newOther(t, w.ID, w.Ms, t.Find(w.ID)))
	}
	return list
}

func newOther(t *store.Selection, id string, ms float64, r *store.Row) Other {
	switch {
	case !t.Shows(r):
		return Other{Ms: ms, Found: r != nil, Labels: t.Senders().Of(r)}
	case r == nil:
		return Other{ID: id, Ms: ms}
	}
	return Other{id, ms, true, t.Labels(r), r.Stream, stats.Figure(float64(r.Size())), !r.Prompt.Known() && r.Size().Known()}
}

func addVictims(t *store.Selection, culprits map[*store.Row]*Explanation) {
	for _, r := range budget.Paced(slices.Concat(t.All, t.Open)) {
		for _, w := range t.Waits(r) {
			if e := culprits[t.Culprit(w)]; e != nil {
				e.Delayed = append(e.Delayed, newOther(t, r.ID.String(), stats.Round(float64(w.Ms)), r))
			}
		}
	}
	for _, e := range culprits {
		slices.SortStableFunc(e.Delayed, func(a, b Other) int { return cmp.Compare(b.Ms, a.Ms) })
		var named float64
		for _, victim := range e.Delayed {
			named += victim.Ms
		}
		e.MoreVictims = named < 0.9*stats.ValueOf(e.Request.DelayedOthers).Or(0)
		e.Victims, e.Delayed = len(e.Delayed), slices.DeleteFunc(e.Delayed, func(victim Other) bool { return victim.ID == "" })
		e.Delayed = e.Delayed[:min(len(e.Delayed), listedParties)]
	}
}
