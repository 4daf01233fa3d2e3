package export

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/analysis"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// summary is the reply of /api/summary.
type summary struct {
	Time      time.Time               `json:"time"`
	Window    float64                 `json:"window_ms"`
	Complete  bool                    `json:"complete"`
	StepClock string                  `json:"step_clock,omitempty"`
	Spans     bool                    `json:"spans"`
	All       groupSummary            `json:"all"`
	Models    map[string]groupSummary `json:"models"`
	// Labels has a group for each value of each label, and of whatever else was asked for with "by".
	Labels  map[string]map[string]groupSummary `json:"labels,omitempty"`
	Ignored []string                           `json:"ignored_parameters,omitempty"`
}

// groupSummary has the queue and the engine beside each group's own figures. A request's model is
// known only from its reply, and all wait in the engine's one queue.
type groupSummary struct {
	analysis.Summary
	Waiting analysis.Waiting `json:"waiting"`
	Engine  *engineSummary   `json:"engine,omitempty"`
}

type engineSummary struct {
	Up       bool     `json:"up"`
	Age      float64  `json:"age_ms"`
	Running  *float64 `json:"running,omitempty"`
	Waiting  *float64 `json:"waiting,omitempty"`
	KVUsage  *float64 `json:"kv_usage,omitempty"`
	Deferred *float64 `json:"deferred,omitempty"`
}

// SummaryHandler serves the figures of a recent window, for schedulers and routers. It asks vLLM nothing.
func (e *Exporter) SummaryHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.answer(w, r, "summary", func() (body []byte, requests int, err error) {
			q, err := e.ask(r.URL.Query(), defaultWindow, "by")
			if err != nil {
				return nil, 0, err
			}
			s := e.summarize(q)
			body, err = admin.Encode(s)
			return body, s.All.Requests + s.All.Running, err
		})
	})
}

func (e *Exporter) summarize(q store.Question) *summary {
	kept := e.memory.All(e.source.Running(e.opts.Now())).Whole().Since(q.Since)
	totals, now := e.source.Stats(), e.opts.Now()
	labels := slices.Concat(e.opts.Labels, q.By)
	q.By = append(labels, store.ByModel)
	table := kept.Fill(store.NewTable(q.Query))

	shared := groupSummary{Waiting: analysis.WaitingOf(kept.Running)}
	var served []string
	if r := e.LastFetch(); r != nil {
		age := stats.Round(store.Millis(now) - store.Millis(r.Time))
		shared.Engine, served = &engineSummary{r.Up, age, r.Running, r.Waiting, r.KVUsage, r.Deferred}, r.Models
	}
	describe := func(s *store.Selection) groupSummary {
		return groupSummary{analysis.Summarize(s), shared.Waiting, shared.Engine}
	}
	s := &summary{
		Time: now.UTC(), Window: float64(q.Window.Milliseconds()), Complete: kept.Covers(q.Since),
		StepClock: totals.StepClockDoubt, Spans: totals.SpansArriving, All: describe(&table.Selection), Models: map[string]groupSummary{},
		Labels: map[string]map[string]groupSummary{}, Ignored: q.Ignored,
	}
	for name, selection := range e.byModel(table, served) {
		s.Models[name] = describe(selection)
	}
	for _, name := range labels {
		s.Labels[name] = map[string]groupSummary{}
		for value, selection := range table.Groups(name) {
			s.Labels[name][cmp.Or(value, unknownValue)] = describe(selection)
		}
	}
	return s
}

// byModel groups requests under the names that the metrics use, with a group for each model that vLLM serves.
// A request that failed before a reply named its model counts for each, or an engine that only fails
// would look like an idle one.
func (e *Exporter) byModel(table *store.Table, served []string) map[string]*store.Selection {
	groups := map[string]*store.Selection{}
	add := func(model string, s *store.Selection) {
		name := e.series.sets.modelName(model)
		if groups[name] == nil {
			groups[name] = &store.Selection{Outcomes: map[timing.Outcome]int{}}
		}
		groups[name].Merge(s)
	}
	for _, model := range served {
		add(model, new(store.Selection))
	}
	for model, selection := range table.Groups(store.ByModel) {
		if model != "" {
			add(model, selection)
		}
	}
	if nameless := table.Groups(store.ByModel)[""]; nameless != nil {
		failed := nameless.Failed(table)
		for _, g := range groups {
			g.Merge(failed)
		}
	}
	return groups
}
