package plan

import (
	"cmp"
	"maps"
	"slices"

	"ttftproxy/internal/model"
)

// Sizing is how many replicas meet some targets, at the plan's load or with its clients.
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

// SizedFleet is the fewest replicas that meet the targets, or else the most that were tried.
func (p *Plan) SizedFleet() Fleet {
	f := p.Fleet
	f.Replicas = cmp.Or(p.MinReplicas, p.Sizes[len(p.Sizes)-1].Replicas)
	return f
}

func (p *Plan) addSizing(m *simulation, s search) {
	server, fleet, at := p.Settings.server(m.costs.Costs), p.Fleet, pace{load: p.Load}
	if s.clients {
		at = p.pace
	}
	p.Sizing = new(Sizing)
	p.MinReplicas, p.Sizes = s.minReplicas(fleet, server, at)
	if fleet = p.SizedFleet(); fleet != p.Fleet {
		p.predict(m, fleet, at)
	}
	if p.MinReplicas == 1 || fleet.Routing == model.Prefix || m.blindToPrefixes() != "" || !m.hadHits() {
		return
	}
	fleet.Replicas, fleet.Routing, fleet.RoutingSource = p.Fleet.Replicas, model.Prefix, given
	if fewest, _ := s.minReplicas(fleet, server, at); fewest < p.MinReplicas || p.MinReplicas == 0 {
		p.MinReplicasByPrefix = fewest
	}
}

// minReplicas doubles a fleet until it meets the targets, and then bisects. It begins with one, since more replicas may lose more
// hits, and takes in the given number on its way. Beyond that it gives up once doubling a fleet that keeps up gains little.
func (s search) minReplicas(fleet Fleet, server model.Server, at pace) (fewest int, sizes []SizeRow) {
	tried, asked := map[int]LoadRow{}, fleet.Replicas
	meets := func(replicas int) bool {
		fleet.Replicas = replicas
		simulated := fleet.of(s.workload, server)
		if full := s.fullLoad(simulated); replicas >= asked || at.clients > 0 || at.load <= 2*full {
			tried[replicas] = s.row(simulated, at, full)
		}
		return tried[replicas].Meets
	}
	tooFew, fewest := 0, 1
	for !meets(fewest) {
		if fewest == mostReplicas || (tooFew > asked && tried[tooFew].keepsUp && s.miss(tried[fewest]) > 0.97*s.miss(tried[tooFew])) {
			fewest = 0
			break
		}
		if tooFew, fewest = fewest, min(2*fewest, mostReplicas); tooFew < asked {
			fewest = min(fewest, asked)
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

// miss is the highest ratio of a figure to its target.
func (s search) miss(row LoadRow) (ratio float64) {
	for i, t := range s.targets {
		ratio = max(ratio, row.Figures[i]/t.Limit)
	}
	return ratio
}
