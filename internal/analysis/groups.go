package analysis

import (
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Group is the requests with one value of a label. The value is empty for those that have none.
type Group struct {
	Value string `json:"value"`
	Summary
	Goodput *Goodput `json:"goodput,omitempty"`
}

func (d *data) groups(targets Targets, seconds float64) map[string][]Group {
	all := map[string][]Group{}
	for _, name := range d.GroupNames() {
		groups := d.By(name)
		goodput := d.goodput(targets, seconds, func(r *store.Row) string { return groups.Of(d.Value(r, name)) })
		for _, value := range groups.Values {
			all[name] = append(all[name], Group{value, Summarize(groups.Tallies[value]), goodput[value]})
		}
	}
	return all
}

// Explained counts the streams of whose TTFT the ledger left no more than a tenth, or 10 ms, unexplained.
// The loading of an adapter is an explanation.
type Explained struct {
	Requests int     `json:"requests"`
	Streams  int     `json:"streams"` // that have a TTFT
	Share    float64 `json:"share"`
}

func (g *diagnosis) explained() *Explained {
	var e Explained
	for _, r := range g.Rows.Each() {
		if r.TTFT.Known() {
			e.Streams++
		}
		loading := stats.Value(g.norms[g.Server(r)].adapterLoads.between(r.Headers(), r.Chunk()))
		if r.Explained() && r.Causes.Unexplained-loading <= max(10, r.TTFT/10) {
			e.Requests++
		}
	}
	if e.Streams == 0 {
		return nil
	}
	e.Share = stats.Round(float64(e.Requests) / float64(e.Streams))
	return &e
}
