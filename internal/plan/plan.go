package plan

import (
	"errors"
	"fmt"
	"math"

	"ttftproxy/internal/budget"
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
	Load    float64 // times the recorded rate
	Set     []Setting
	Targets []Target
}

// Plan is what the recorded traffic would get from the simulated scheduler.
type Plan struct {
	Load     float64  `json:"load"`
	Rate     float64  `json:"recorded_requests_per_s"`
	Settings Settings `json:"settings"`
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

// Latencies are in milliseconds.
type Latencies struct {
	TTFT *stats.Summary `json:"ttft_ms,omitempty"`
	TPOT *stats.Summary `json:"tpot_ms,omitempty"`
	E2E  *stats.Summary `json:"e2e_ms,omitempty"`
	// CachedShare is that of the prompts' tokens, from 0 to 1.
	CachedShare *float64 `json:"cached_share,omitempty"`
}

// simulation is a recording, made ready to be run again.
type simulation struct {
	*workload
	costs    *Costs
	settings Settings
	asItWas  []latency
}

func newSimulation(t *store.Selection, c *Costs, server *store.Server, rows store.Rows) (*simulation, error) {
	if !server.Dialect.Simulated {
		return nil, errors.New("only vLLM's scheduler can be simulated, and these records are of another engine: " + server.Dialect.Kind)
	}
	m := &simulation{workload: newWorkload(t, server, rows, c.DecodeStep.Value), costs: c}
	if ttft := m.summarizeIf(m.recorded(), everyone).TTFT; ttft == nil || ttft.Count < leastStreams {
		return nil, fmt.Errorf("it takes %d streams of known size to check the simulation against", leastStreams)
	}
	m.findSettings(server)
	m.asItWas = m.run(m.settings, 1)
	return m, nil
}

func (m *simulation) run(s Settings, load float64) []latency {
	return m.simulate(s.server(m.costs.Costs), load, 1)
}

// summarize describes the selected requests that have some labels.
func (w *workload) summarize(latencies []latency, where map[string]string) Latencies {
	return w.summarizeIf(latencies, func(r *store.Row) bool { return w.table.Matches(r, where) && w.table.Matches(r, w.table.Query.Where) })
}

func everyone(*store.Row) bool { return true }

// summarizeIf takes the latencies of any number of rounds.
func (w *workload) summarizeIf(latencies []latency, takes func(*store.Row) bool) Latencies {
	var ttft, tpot, e2e stats.Times
	var cached stats.Average
	inChunks := 0
	for i, l := range budget.Paced(latencies) {
		r := w.rows[i%len(w.rows)]
		if !takes(r) {
			continue
		}
		ttft.Add(l.ttft)
		tpot.Add(l.tpot)
		e2e.Add(l.e2e)
		if l.hits.Known() {
			cached.Merge(stats.Average{Sum: float64(l.hits), Weight: float64(r.Size())})
		}
		if r.CountedInChunks && l.tpot.Known() {
			inChunks++
		}
	}
	return Latencies{ttft.Summary(), tpot.Summary().Marked(inChunks), e2e.Summary(), stats.Figure(cached.Mean())}
}

// errors returns how far the simulation of the recording is from its means, in percent.
func (m *simulation) errors() (ttft, tpot float64) {
	recorded, simulated := m.summarizeIf(m.recorded(), everyone), m.summarizeIf(m.asItWas, everyone)
	off := func(f Figure) float64 { return 100 * (f.Of(simulated)/f.Of(recorded) - 1) }
	return off(Figure{TTFT, Mean}), off(Figure{TPOT, Mean})
}

func (m *simulation) faithful() bool {
	ttft, tpot := m.errors()
	return math.Abs(ttft) <= mostError && !(math.Abs(tpot) > mostError)
}

// inWindow returns those of a server's requests that started in the query's window, whoever sent them.
func inWindow(t *store.Selection, rows store.Rows) store.Rows {
	until := math.Inf(1)
	if !t.Query.Until.IsZero() {
		until = math.Nextafter(store.Millis(t.Query.Until), 0)
	}
	return rows.StartedBetween(math.Nextafter(store.Millis(t.Query.Since), math.Inf(-1)), until)
}

// Make answers a question about a table of one server. All its traffic is simulated, and the selected requests are described.
func Make(t *store.Selection, q Question) (*Plan, error) {
	servers, rows := selectedServers(t)
	if len(t.Rows) == 0 {
		return nil, errors.New("no request has ended")
	}
	if len(servers) > 1 {
		return nil, fmt.Errorf("the records are of %d proxies, and a plan is for one; choose one, such as %q, with --where instance=", len(servers), servers[0].Instance)
	}
	c, err := FitCosts(t)
	if err != nil {
		return nil, err
	}
	m, err := newSimulation(t, c, servers[0], inWindow(t, rows[servers[0]]))
	if err != nil {
		return nil, err
	}
	p := &Plan{Load: q.Load, Settings: m.settings, Costs: c, Warnings: t.Notes()}
	p.Rate = stats.Round(1e3 * float64(len(m.rows)-1) / m.length())
	for _, s := range q.Set {
		p.Settings = p.Settings.with(s.Flag, s.Value, given)
	}
	if err := m.checkRoom(p.Settings); err != nil {
		return nil, err
	}
	ttft, tpot := m.errors()
	p.Error.TTFT, p.Error.TPOT = stats.Round(stats.Value(ttft).Or(0)), stats.Figure(tpot)
	if m.skipped > 0 {
		p.warn("requests that are left out, since their sizes are unknown or cannot be: %d", m.skipped)
	}
	if p.Settings.find(KVTokens).Source == given && m.links == nil && m.rows.Average(m.table.Hits).Sum > 0 {
		p.warn("the records do not say what each prompt repeats, so each keeps its recorded hits and takes room of its own")
	}
	var predicted []latency
	if m.faithful() {
		predicted = p.predict(m, p.Load)
		if len(q.Targets) > 0 {
			err = p.addCapacity(m, q.Targets)
		}
	} else {
		p.Declined = fmt.Sprintf("That is over %d%%, so a prediction would be worse. "+
			"Something that it does not model took the time; report may say what.", mostError)
	}
	p.describe(m, predicted)
	return p, err
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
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

// predict runs the plan's settings at a load, and warns of where that is on thin ice.
func (p *Plan) predict(m *simulation, load float64) []latency {
	server := p.Settings.server(m.costs.Costs)
	var all, beyond float64
	server.Observe = func(_ int, _, length float64, step *model.Step) float64 {
		all += length
		if step.Work.Sequences > 1.25*m.costs.MostSequences+1 || step.Work.Prompt > 1.25*m.costs.MostPromptTokens {
			beyond += length
		}
		return length
	}
	predicted := m.simulate(server, load, 1)
	if beyond > all/10 {
		p.warn("at load %g, %.0f%% of the time is in steps larger than any recorded (%.0f sequences, %.0f prompt tokens), whose costs are extrapolated",
			load, 100*beyond/all, m.costs.MostSequences, m.costs.MostPromptTokens)
	}
	if full := m.fullLoad(p.Settings.server(m.costs.Costs)); load > full {
		p.warn("the engine keeps up only with load %.2f, so at %g the queue grows for as long as the run lasts", full, load)
	}
	return predicted
}

func (p *Plan) describe(m *simulation, predicted []latency) {
	recorded := m.recorded()
	figures := func(where map[string]string) Figures {
		f := Figures{Recorded: m.summarize(recorded, where), Simulated: m.summarize(m.asItWas, where)}
		if p.Declined == "" {
			f.Predicted = new(m.summarize(predicted, where))
		}
		return f
	}
	p.Figures, p.Groups = figures(nil), map[string][]Group{}
	for _, name := range m.table.GroupNames() {
		for _, value := range m.table.Heaviest(name, listedGroups) {
			p.Groups[name] = append(p.Groups[name], Group{value, figures(map[string]string{name: value})})
		}
	}
}
