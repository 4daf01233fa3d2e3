package plan

import (
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// UnknownRouting is that of one replica's records, and of those that fit none of the routings.
const UnknownRouting model.Routing = "unknown"

// A routing is inferred if it would have made this share of at least so many choices. Chance makes half, or fewer.
// The rest allows for requests that came together, and for a router's own exceptions.
const leastAgreement, leastChoices = 0.85, 20

// inferRouting returns the routing that would have sent the requests where they went. One that goes by load takes turns
// while the replicas are idle, so taking turns is tried first.
func (w *workload) inferRouting() model.Routing {
	if len(w.servers) == 1 {
		return UnknownRouting
	}
	fits := func(agreed stats.Average) bool {
		return agreed.Weight >= leastChoices && agreed.Mean() >= leastAgreement
	}
	switch {
	case fits(w.wentInTurn()):
		return model.RoundRobin
	case w.blindToPrefixes() == "" && fits(w.stayedTogether()):
		return model.Prefix
	case fits(w.wentToTheIdlest()):
		return model.LeastRequests
	default:
		return UnknownRouting
	}
}

func vote(votes *stats.Average, agrees bool) {
	if votes.Weight++; agrees {
		votes.Sum++
	}
}

// wentInTurn counts the requests whose replica had its previous one a whole round before.
func (w *workload) wentInTurn() (votes stats.Average) {
	round := w.replicasAtOnce()
	if round == 1 {
		return votes
	}
	for i := round; i < len(w.rows); i++ {
		vote(&votes, w.replicaOf(i) == w.replicaOf(i-round) && w.replicaOf(i) != w.replicaOf(i-1))
	}
	return votes
}

// stayedTogether counts the turns of conversations that went where the turn before did.
func (w *workload) stayedTogether() (votes stats.Average) {
	for i, link := range w.links {
		if w.continues[i] {
			vote(&votes, w.replicaOf(i) == w.replicaOf(int(link.Parent)))
		}
	}
	return votes
}

// wentToTheIdlest counts the requests whose replica had the fewest open, where at most half of them had.
func (w *workload) wentToTheIdlest() (votes stats.Average) {
	var open store.Rows
	counts := make([]int, len(w.servers))
	for i, r := range w.rows[:min(len(w.rows), calibrationRequests)].Each() {
		open = slices.DeleteFunc(open, func(other *store.Row) bool {
			ended := other.End() <= r.Start
			if ended {
				counts[w.replica[w.table.Server(other)]]--
			}
			return ended
		})
		fewest, idlest := slices.Min(counts), 0
		for _, count := range counts {
			if count == fewest {
				idlest++
			}
		}
		if 2*idlest <= len(counts) {
			vote(&votes, counts[w.replicaOf(i)] == fewest)
		}
		open = append(open, r)
		counts[w.replicaOf(i)]++
	}
	return votes
}
