package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/prompt"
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
	Labels   map[string]map[string]groupSummary `json:"labels,omitempty"`
	Warnings []string                           `json:"warnings,omitempty"`
	Ignored  []string                           `json:"ignored_parameters,omitempty"`
}

func (s *summary) requests() int { return s.All.Requests + s.All.Running }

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

// summary gives the figures of a recent window, for schedulers and routers. It asks the engine nothing.
func (p *Routes) summary(q question) (any, error) {
	if err := store.CheckNames(q.parameters["by"], q.names); err != nil {
		return nil, fmt.Errorf("by: %w", err)
	}
	table, held := p.proxy.Memory.Table(q.Since, q.Since, p.proxy.running()) // a router cannot wait for what is usual
	selected := table.Select(q.Query)
	totals, now := p.proxy.Meter.Stats(), p.proxy.Now()
	shared := groupSummary{Waiting: analysis.WaitingOf(held.Running, store.Query{})}
	models := selected.Heaviest(store.ByModel, listedValues)
	if r := p.proxy.Exporter.LastFetch(); r != nil && !p.proxy.isFront() {
		shared.Engine = &engineSummary{r.Up, stats.Round(store.Millis(now) - store.Millis(r.Time)), r.Running, r.Waiting, r.KVUsage, r.Deferred}
		models = append(models, r.Models...)
	}
	describe := func(t *store.Tally) groupSummary {
		return groupSummary{analysis.Summarize(t), shared.Waiting, shared.Engine}
	}
	s := &summary{
		Time: now.UTC(), Window: float64(q.window.Milliseconds()), Complete: selected.Complete(),
		StepClock: totals.StepClockDoubt, Spans: totals.SpansArriving, All: describe(selected.Total()), Models: map[string]groupSummary{},
		Labels: map[string]map[string]groupSummary{}, Warnings: selected.Notes(), Ignored: q.ignored,
	}
	// A filter by model also takes the failures that name none, or an engine that only fails would look like an idle one.
	for _, model := range models {
		if _, done := s.Models[model]; model != "" && !done && cmp.Or(q.Where[store.ByModel], model) == model {
			ofModel := q.Query
			ofModel.Where = maps.Clone(q.Where)
			ofModel.Where[store.ByModel] = model
			s.Models[model] = describe(selected.Select(ofModel).Total())
		}
	}
	for _, name := range slices.Concat(p.proxy.Labels, q.parameters["by"]) {
		groups := selected.By(name)
		s.Labels[name] = map[string]groupSummary{}
		for _, value := range groups.Values {
			s.Labels[name][cmp.Or(value, "unknown")] = describe(groups.Tallies[value])
		}
	}
	return s, nil
}

// prediction is the reply of /api/predict.
type prediction struct {
	timing.Prediction
	// EngineUp says that vLLM's metrics could be read at the last try, and Failing that most of the latest requests failed.
	EngineUp *bool    `json:"engine_up,omitempty"`
	Failing  bool     `json:"failing"`
	Ignored  []string `json:"ignored_parameters,omitempty"`
}

// servePrediction serves the TTFT that a request would get if it were sent now. It asks the engine nothing.
func (p *Routes) servePrediction(w http.ResponseWriter, r *http.Request) {
	const parameter, mostTokens = "prompt_tokens", 1 << 24
	parameters := r.URL.Query()
	tokens, err := strconv.Atoi(parameters.Get(parameter))
	if err != nil || tokens < 0 || tokens > mostTokens {
		p.send(w, nil, errors.New("prompt_tokens must be the prompt's length, as in /api/predict?prompt_tokens=500"))
		return
	}
	parameters.Del(parameter)
	p.sendPrediction(w, p.proxy.Meter.Predict(p.proxy.Now(), tokens), parameters)
}

// serveBodysPrediction is servePrediction for the inference request that is its body.
func (p *Routes) serveBodysPrediction(w http.ResponseWriter, r *http.Request) {
	const mostBytes = 1 << 30
	predicted, err := p.proxy.Meter.PredictBody(p.proxy.Now, http.MaxBytesReader(w, r.Body, mostBytes))
	switch {
	case errors.Is(err, prompt.ErrNoMemory):
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	case err != nil:
		p.send(w, nil, err)
	default:
		p.sendPrediction(w, predicted, r.URL.Query())
	}
}

func (p *Routes) sendPrediction(w http.ResponseWriter, predicted timing.Prediction, unused url.Values) {
	if p.proxy.isFront() {
		p.send(w, nil, refusal{errors.New("this proxy is before a balancer, and cannot tell which replica would get the request; ask each replica's proxy"),
			http.StatusConflict, "before_balancer"})
		return
	}
	answer := prediction{Prediction: predicted, Failing: p.proxy.Exporter.Failing(p.proxy.Now()), Ignored: slices.Sorted(maps.Keys(unused))}
	if fetch := p.proxy.Exporter.LastFetch(); fetch != nil {
		answer.EngineUp = &fetch.Up
	}
	p.reply(w, answer)
}
