package plan

import (
	"cmp"
	"slices"
	"sort"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	// adviceRequests bounds the traffic that advice is worked out on.
	adviceRequests = 10_000
	// A value is advised if it takes this share off its figure, and the mildest one that gets this share of the best gain.
	leastGain, enoughOfBest = 0.2, 0.9
)

var tailTTFT, meanTTFT = Figure{TTFT, P99}, Figure{TTFT, Mean}

// Advisor tries values of a flag on the traffic around a table's slowest request.
type Advisor struct{ *simulation }

// NewAdvisor returns nil if that traffic cannot be simulated faithfully.
func NewAdvisor(t *store.Selection, c *Costs) *Advisor {
	var slowest *store.Row
	for _, r := range t.Rows.Each() {
		if r.TTFT.Known() && (slowest == nil || r.TTFT > slowest.TTFT) {
			slowest = r
		}
	}
	if c == nil || slowest == nil {
		return nil
	}
	servers, rows, err := recordedFleet(t)
	if err != nil {
		return nil
	}
	middle := sort.Search(len(rows), func(i int) bool { return rows[i].Start >= slowest.Start })
	from := max(0, min(middle-adviceRequests/2, len(rows)-adviceRequests))
	m, err := newSimulation(t, c, servers, rows[from:min(len(rows), from+adviceRequests)])
	if err != nil || !m.faithful() {
		return nil
	}
	return &Advisor{m}
}

// Party is some requests, and what they are called.
type Party struct {
	Name string
	Has  func(*store.Row) bool
}

// Advice is a flag's value, with its gain and its price. If no value helps, it has neither.
type Advice struct {
	Flag  string  `json:"flag,omitempty"` // none if it is the prompts that change
	Value int     `json:"value,omitempty"`
	Was   int     `json:"was"`
	Gain  *Effect `json:"gain,omitempty"`
	Price *Effect `json:"price,omitempty"`
}

// Effect is a figure of some requests, as recorded and as predicted.
type Effect struct {
	Of     string  `json:"of"`
	Figure string  `json:"figure"` // ttft.p99, ttft.mean or tpot.mean
	Before float64 `json:"before_ms"`
	After  float64 `json:"after_ms"`
	// InChunks says of a TPOT that chunks were taken for tokens.
	InChunks bool `json:"in_chunks,omitempty"`
}

// ShorterSteps tries thresholds for long prompts. The victims gain, and the long prompts' senders pay.
func (a *Advisor) ShorterSteps(victims, senders Party) *Advice {
	was := a.settings.Get(LongPrefill)
	values := slices.DeleteFunc([]int{8192, 4096, 2048, 1024, 512, 256, 128}, func(v int) bool {
		return v >= a.settings.Get(TokenBudget) || (was > 0 && v >= was)
	})
	return a.best(LongPrefill, values, aim{victims, tailTTFT}, &aim{senders, tailTTFT})
}

// MoreSequences tries higher limits, if the engine was seen at its own. Every token pays. It is nil otherwise.
func (a *Advisor) MoreSequences() *Advice {
	if a.settings.find(MaxSequences).Source == assumed {
		return nil
	}
	was, all := a.settings.Get(MaxSequences), Party{"all requests", everyone}
	return a.best(MaxSequences, []int{(3*was + 1) / 2, 2 * was, 4 * was, 8 * was}, aim{all, tailTTFT}, &aim{all, Figure{TPOT, Mean}})
}

// selected is the requests that the reader asked about.
func (a *Advisor) selected() Party {
	return Party{Has: a.isSelected, Name: cmp.Or(store.LabelText(a.table.Query.Where), "all requests")}
}

// MoreCache tries larger KV caches. It is nil unless the cache's size is known, and what the prompts repeat.
func (a *Advisor) MoreCache() *Advice {
	was := a.settings.Get(KVTokens)
	if was == 0 || a.links == nil {
		return nil
	}
	return a.best(KVTokens, []int{3 * was / 2, 2 * was, 4 * was, 8 * was}, aim{a.selected(), meanTTFT}, nil)
}

// Mend tries the traffic with some requests' prompts as if they had not changed.
func (a *Advisor) Mend(mended func(*store.Row) bool) *Advice {
	latencies := a.with(a.rows, mended).simulate(a.asRecorded(a.settings.server(a.costs.Costs)), a.pace, 1)
	return &Advice{Gain: a.effect(a.selected(), meanTTFT, latencies)}
}

// RouteByPrefix tries the traffic with each request sent where its prompt is cached. It is nil unless there are several
// replicas, and the records say what their prompts share.
func (a *Advisor) RouteByPrefix() *Advice {
	replicas := a.replicasAtOnce()
	if replicas == 1 || a.blindToPrefixes() != "" {
		return nil
	}
	fleet := model.Fleet{Server: a.settings.server(a.costs.Costs), Replicas: replicas, Routing: model.Prefix}
	return &Advice{Flag: Routing, Gain: a.effect(a.selected(), meanTTFT, a.simulate(fleet, a.pace, 1))}
}

// aim is a figure of some requests.
type aim struct {
	Party
	Figure
}

// best takes values from the mildest on. The price may be nil.
func (a *Advisor) best(flag string, values []int, gain aim, price *aim) *Advice {
	advice, before := &Advice{Flag: flag, Was: a.settings.Get(flag)}, a.figure(gain.Party, gain.Figure, a.asItWas)
	runs, gains, most := make([]series, len(values)), make([]float64, len(values)), 0.0
	for i, value := range values {
		runs[i] = a.run(a.settings.with(flag, value, given))
		gains[i] = stats.Value(1 - a.figure(gain.Party, gain.Figure, runs[i])/before).Or(0)
		most = max(most, gains[i])
	}
	if most < leastGain {
		return advice
	}
	i := slices.IndexFunc(gains, func(gain float64) bool { return gain >= enoughOfBest*most })
	if advice.Value, advice.Gain = values[i], a.effect(gain.Party, gain.Figure, runs[i]); price != nil {
		advice.Price = a.effect(price.Party, price.Figure, runs[i])
	}
	return advice
}

// effect corrects the prediction by the recording. It is nil if the party has no such figure.
func (a *Advisor) effect(p Party, f Figure, predicted series) *Effect {
	recorded := a.summarizeIf(a.recorded(), p.Has)
	c := correction{f.Of(recorded), a.figure(p, f, a.asItWas)}
	before, after := stats.Figure(c.recorded), stats.Figure(c.apply(a.figure(p, f, predicted)))
	if before == nil || after == nil {
		return nil
	}
	return &Effect{p.Name, f.String(), *before, *after, f.Latency == TPOT && recorded.TPOT.InChunks > 0}
}

func (a *Advisor) figure(p Party, f Figure, latencies series) float64 {
	return f.Of(a.summarizeIf(latencies, p.Has))
}
