package plan

import (
	"slices"
	"sort"

	"ttftproxy/internal/model"
)

// withClients is the pace of so many, who pause as those of the recording did.
func (w *workload) withClients(count int) pace {
	return pace{load: 1, clients: count, pause: w.pace.pause}
}

// maxClients doubles their number until a target is missed, and then bisects.
func (s search) maxClients(fleet model.Fleet) int {
	misses := func(clients int) bool { return !s.row(fleet, s.withClients(clients), 0).Meets }
	good, bad := 0, 1
	for ; !misses(bad); good, bad = bad, 2*bad {
		if bad >= MostClients {
			return MostClients
		}
	}
	return good + sort.Search(bad-good-1, func(i int) bool { return misses(good + 1 + i) })
}

// around simulates the number of clients that was asked for, and some near the most that meet the targets.
func (s search) around(fleet model.Fleet, asked, most int) (rows []LoadRow) {
	counts := []int{asked, max(1, most/2), max(1, most), min(most+1, MostClients), min(max(1, 2*most), MostClients)}
	slices.Sort(counts)
	for _, clients := range slices.Compact(counts) {
		rows = append(rows, s.row(fleet, s.withClients(clients), 0))
	}
	return rows
}
