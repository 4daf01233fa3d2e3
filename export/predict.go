package export

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/timing"
)

// Predictor is a Source that can say what TTFT to expect, as a timing.Meter can.
type Predictor interface {
	Predict(now time.Time, promptTokens int) timing.Prediction
}

// prediction is the reply of /api/predict.
type prediction struct {
	timing.Prediction
	// EngineUp says that vLLM's metrics could be read at the last try, and Failing that most of the latest requests failed.
	EngineUp *bool    `json:"engine_up,omitempty"`
	Failing  bool     `json:"failing"`
	Ignored  []string `json:"ignored_parameters,omitempty"`
}

// PredictHandler serves the TTFT that a request would get if it were sent now. It asks vLLM nothing.
func (e *Exporter) PredictHandler() http.Handler {
	const parameter, mostTokens = "prompt_tokens", 1 << 24
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parameters := r.URL.Query()
		tokens, err := strconv.Atoi(parameters.Get(parameter))
		if err != nil || tokens < 0 || tokens > mostTokens {
			admin.WriteError(w, http.StatusBadRequest, "bad_request", "prompt_tokens must be the prompt's length, as in /api/predict?prompt_tokens=500")
			return
		}
		parameters.Del(parameter)
		p := prediction{Failing: e.health.failing(e.opts.Now()), Ignored: slices.Sorted(maps.Keys(parameters))}
		if predictor, ok := e.source.(Predictor); ok {
			p.Prediction = predictor.Predict(e.opts.Now(), tokens)
		}
		if fetch := e.LastFetch(); fetch != nil {
			p.EngineUp = &fetch.Up
		}
		admin.WriteJSON(w, http.StatusOK, p)
	})
}

// healthMemory is how long a failure counts. After that a replica that gets no traffic is worth another try.
const healthMemory = 30 * time.Second

// health is the sink that knows whether the latest requests failed, by the server's fault.
type health struct {
	timing.Discard
	now func() time.Time

	mu       sync.Mutex
	failures [8]time.Time // a ring of the latest requests: when each failed, or zero
	count    int
}

func (h *health) Ended(r *timing.Record) {
	byClient := r.Outcome == timing.ClientGone || (r.Status >= 400 && r.Status < 500 && r.Status != http.StatusTooManyRequests)
	if r.ID == "" || byClient {
		return
	}
	var failed time.Time
	if r.Outcome.Failed() {
		failed = h.now()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures[h.count%len(h.failures)], h.count = failed, h.count+1
}

func (h *health) failing(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	recent := 0
	for _, at := range h.failures {
		if now.Sub(at) < healthMemory {
			recent++
		}
	}
	return 2*recent > min(h.count, len(h.failures))
}
