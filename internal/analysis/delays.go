package analysis

import (
	"cmp"
	"slices"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const listedDelays = 20

// Delay is how long one sender's streams waited for another's prompts, which may be its own.
type Delay struct {
	// By and To are as in a Party. By is nil for prompts that are not in the records.
	By      map[string]string `json:"by"`
	To      map[string]string `json:"to"`
	Ms      float64           `json:"ms"`
	Streams int               `json:"streams"`
	Worst   string            `json:"worst,omitempty"` // the timing id of the prompt that one of them waited for longest

	longest stats.Value
	last    *store.Row
}

// Delays says who delays whom among the selected streams, the longest first. Each names only the five
// prompts that it waited for longest.
func Delays(t *store.Selection) []Delay {
	type pair struct {
		by, to  string
		unknown bool
	}
	senders := t.Senders()
	places, delays := map[pair]int{}, []Delay{}
	for _, victim := range t.WithRunning().Each() {
		for _, w := range t.Waits(victim) {
			culprit := t.Culprit(w)
			pair := pair{senders.Key(culprit), senders.Key(victim), culprit == nil}
			if _, known := places[pair]; !known {
				d := Delay{To: senders.Of(victim)}
				if culprit != nil {
					d.By = senders.Of(culprit)
				}
				places[pair], delays = len(delays), append(delays, d)
			}
			if !t.Shows(culprit) {
				culprit = nil
			}
			delays[places[pair]].add(victim, culprit, w.Ms)
		}
	}
	slices.SortStableFunc(delays, func(a, b Delay) int { return cmp.Compare(b.Ms, a.Ms) })
	return delays[:min(len(delays), listedDelays)]
}

func (d *Delay) add(victim, culprit *store.Row, ms stats.Value) {
	d.Ms = stats.Round(d.Ms + float64(ms))
	if victim != d.last {
		d.last, d.Streams = victim, d.Streams+1
	}
	if culprit != nil && ms > d.longest {
		d.longest, d.Worst = ms, culprit.ID.String()
	}
}
