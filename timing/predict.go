package timing

import "time"

// Prediction is the TTFT that a request would get if it were sent now. All of it is inferred.
type Prediction struct {
	// TTFT is absent until the ledger has timed a step and a prompt.
	TTFT *Expected `json:"ttft_ms,omitempty"`
	// Pending is how many prompts the engine has not finished, and Wait how long the request would wait for them.
	Pending int      `json:"pending_prompts"`
	Wait    *float64 `json:"wait_ms,omitempty"`
}

// Expected is a median, and a time that nine in ten such requests stay under.
type Expected struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
}

// Predict is for a stream whose prompt has that many uncached tokens. It waits for nothing.
func (m *Meter) Predict(now time.Time, promptTokens int) Prediction {
	f := m.ledger.Forecast(now.Sub(m.epoch), promptTokens)
	p := Prediction{Pending: f.Pending}
	if f.Known && !m.dialect.Load().Slots { // the wait for a slot depends on replies' lengths, which nothing shows
		p.TTFT, p.Wait = &Expected{hundredths(f.P50), hundredths(f.P90)}, new(hundredths(f.Ahead))
	}
	return p
}
