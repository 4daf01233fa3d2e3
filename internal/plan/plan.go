package plan

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	// mostError is how far, in percent, the simulation of a recording as it was may be from its mean TTFT or TPOT.
	mostError    = 20
	leastStreams = 20
	listedGroups = 32
)

// Question is what a plan is asked.
type Question struct {
	Load float64 // times the recorded rate
	Set  []Setting
	// Replicas and Routing are as recorded if they are not given.
	Replicas int
	Routing  model.Routing
	Targets  []Target
}

// Plan is what the recorded traffic would get from the simulated scheduler.
type Plan struct {
	Load     float64  `json:"load"`
	Rate     float64  `json:"recorded_requests_per_s"`
	Settings Settings `json:"settings"`
	Fleet    Fleet    `json:"fleet"`
	Costs    *Costs   `json:"costs"`
	Figures
	// Error is that of the means of all the traffic, simulated as it was, in percent.
	Error struct {
		TTFT float64  `json:"ttft"`
		TPOT *float64 `json:"tpot,omitempty"`
	} `json:"error_percent"`
	// Declined says why there is no prediction.
	Declined string             `json:"declined,omitempty"`
	Groups   map[string][]Group `json:"groups,omitempty"`
	*Capacity
	Warnings []string `json:"warnings"`
}

// Figures are the latencies of some requests: as recorded, as simulated with nothing changed, and as predicted.
type Figures struct {
	Recorded  Latencies  `json:"recorded"`
	Simulated Latencies  `json:"simulated"`
	Predicted *Latencies `json:"predicted,omitempty"`
}

// Group is the requests with one value of a label.
type Group struct {
	Value string `json:"value"`
	Figures
}

// simulation is a recording, made ready to be run again.
type simulation struct {
	*workload
	costs    *Costs
	settings Settings
	asItWas  series
	// How far that is from the recording's means, in percent.
	ttftError, tpotError float64
}

func newSimulation(t *store.Selection, c *Costs, servers []*store.Server, rows store.Rows) (*simulation, error) {
	for _, server := range servers {
		if !server.Dialect.Simulated {
			return nil, errors.New("only vLLM's scheduler can be simulated, and these records are of another engine: " + server.Dialect.Kind)
		}
	}
	m := &simulation{workload: newWorkload(t, servers, rows, c.DecodeStep.Value), costs: c}
	all := Figures{Recorded: m.summarizeIf(m.recorded(), everyone)}
	if ttft := all.Recorded.TTFT; ttft == nil || ttft.Count < leastStreams {
		return nil, fmt.Errorf("it takes %d streams of known size to check the simulation against", leastStreams)
	}
	m.findSettings()
	m.asItWas = m.run(m.settings)
	all.Simulated = m.summarizeIf(m.asItWas, everyone)
	m.ttftError, m.tpotError = 100*(all.ratio(meanTTFT)-1), 100*(all.ratio(Figure{TPOT, Mean})-1)
	return m, nil
}

// run changes only the settings.
func (m *simulation) run(s Settings) series {
	return m.simulate(m.asRecorded(s.server(m.costs.Costs)), 1, 1)
}

// ratio is that of a simulated figure to the recorded one.
func (f Figures) ratio(of Figure) float64 { return of.Of(f.Simulated) / of.Of(f.Recorded) }

func (m *simulation) faithful() bool {
	return math.Abs(m.ttftError) <= mostError && !(math.Abs(m.tpotError) > mostError)
}

// Make answers a question about the replicas that a table's selected requests went to. All their traffic is simulated, and
// the selected requests are described.
func Make(t *store.Selection, q Question) (*Plan, error) {
	servers, rows, err := recordedFleet(t)
	if err != nil {
		return nil, err
	}
	c, err := fitCosts(t, servers)
	if err != nil {
		return nil, err
	}
	m, err := newSimulation(t, c, servers, rows)
	if err != nil {
		return nil, err
	}
	p := &Plan{Load: q.Load, Settings: m.settings, Fleet: m.fleetFor(q), Costs: c, Warnings: t.Notes()}
	p.Rate = stats.Round(1e3 * float64(len(m.rows)-1) / m.length())
	for _, s := range q.Set {
		p.Settings = p.Settings.with(s.Flag, s.Value, given)
	}
	if err := m.checkRoom(p.Settings); err != nil {
		return nil, err
	}
	p.Error.TTFT, p.Error.TPOT = stats.Round(stats.Value(m.ttftError).Or(0)), stats.Figure(m.tpotError)
	if m.skipped > 0 {
		p.warn("requests that are left out, since their sizes are unknown or cannot be: %d", m.skipped)
	}
	if p.Settings.find(KVTokens).Source == given && m.links == nil && m.hadHits() {
		p.warn("the records do not say what each prompt repeats, so each keeps its recorded hits and takes room of its own")
	}
	p.warnOfRecordedFleet(m)
	p.addGroups(m.table)
	p.describe(m.workload, m.recorded(), func(f *Figures, l Latencies) { f.Recorded = l })
	p.describe(m.workload, m.asItWas, func(f *Figures, l Latencies) { f.Simulated = l })
	switch blind := m.blindToPrefixes(); {
	case !m.faithful():
		p.Declined = fmt.Sprintf("That is over %d%%, so a prediction would be worse. "+
			"Something that it does not model took the time; report may say what.", mostError)
	case q.Routing == model.Prefix && blind != "":
		p.Declined = "But routing by prefix cannot be simulated: " + blind + "."
	case len(q.Targets) > 0:
		err = p.addCapacity(m, q.Targets)
	}
	if p.Declined == "" {
		m.asItWas = series{} // there may be no room for two
		p.describe(m.workload, p.predict(m, p.Fleet, p.Load), func(f *Figures, l Latencies) { f.Predicted = &l })
	}
	return p, err
}

func (p *Plan) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, text) {
		p.Warnings = append(p.Warnings, text)
	}
}

// checkRoom refuses a KV cache that was set too small for some request, as vLLM would.
func (m *simulation) checkRoom(s Settings) error {
	setting := s.find(KVTokens)
	if setting.Source != given || setting.Value == 0 {
		return nil
	}
	for i := range m.rows {
		if request := m.request(i); request.Prompt.Tokens+request.Steps > setting.Value {
			return fmt.Errorf("%s is %d, and one request alone has %d tokens", KVTokens, setting.Value, request.Prompt.Tokens+request.Steps)
		}
	}
	return nil
}

// predict runs the plan's settings on some replicas at a load, and warns of where that is on thin ice.
func (p *Plan) predict(m *simulation, f Fleet, load float64) series {
	fleet := f.of(m.workload, p.Settings.server(m.costs.Costs))
	var all, beyond float64
	observed := fleet
	observed.Observe = func(_ int, _, length float64, step *model.Step) float64 {
		all += length
		if step.Work.Sequences > 1.25*m.costs.MostSequences+1 || step.Work.Prompt > 1.25*m.costs.MostPromptTokens {
			beyond += length
		}
		return length
	}
	predicted := m.simulate(observed, load, 1)
	where, who := fmt.Sprintf("at load %g", load), "the engine keeps"
	if f.Replicas != p.Fleet.Replicas {
		where += " on " + ReplicasText(f.Replicas)
	}
	if f.Replicas > 1 {
		who = "the replicas keep"
	}
	if beyond > all/10 {
		p.warn("%s, %.0f%% of the time is in steps larger than any recorded (%.0f sequences, %.0f prompt tokens), whose costs are extrapolated",
			where, 100*beyond/all, m.costs.MostSequences, m.costs.MostPromptTokens)
	}
	if full := m.fullLoad(fleet); load > full {
		p.warn("%s up only with load %.2f, so at %g the queue grows for as long as the run lasts", who, full, load)
	}
	p.warnOfChangedFleet(m.workload, f)
	return predicted
}

func (p *Plan) addGroups(t *store.Selection) {
	p.Groups = map[string][]Group{}
	for _, name := range t.GroupNames() {
		for _, value := range t.Heaviest(name, listedGroups) {
			p.Groups[name] = append(p.Groups[name], Group{Value: value})
		}
	}
}

// describe sets one of the figures of all the selected requests, and of each group.
func (p *Plan) describe(w *workload, latencies series, set func(*Figures, Latencies)) {
	set(&p.Figures, w.summarize(latencies, nil))
	for name, groups := range p.Groups {
		groupOf := func(r *store.Row) int {
			if !w.isSelected(r) {
				return -1
			}
			value := w.table.Value(r, name)
			return slices.IndexFunc(groups, func(g Group) bool { return g.Value == value })
		}
		for i, summary := range w.summarizeParts(latencies, len(groups), groupOf) {
			set(&groups[i].Figures, summary)
		}
	}
}
