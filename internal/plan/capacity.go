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
	// MostClients bounds their number.
	MostClients = 8192
	// lasting is how long, in milliseconds, a load must be borne. A short recording ends before a queue has grown.
	lasting = 300e3
	// mostCorrection is the factor by which a targeted figure, simulated as it was, may be off and still be corrected.
	mostCorrection = 2
)

// Limits are the most that can be borne for good: with the targets met or, if there are none, without a queue that only grows.
type Limits struct {
	Sustained     *float64 `json:"max_sustained_load,omitempty"`
	SustainedRate *float64 `json:"max_sustained_requests_per_s,omitempty"`
	// MaxConcurrency takes their place in a question about clients, if that has targets. It is 0 if even one misses them.
	MaxConcurrency *int `json:"max_concurrency,omitempty"`
}

// Capacity is how much load meets some targets.
type Capacity struct {
	// MaxLoad is the highest that the engine keeps up with and meets them at, for as long as it goes on. It is 0 if
	// there is none, and 64 if that still does.
	MaxLoad float64 `json:"max_load"`
	// Range repeats the search with the step costs raised and lowered by their uncertainty, and takes in the alternatives.
	Range struct {
		Low  float64 `json:"low"`
		High float64 `json:"high"`
	} `json:"max_load_range"`
	Loads []LoadRow `json:"loads"`
}

// LoadRow is the latency at one load that goes on.
type LoadRow struct {
	Load        float64 `json:"load"`
	Concurrency int     `json:"concurrency,omitempty"`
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
	// clients says that it is their number that is searched for. Each pauses as those of the recording did.
	clients bool
}

// correct declines if a targeted figure is far from its simulation. Other traffic than the recording's has nothing to be corrected by.
func (p *Plan) correct(m *simulation, targets []Target) (corrections []correction, _ error) {
	for _, t := range targets {
		c := correction{1, 1}
		if !m.borrowed {
			c = correction{t.Of(m.summarize(m.recorded(), t.Where)), t.Of(m.summarize(m.asItWas, t.Where))}
		} else if math.IsNaN(t.Of(m.summarize(m.shapes(), t.Where))) {
			c.recorded = math.NaN()
		}
		switch ratio := c.recorded / c.simulated; {
		case math.IsNaN(ratio):
			return nil, fmt.Errorf("no request has a figure for the target %s", t.Name())
		case max(ratio, 1/ratio) > mostCorrection:
			p.Declined = fmt.Sprintf("But its %s was %.0f ms, and is simulated as %.0f, so no load can be given for that target.", t.Name(), c.recorded, c.simulated)
			return nil, nil
		}
		corrections = append(corrections, c)
	}
	return corrections, nil
}

func (s search) limits(fleet model.Fleet) Limits {
	var load float64
	switch {
	case s.clients && len(s.targets) == 0:
		return Limits{}
	case s.clients:
		return Limits{MaxConcurrency: new(s.maxClients(fleet))}
	case len(s.targets) == 0:
		load = s.fullLoad(fleet)
	default:
		load = s.maxLoad(fleet)
	}
	return Limits{Sustained: stats.Figure(load), SustainedRate: stats.Figure(load * s.rate())}
}

// addCapacity shows what lies around the limits that were found for some targets.
func (p *Plan) addCapacity(m *simulation, s search) {
	fleet, highest := p.Fleet.of(m.workload, p.Settings.server(m.costs.Costs)), p.pace
	if s.clients {
		highest.clients = *p.MaxConcurrency
		p.Concurrencies = s.around(fleet, p.pace.clients, highest.clients)
	} else {
		highest = pace{load: *p.Sustained}
		p.Capacity = s.capacity(fleet, m.costs, highest.load)
		for _, a := range p.Alternatives {
			p.Range.Low, p.Range.High = min(p.Range.Low, *a.Sustained), max(p.Range.High, *a.Sustained)
		}
	}
	p.addSizing(m, s)
	if highest != p.pace && (highest.clients > 0 || (!s.clients && highest.load > 0)) {
		p.predict(m, p.Fleet, highest)
	}
}

func (s search) capacity(fleet model.Fleet, costs *Costs, maxLoad float64) *Capacity {
	c := &Capacity{MaxLoad: maxLoad}
	scaled := func(decode, prefill float64) model.Fleet {
		other := fleet
		other.Costs = costs.Scaled(decode, prefill)
		return other
	}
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
		c.Loads = append(c.Loads, s.row(fleet, pace{load: load}, full))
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
	fleet.MostRequests, fleet.MostPromptTokens = 0, 0
	count := len(sample.rows) * (1 + run/len(w.rows))
	fleet.Serve(count, sample.request, func(_ int, o model.Outcome) { end = max(end, stats.Value(o.Last).Or(0)) })
	return w.period() / float64(len(w.rows)) * float64(count) / end
}

// row simulates a pace. At a rate the recording is repeated until it lasts, and a target must be met both then and for one round.
// None may be refused.
func (s search) row(fleet model.Fleet, p pace, fullLoad float64) LoadRow {
	rounds, keepsUp := max(1, int(min(math.Ceil(lasting*p.load/s.period()), float64(calibrationRequests/len(s.rows))))), p.load <= fullLoad
	if p.clients > 0 {
		rounds, keepsUp = 1, true
	}
	latencies := s.simulate(fleet, p, rounds)
	row := LoadRow{Load: p.load, Concurrency: p.clients, Latencies: s.summarize(latencies, nil), keepsUp: keepsUp}
	row.Meets = keepsUp && row.RefusedShare == 0
	for i, t := range s.targets {
		figure := t.Of(s.summarize(latencies, t.Where))
		if rounds > 1 {
			figure = max(figure, t.Of(s.summarize(series{count: len(s.rows), at: latencies.at}, t.Where)))
		}
		figure = stats.Value(s.corrections[i].apply(figure)).Or(0)
		row.Figures, row.Meets = append(row.Figures, stats.Round(figure)), row.Meets && figure <= t.Limit
	}
	return row
}

// maxLoad brackets the load by doubling or halving, and then bisects to within 2%.
func (s search) maxLoad(fleet model.Fleet) float64 {
	full := s.fullLoad(fleet)
	meets := func(load float64) bool { return load <= full && s.row(fleet, pace{load: load}, full).Meets }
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
