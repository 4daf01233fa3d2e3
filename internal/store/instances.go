package store

import "ttftproxy/internal/budget"

// ByInstance adds up the selected requests of each proxy, however many there are.
func (s *Selection) ByInstance() map[string]*Tally {
	tallies := map[string]*Tally{}
	of := func(instance string) *Tally {
		if tallies[instance] == nil {
			tallies[instance] = new(Tally)
		}
		return tallies[instance]
	}
	for _, r := range s.WithRunning().Each() {
		s.addTo(of(s.Kind(r).Instance), r)
	}
	for _, c := range budget.Paced(s.cells) {
		of(s.older.value(c, ByInstance)).merge(&c.Tally)
	}
	return tallies
}
