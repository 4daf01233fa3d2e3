package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	// The loads that are searched, as multiples of the recorded one.
	lowestLoad, highestLoad = 1.0 / 16, 64
	// lasting is how long, in milliseconds, a load must be borne. A short recording ends before a queue has grown.
	lasting = 300e3
	// mostCorrection is the factor by which a targeted figure, simulated as it was, may be off and still be corrected.
	mostCorrection = 2
)

// Capacity is how much load meets some targets.
type Capacity struct {
	Targets []Target `json:"slo"`
	// MaxLoad is the highest that the engine keeps up with and meets them at, for as long as it goes on. It is 0 if
	// there is none, and 64 if that still does.
	MaxLoad float64 `json:"max_load"`
	// Range repeats the search with the step costs raised and lowered by their uncertainty.
	Range struct {
		Low  float64 `json:"low"`
		High float64 `json:"high"`
	} `json:"max_load_range"`
	Sustained float64   `json:"max_sustained_load"` // the same as MaxLoad
	Loads     []LoadRow `json:"loads"`
	Sizing
}

// LoadRow is the latency at one load that goes on.
type LoadRow struct {
	Load float64 `json:"load"`
	Latencies
	Figures []float64 `json:"slo_ms"` // one for each target, corrected by the recording
	Meets   bool      `json:"meets"`
	keepsUp bool
}

// correction is how a figure of the recording compares with its simulation.
type correction struct{ recorded, simulated float64 }

// apply corrects a predicted figure by the ratio or by the difference, whichever promises less.
func (c correction) apply(predicted float64) float64 {
	return max(predicted*c.recorded/c.simulated, predicted+c.recorded-c.simulated)
}

// search looks for the highest load that meets some targets.
type search struct {
	*workload
	targets     []Target
	corrections []correction // one for each
}

// addCapacity declines if a targeted figure is far from its simulation.
func (p *Plan) addCapacity(m *simulation, targets []Target) error {
	s := search{workload: m.workload, targets: targets}
	for _, t := range targets {
		c := correction{t.Of(m.summarize(m.recorded(), t.Where)), t.Of(m.summarize(m.asItWas, t.Where))}
		switch ratio := c.recorded / c.simulated; {
		case math.IsNaN(ratio):
			return fmt.Errorf("no request has a figure for the target %s", t.Name())
		case max(ratio, 1/ratio) > mostCorrection:
			p.Declined = fmt.Sprintf("But its %s was %.0f ms, and is simulated as %.0f, so no load can be given for that target.", t.Name(), c.recorded, c.simulated)
			return nil
		}
		s.corrections = append(s.corrections, c)
	}
	p.Capacity = s.capacity(p.Fleet.of(m.workload, p.Settings.server(m.costs.Costs)), m.costs)
	p.addSizing(m, s)
	if p.MaxLoad > 0 && p.MaxLoad != p.Load {
		p.predict(m, p.Fleet, p.MaxLoad)
	}
	return nil
}

func (s search) capacity(fleet model.Fleet, costs *Costs) *Capacity {
	c := &Capacity{Targets: s.targets}
	scaled := func(decode, prefill float64) model.Fleet {
		other := fleet
		other.Costs = costs.Scaled(decode, prefill)
		return other
	}
	c.MaxLoad = s.maxLoad(fleet)
	c.Sustained = c.MaxLoad
	doubt := func(i Interval) float64 { return max(0.05, stats.ValueOf(i.High).Or(2*i.Value)/i.Value-1) }
	decode, prefill := 1+doubt(costs.DecodeStep), 1+doubt(costs.PrefillPerToken)
	c.Range.Low = min(c.MaxLoad, s.maxLoad(scaled(decode, prefill)))
	c.Range.High = max(c.MaxLoad, s.maxLoad(scaled(1/decode, 1/prefill)))
	loads := []float64{1}
	for _, factor := range []float64{0.5, 0.75, 1, 1.25, 1.5, 2} {
		loads = append(loads, hundredthsBelow(factor*cmp.Or(c.MaxLoad, 0.5)))
	}
	slices.Sort(loads)
	full := s.fullLoad(fleet)
	for _, load := range slices.Compact(loads) {
		c.Loads = append(c.Loads, s.row(fleet, load, full))
	}
	return c
}

func hundredthsBelow(v float64) float64 { return math.Floor(100*v+1e-9) / 100 }

// fullLoad is the load beyond which the queue only grows. It is found by giving the replicas a long run of the
// traffic all at once, and timing that.
func (w *workload) fullLoad(fleet model.Fleet) float64 {
	const stretches = 20
	run := 1000 * min(max(5, fleet.Replicas), 50) // requests, so that each replica's last few count for little
	sample := w
	if len(w.rows) > 2*run { // an even sample, in stretches so that a conversation's turns stay together
		var rows store.Rows
		for i := range stretches {
			rows = append(rows, w.rows[i*len(w.rows)/stretches:][:run/stretches]...)
		}
		sample = w.with(rows, nil)
	}
	var end float64
	count := len(sample.rows) * (1 + run/len(w.rows))
	fleet.Serve(count, sample.request, func(_ int, o model.Outcome) { end = max(end, stats.Value(o.Last).Or(0)) })
	return w.period() / float64(len(w.rows)) * float64(count) / end
}

// row simulates a load. The recording is repeated until it lasts, and a target must be met both then and for one round.
func (s search) row(fleet model.Fleet, load, fullLoad float64) LoadRow {
	rounds := max(1, min(int(math.Ceil(lasting*load/s.period())), calibrationRequests/len(s.rows)))
	latencies := s.simulate(fleet, load, rounds)
	row := LoadRow{Load: load, Latencies: s.summarize(latencies, nil), Meets: load <= fullLoad, keepsUp: load <= fullLoad}
	for i, t := range s.targets {
		figure := t.Of(s.summarize(latencies, t.Where))
		if rounds > 1 {
			figure = max(figure, t.Of(s.summarize(series{len(s.rows), latencies.at}, t.Where)))
		}
		figure = stats.Value(s.corrections[i].apply(figure)).Or(0)
		row.Figures, row.Meets = append(row.Figures, stats.Round(figure)), row.Meets && figure <= t.Limit
	}
	return row
}

// maxLoad brackets the load by doubling or halving, and then bisects to within 2%.
func (s search) maxLoad(fleet model.Fleet) float64 {
	full := s.fullLoad(fleet)
	meets := func(load float64) bool { return load <= full && s.row(fleet, load, full).Meets }
	good, bad := 1.0, 2.0
	for ; !meets(good); good, bad = good/2, good {
		if good <= lowestLoad {
			return 0
		}
	}
	for ; bad > 1 && meets(bad); good, bad = bad, 2*bad {
		if bad >= highestLoad {
			return highestLoad
		}
	}
	for bad > 1.02*good {
		switch middle := hundredthsBelow(math.Sqrt(good * bad)); {
		case middle <= good:
			return hundredthsBelow(good)
		case meets(middle):
			good = middle
		default:
			bad = middle
		}
	}
	return hundredthsBelow(good)
}
