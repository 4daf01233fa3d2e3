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
	// Concurrency, in place of a load, is a number of clients who each wait for a reply.
	Concurrency int
	// Traffic, if there is any, takes the place of the recorded requests.
	Traffic *store.Selection
	Set     []Setting
	// Replicas and Routing are as recorded if they are not given.
	Replicas int
	Routing  model.Routing
	Targets  []Target
}

// Plan is what the recorded traffic would get from the simulated scheduler.
type Plan struct {
	Load float64 `json:"load"`
	// Concurrency is the clients that were asked for, or at load 1 those that the requests came from, if they did.
	Concurrency   int      `json:"concurrency,omitempty"`
	Traffic       int      `json:"traffic_requests,omitempty"` // if the prediction is for other requests
	Rate          float64  `json:"recorded_requests_per_s"`    // of those, if so
	PredictedRate float64  `json:"predicted_requests_per_s,omitempty"`
	Settings      Settings `json:"settings"`
	Fleet         Fleet    `json:"fleet"`
	Costs         *Costs   `json:"costs"`
	Figures
	// Error is that of the means of all the traffic, simulated as it was, in percent.
	Error struct {
		TTFT float64  `json:"ttft"`
		TPOT *float64 `json:"tpot,omitempty"`
	} `json:"error_percent"`
	// Declined says why there is no prediction.
	Declined string             `json:"declined,omitempty"`
	Groups   map[string][]Group `json:"groups,omitempty"`
	Targets  []Target           `json:"slo,omitempty"`
	Limits
	*Capacity
	Concurrencies []LoadRow `json:"concurrencies,omitempty"` // in place of that, for clients
	*Sizing
	Alternatives []Alternative `json:"alternatives,omitempty"`
	Warnings     []string      `json:"warnings"`

	pace pace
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
	// The most that were seen to run, and the most tokens that those held.
	mostSequences   int
	heldInRecording float64
	asItWas         series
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
	if !c.OfSteps() {
		m.usualOut = c.Waking()
	}
	m.findSettings()
	m.asItWas = m.run(m.settings)
	all.Simulated = m.summarizeIf(m.asItWas, everyone)
	m.ttftError, m.tpotError = 100*(all.ratio(meanTTFT)-1), 100*(all.ratio(Figure{TPOT, Mean})-1)
	return m, nil
}

// run changes only the settings.
func (m *simulation) run(s Settings) series {
	return m.simulate(m.asRecorded(s.server(m.costs.Costs)), m.pace, 1)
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
	p, faithful := newPlan(m, q), m.faithful()
	if q.Traffic != nil {
		m, err = p.borrow(m, q.Traffic)
	} else {
		err = m.checkRoom(p.Settings)
	}
	if err == nil {
		err = p.setPace(m.workload, q)
	}
	if err != nil {
		return nil, err
	}
	p.describeTraffic(m)
	s := search{workload: m.workload, targets: q.Targets, clients: q.Concurrency > 0 || (p.Concurrency > 0 && len(q.Targets) > 0 && m.ofTool())}
	switch blind := m.blindToPrefixes(); {
	case !faithful:
		p.Declined = fmt.Sprintf("That is over %d%%, so a prediction would be worse. "+
			"Something that it does not model took the time; report may say what.", mostError)
	case q.Routing == model.Prefix && blind != "":
		p.Declined = "But routing by prefix cannot be simulated: " + blind + "."
	default:
		s.corrections, err = p.correct(m, q.Targets)
	}
	if p.Declined == "" && err == nil {
		m.asItWas = series{} // there may be no room for two
		p.answer(m, s)
	}
	return p, err
}

// newPlan has all that is of the recording alone.
func newPlan(m *simulation, q Question) *Plan {
	p := &Plan{Load: q.Load, Settings: m.settings, Fleet: m.fleetFor(q), Costs: m.costs, Warnings: m.table.Notes()}
	for _, s := range q.Set {
		p.Settings = p.Settings.with(s.Flag, s.Value, given)
	}
	p.Error.TTFT, p.Error.TPOT = stats.Round(stats.Value(m.ttftError).Or(0)), stats.Figure(m.tpotError)
	p.Recorded, p.Simulated = m.summarize(m.recorded(), nil), m.summarize(m.asItWas, nil)
	if !m.costs.OfSteps() {
		p.warn("there is no ledger, so the costs are from the times of first and last tokens alone: the further from the recording, the less they hold")
	}
	p.warnOfRecordedFleet(m)
	return p
}

func (p *Plan) setPace(w *workload, q Question) error {
	switch {
	case q.Concurrency > 0:
		p.pace = w.withClients(q.Concurrency)
	case w.untimed():
		return errors.New("the traffic has no start times, so give --concurrency")
	case q.Load == 1:
		p.pace = w.pace
	default:
		p.pace = pace{load: q.Load}
	}
	if p.Concurrency = p.pace.clients; !w.untimed() {
		p.Rate = stats.Round(w.rate())
	}
	return nil
}

// describeTraffic adds the groups of the requests that the prediction is for, and what is amiss with those.
func (p *Plan) describeTraffic(m *simulation) {
	if m.skipped > 0 {
		p.warn("requests that are left out, since their sizes are unknown or cannot be: %d", m.skipped)
	}
	if p.Settings.find(KVTokens).Source == given && m.links == nil && m.hadHits() {
		p.warn("the records do not say what each prompt repeats, so each keeps its recorded hits and takes room of its own")
	}
	if p.addGroups(m.table); !m.borrowed {
		p.describeGroups(m.workload, m.recorded(), func(f *Figures, l Latencies) { f.Recorded = l })
		p.describeGroups(m.workload, m.asItWas, func(f *Figures, l Latencies) { f.Simulated = l })
	}
}

func (p *Plan) answer(m *simulation, s search) {
	latencies, used := p.predict(m, p.Fleet, p.pace)
	p.Predicted, p.PredictedRate = new(m.summarize(latencies, nil)), stats.Round(p.Load*p.Rate)
	if p.pace.clients > 0 {
		p.PredictedRate = stats.Round(1e3 * float64(latencies.count) / max(1, latencies.ms))
	}
	p.describeGroups(m.workload, latencies, func(f *Figures, l Latencies) { f.Predicted = &l })
	p.Targets, p.Limits = s.targets, s.limits(p.Fleet.of(m.workload, p.Settings.server(m.costs.Costs)))
	if p.addAlternatives(m, s, used); len(s.targets) > 0 {
		p.addCapacity(m, s)
	}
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

func (p *Plan) addGroups(t *store.Selection) {
	p.Groups = map[string][]Group{}
	for _, name := range t.GroupNames() {
		for _, value := range t.Heaviest(name, listedGroups) {
			p.Groups[name] = append(p.Groups[name], Group{Value: value})
		}
	}
}

// describeGroups sets one of the figures of each.
func (p *Plan) describeGroups(w *workload, latencies series, set func(*Figures, Latencies)) {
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
