package plan

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"ttftproxy/internal/model"
)

// Sizing is how many replicas meet some targets, at the plan's load.
type Sizing struct {
	// MinReplicas is the fewest, with the plan's routing. It is 0 if the most that were tried do not.
	MinReplicas int `json:"min_replicas"`
	// MinReplicasByPrefix is given if routing by prefix takes fewer.
	MinReplicasByPrefix int `json:"min_replicas_by_prefix,omitempty"`
	// Sizes are those that were tried, the smallest first.
	Sizes []SizeRow `json:"fleet_sizes"`
}

// SizeRow is the latency on some replicas, under a load that goes on.
type SizeRow struct {
	Replicas int `json:"replicas"`
	LoadRow
}

func (p *Plan) addSizing(m *simulation, s search) {
	server, fleet := p.Settings.server(m.costs.Costs), p.Fleet
	p.MinReplicas, p.Sizes = s.minReplicas(fleet, server, p.Load)
	fleet.Replicas = cmp.Or(p.MinReplicas, p.Sizes[len(p.Sizes)-1].Replicas)
	p.warnOfChangedFleet(m.workload, fleet)
	if p.MinReplicas == 1 || fleet.Routing == model.Prefix || m.blindToPrefixes() != "" || !m.hadHits() {
		return
	}
	fleet.Routing, fleet.RoutingSource = model.Prefix, given
	if fewest, _ := s.minReplicas(fleet, server, p.Load); fewest < p.MinReplicas || p.MinReplicas == 0 {
		p.MinReplicasByPrefix = fewest
	}
}

// minReplicas doubles a fleet until it meets the targets, and then bisects. It gives up where each replica has the lowest load
// that is searched, since what is left of the latency is then each request's own.
func (s search) minReplicas(fleet Fleet, server model.Server, load float64) (fewest int, sizes []SizeRow) {
	most := min(mostReplicas, int(math.Ceil(float64(fleet.RecordedReplicas)*max(1, load)/lowestLoad)))
	tried := map[int]LoadRow{}
	meets := func(replicas int) bool {
		fleet.Replicas = replicas
		simulated := fleet.of(s.workload, server)
		tried[replicas] = s.row(simulated, load, s.fullLoad(simulated))
		return tried[replicas].Meets
	}
	tooFew, fewest := 0, fleet.Replicas
	for fewest > 0 && !meets(fewest) {
		if tooFew, fewest = fewest, min(2*fewest, most); tooFew >= most {
			fewest = 0
		}
	}
	for fewest > tooFew+1 {
		if middle := (tooFew + fewest) / 2; meets(middle) {
			fewest = middle
		} else {
			tooFew = middle
		}
	}
	for _, replicas := range slices.Sorted(maps.Keys(tried)) {
		sizes = append(sizes, SizeRow{replicas, tried[replicas]})
	}
	return fewest, sizes
}
