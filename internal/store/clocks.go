package store

import (
	"cmp"
	"slices"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// align moves all times to the clock of the front that has most requests, and reports whether any request was joined to go by.
func (t *Table) align(fronts, inner, prefills Rows) bool {
	whole := slices.DeleteFunc(slices.Clone(fronts), func(front *Row) bool { return !t.joined(front) || !front.OK || !t.whole(front).OK })
	counts := map[*Server]int{}
	for _, front := range whole {
		counts[t.Server(front)]++
	}
	if len(whole) == 0 {
		return false
	}
	busiest := slices.MaxFunc(t.Servers, func(a, b *Server) int { return counts[a] - counts[b] })
	t.move(inner, func(ahead func(*Row, float64)) {
		for _, front := range whole.Each() {
			if r := t.whole(front); t.Server(front) == busiest {
				ahead(r, r.Start-front.Start)
			}
		}
	})
	t.move(fronts, func(ahead func(*Row, float64)) {
		for _, front := range whole.Each() {
			if t.Server(front) != busiest {
				ahead(front, front.Start-t.whole(front).Start)
			}
		}
	})
	t.move(prefills, func(ahead func(*Row, float64)) {
		for _, p := range prefills.Each() {
			if r := t.hops.into[p.number]; r != nil {
				ahead(p, p.Start-r.Start-r.Phase(record.Router))
			}
		}
	})
	return true
}

// move sets back each server of some rows by the median of how far ahead its rows are said to be.
func (t *Table) move(rows Rows, measure func(ahead func(r *Row, ms float64))) {
	skews, shifts := map[*Server]*stats.Times{}, map[*Server]float64{}
	measure(func(r *Row, ms float64) {
		skews[t.Server(r)] = cmp.Or(skews[t.Server(r)], new(stats.Times))
		skews[t.Server(r)].Add(stats.Value(ms))
	})
	for server, times := range skews {
		shifts[server] = -stats.Round(times.Quantile(0.5))
		server.shift(shifts[server])
	}
	for _, r := range rows.Each() {
		r.Start += shifts[t.Server(r)]
	}
}

// shift moves all that a server has recorded but its requests.
func (s *Server) shift(ms float64) {
	by := time.Duration(ms * float64(time.Millisecond))
	for _, in := range s.Intervals {
		if in.End += ms; in.Started > 0 {
			in.Started += ms
		}
	}
	for i := range s.Pages {
		s.Pages[i].From, s.Pages[i].To = s.Pages[i].From+ms, s.Pages[i].To+ms
	}
	for i := range s.Holes {
		s.Holes[i].From, s.Holes[i].To = s.Holes[i].From+ms, s.Holes[i].To+ms
	}
	for i := range s.Events {
		s.Events[i].Time = s.Events[i].Time.Add(by)
	}
	for i, line := range s.Ledger {
		s.Ledger[i] = new(*line) // others may have it too
		s.Ledger[i].Time = line.Time.Add(by)
	}
}
