package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/sim"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// The loads that are searched, as multiples of the recorded one.
const lowestLoad, highestLoad = 1.0 / 16, 64

// Target is a limit on one figure of some requests.
type Target struct {
	Where     map[string]string `json:"where,omitempty"`
	Latency   string            `json:"latency"`   // ttft, tpot or e2e
	Statistic string            `json:"statistic"` // mean, p50, p90 or p99
	Limit     float64           `json:"limit_ms"`
}

// Name is as in "team chat ttft.p99".
func (t Target) Name() string {
	return strings.TrimSpace(store.LabelText(t.Where) + " " + t.Latency + "." + t.Statistic)
}

// ParseTargets reads a text such as "ttft.p99=500ms,tpot.mean=40ms" or "team=chat:ttft.p99=500ms".
func ParseTargets(text string) (targets []Target, err error) {
	q, colon := store.Query{Where: map[string]string{}}, strings.LastIndex(text, ":")
	if colon >= 0 {
		if err := q.AddConditions([]string{text[:colon]}); err != nil {
			return nil, err
		}
	}
	for part := range strings.SplitSeq(text[colon+1:], ",") {
		name, limit, _ := strings.Cut(strings.TrimSpace(part), "=")
		t := Target{Where: q.Where, Statistic: "p99"}
		var statistic string
		if t.Latency, statistic, _ = strings.Cut(strings.ToLower(name), "."); statistic != "" {
			t.Statistic = statistic
		}
		d, err := time.ParseDuration(limit)
		some := new(stats.Summary)
		if t.Limit = d.Seconds() * 1e3; err != nil || d <= 0 || math.IsNaN(t.of(Latencies{some, some, some})) {
			return nil, fmt.Errorf("%q is not like ttft.p99=500ms: ttft, tpot or e2e; then mean, p50, p90 or p99; then a duration", part)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// of is NaN if there is no such figure.
func (t Target) of(l Latencies) float64 {
	if s := map[string]*stats.Summary{"ttft": l.TTFT, "tpot": l.TPOT, "e2e": l.E2E}[t.Latency]; s != nil {
		if v, known := map[string]float64{"mean": s.Mean, "p50": s.P50, "p90": s.P90, "p99": s.P99}[t.Statistic]; known {
			return v
		}
	}
	return math.NaN()
}

// Capacity is how much load meets some targets.
type Capacity struct {
	Targets []Target `json:"slo"`
	// MaxLoad is the highest at which they are met, and at each below. It is 0 if they never are, and 64
	// if they still are there.
	MaxLoad float64 `json:"max_load"`
	// Range is the same for an engine as much slower or faster as its costs are in doubt.
	Range struct {
		Low  float64 `json:"low"`
		High float64 `json:"high"`
	} `json:"max_load_range"`
	// Sustained is MaxLoad if the traffic went on for minutes. A short recording ends before a queue has grown.
	Sustained float64   `json:"max_sustained_load"`
	Loads     []LoadRow `json:"loads"`
}

// LoadRow is the latency at one load.
type LoadRow struct {
	Load float64 `json:"load"`
	Latencies
	Figures []float64 `json:"slo_ms"` // one for each target
	Meets   bool      `json:"meets"`
}

func (p *Plan) addCapacity(m *model, targets []Target) (err error) {
	if p.Capacity, err = m.capacity(p.Settings, targets); err != nil {
		return err
	}
	if p.MaxLoad > 0 && p.MaxLoad != p.Load {
		p.predict(m, p.MaxLoad)
	}
	if p.Sustained < 0.9*p.MaxLoad {
		p.warn("at load %g the recording lasts only %.0f s; repeated for minutes, it meets the targets only up to load %g",
			p.MaxLoad, m.length()/p.MaxLoad/1e3, p.Sustained)
	}
	return nil
}

// sustained repeats a short recording until it lasts five minutes at a load, and finds the highest load for that.
func (m *model) sustained(server sim.Server, targets []Target, load float64) float64 {
	const lasting = 300e3 // milliseconds
	times := min(int(math.Ceil(lasting*load/m.length())), calibrationRequests/len(m.entries))
	if times <= 1 {
		return load
	}
	return min(load, (&model{workload: m.repeated(times)}).maxLoad(server, targets))
}

func (m *model) capacity(s Settings, targets []Target) (*Capacity, error) {
	for _, t := range targets {
		if math.IsNaN(t.of(m.summarize(m.asItWas, t.Where))) {
			return nil, fmt.Errorf("no request has a figure for the target %s", t.Name())
		}
	}
	c, server := &Capacity{Targets: targets}, s.server(m.costs.Model)
	c.MaxLoad = m.maxLoad(server, targets)
	c.Sustained = m.sustained(server, targets, c.MaxLoad)
	doubt := func(i Interval) float64 { return max(0.05, i.High/i.Value-1) }
	decode, prefill := 1+doubt(m.costs.DecodeStep), 1+doubt(m.costs.PrefillPerToken)
	c.Range.Low = min(c.MaxLoad, m.maxLoad(s.server(m.costs.Scaled(decode, prefill)), targets))
	c.Range.High = max(c.MaxLoad, m.maxLoad(s.server(m.costs.Scaled(1/decode, 1/prefill)), targets))

	loads := []float64{1}
	for _, factor := range []float64{0.5, 0.75, 1, 1.25, 1.5, 2} {
		if c.MaxLoad == 0 {
			loads = append(loads, factor/2)
		} else {
			loads = append(loads, hundredthsBelow(factor*c.MaxLoad))
		}
	}
	slices.Sort(loads)
	for _, load := range slices.Compact(loads) {
		c.Loads = append(c.Loads, m.loadRow(server, load, targets))
	}
	return c, nil
}

func hundredthsBelow(v float64) float64 { return math.Floor(100*v+1e-9) / 100 }

func (m *model) loadRow(server sim.Server, load float64, targets []Target) LoadRow {
	latencies := m.simulate(server, load)
	row := LoadRow{Load: load, Latencies: m.summarize(latencies, nil), Meets: true}
	for _, t := range targets {
		of := row.Latencies
		if len(t.Where) > 0 {
			of = m.summarize(latencies, t.Where)
		}
		figure := stats.Value(t.of(of)).Or(0)
		row.Figures, row.Meets = append(row.Figures, stats.Round(figure)), row.Meets && figure <= t.Limit
	}
	return row
}

// maxLoad brackets the load by doubling or halving, and then bisects to within 2%.
func (m *model) maxLoad(server sim.Server, targets []Target) float64 {
	meets := func(load float64) bool { return m.loadRow(server, load, targets).Meets }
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
