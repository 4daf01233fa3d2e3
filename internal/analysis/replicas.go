package analysis

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Replica is the selected requests of one engine among several.
type Replica struct {
	Instance string `json:"instance"`
	Summary
	Failed int `json:"failed"`
	// Queue is the mean number of requests that waited in the engine.
	Queue *float64 `json:"engine_waiting,omitempty"`
	// LastHeard is when its latest line ended, up to the window's end. An idle replica writes none.
	LastHeard time.Time `json:"last_heard"`
	Odd       *Oddity   `json:"odd,omitempty"`
}

// replicas is nil unless the selection is of several. The odd ones come first, and otherwise they are in the order of their names.
func (d *data) replicas(span *store.Tally) []Replica {
	servers := d.SelectedServers()
	if len(servers) < 2 {
		return nil
	}
	tallies, rows := d.ByInstance(), d.ByServer(d.WithRunning())
	var all []Replica
	var members []*member
	for _, server := range servers {
		tally, lines := cmp.Or(tallies[server.Instance], new(store.Tally)), server.Between(span.From, span.To)
		if tally.Ended+tally.Running+len(lines) == 0 || server.IsFront() {
			continue
		}
		r := Replica{Instance: server.Instance, Summary: Summarize(tally), Failed: tally.Failed()}
		var queue stats.Average
		heard := tally.To
		for _, in := range lines {
			queue.Add(in.Waiting)
			heard = max(heard, in.End)
		}
		if r.LastHeard = store.Time(min(heard, span.To)); !d.Summed { // its lines are then only of the worst stretches
			r.Queue = stats.Figure(queue.Mean())
		}
		all, members = append(all, r), append(members, &member{Tally: tally, rows: rows[server], serves: d.serves(server, rows[server])})
	}
	if len(all) < 2 {
		return nil
	}
	d.findOddities(members)
	for i, m := range members {
		all[i].Odd = m.odd
	}
	slices.SortFunc(all, func(a, b Replica) int {
		return cmp.Or(len(a.Instance)-len(b.Instance), strings.Compare(a.Instance, b.Instance)) // so that 9 comes before 10
	})
	odd := slices.DeleteFunc(slices.Clone(all), func(r Replica) bool { return r.Odd == nil })
	return append(odd, slices.DeleteFunc(all, func(r Replica) bool { return r.Odd != nil })...)
}

// serves names a replica's models, by its metrics or else by its replies.
func (d *data) serves(server *store.Server, rows store.Rows) string {
	models := server.Models
	if len(models) == 0 {
		models = map[string]bool{}
		for _, r := range rows.Each() {
			models[d.Kind(r).Model] = true
		}
		delete(models, "")
	}
	return strings.Join(slices.Sorted(maps.Keys(models)), "\x00")
}
