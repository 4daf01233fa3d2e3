package plan

import (
	"cmp"
	"fmt"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/store"
)

const mostReplicas = 1000

// Fleet is how many replicas a plan is for, and how requests reach them.
type Fleet struct {
	Replicas int `json:"replicas"`
	// Routing is simulated if it was set, or the number of replicas changes. Otherwise each request stays on its recorded replica.
	Routing       model.Routing `json:"routing"`
	RoutingSource string        `json:"routing_source"`

	RecordedReplicas int           `json:"recorded_replicas"`
	RecordedRouting  model.Routing `json:"recorded_routing"` // inferred, or UnknownRouting

	borrowed bool // the requests are of another recording, and had none of these replicas
}

func (w *workload) fleetFor(q Question) Fleet {
	f := Fleet{Routing: model.RoundRobin, RoutingSource: assumed, RecordedReplicas: w.replicasAtOnce(), RecordedRouting: w.inferRouting()}
	f.Replicas = cmp.Or(q.Replicas, f.RecordedReplicas)
	if q.Routing != "" {
		f.Routing, f.RoutingSource = q.Routing, given
	} else if f.RecordedRouting != UnknownRouting {
		f.Routing, f.RoutingSource = f.RecordedRouting, fromRecords
	}
	return f
}

// ReplicasText is as in "1 replica" or "3 replicas".
func ReplicasText(count int) string {
	if count == 1 {
		return "1 replica"
	}
	return fmt.Sprint(count, " replicas")
}

// RoutingIsSet reports whether the question gave it.
func (f Fleet) RoutingIsSet() bool { return f.RoutingSource == given }

// Rerouted reports whether requests may go to other replicas than they did.
func (f Fleet) Rerouted() bool {
	return f.Replicas != f.RecordedReplicas || f.RoutingIsSet() || (f.borrowed && f.Replicas > 1)
}

func (f Fleet) of(w *workload, server model.Server) model.Fleet {
	if !f.Rerouted() && !f.borrowed {
		return w.asRecorded(server)
	}
	return model.Fleet{Server: server, Replicas: f.Replicas, Routing: f.Routing}
}

func (w *workload) hadHits() bool { return w.rows.Average(w.table.Hits).Sum > 0 }

// blindToPrefixes says why it is not known what any two prompts share, or is empty if it is.
func (w *workload) blindToPrefixes() string {
	switch {
	case !slices.ContainsFunc(w.rows, func(r *store.Row) bool { return r.HasReuse }):
		return "the records do not say what each prompt repeats"
	case len(w.servers) > 1 && !w.table.SharesKey():
		return "the proxies have no label_key in common, so nothing shows what prompts on different replicas share"
	default:
		return ""
	}
}

// warnOfChangedFleet says what a prediction for some replicas rests on.
func (p *Plan) warnOfChangedFleet(w *workload, f Fleet) {
	if !f.Rerouted() {
		return
	}
	if f.RoutingSource == assumed && f.Replicas > 1 {
		p.warn("the records do not show how requests are routed, so they are sent to the replicas in turn; say how with --set routing=")
	}
	switch blind := w.blindToPrefixes(); {
	case blind == "" || !w.hadHits():
	case w.links == nil:
		p.warn("%s, so each keeps its recorded hits on whichever replica it is sent to", blind)
	default:
		p.warn("%s; they are taken to share nothing, which gives too few hits", blind)
	}
}
