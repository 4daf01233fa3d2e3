package timing

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
)

func (m *Meter) ledgerRecord(p *ledger.Page) *record.Ledger {
	r := &record.Ledger{
		V: record.Version, Kind: record.LedgerKind, Time: m.wall.date(p.Start).Add(-p.Lag).Truncate(time.Microsecond),
		Instance: m.instance, Engine: p.Engine, Lag: hundredths(p.Lag), Ahead: p.Ahead,
	}
	kinds := make([]byte, len(p.Steps))
	var end time.Duration
	for i, s := range p.Steps {
		// The ends are rounded, not the lengths, so that no error adds up.
		length := (end + s.Length).Round(10*time.Microsecond) - end.Round(10*time.Microsecond)
		end += s.Length
		kinds[i], r.Steps, r.Sequences = s.Kind, append(r.Steps, hundredths(length)), append(r.Sequences, s.Sequences)
		for _, prompt := range s.Prompts {
			r.Prompts = append(r.Prompts, record.StepPart{Step: i, ID: prompt.ID, Ms: hundredths(prompt.Length)})
		}
		if s.Unexplained > 0 {
			r.Unexplained = append(r.Unexplained, record.StepPart{Step: i, Ms: hundredths(s.Unexplained)})
		}
	}
	r.Kinds = string(kinds)
	return r
}

// cutAtClockSteps cuts a page where the wall clock was set, since a line dates only its first step.
func (m *Meter) cutAtClockSteps(p *ledger.Page) []*ledger.Page {
	at, ahead := p.Start, m.wall.ahead(p.Start)
	for i, s := range p.Steps {
		if m.wall.ahead(at) != ahead {
			before, after := *p, *p
			before.Steps, after.Steps, after.Start = p.Steps[:i], p.Steps[i:], at
			return append([]*ledger.Page{&before}, m.cutAtClockSteps(&after)...)
		}
		at += s.Length
	}
	return []*ledger.Page{p}
}

// advance has the ledger written up to a time, and passes on what that brings.
func (m *Meter) advance(now time.Duration, urge ledger.Urge) {
	if urge == ledger.Due && m.traffic.count().streams == 0 {
		urge = ledger.Everything
	}
	news := m.ledger.Advance(now, urge)
	if !m.upstream.dialect().Ledger {
		news.Steps, news.Pages = nil, nil
	}
	for _, length := range news.Steps {
		m.sink.Step(length)
	}
	for _, page := range news.Pages {
		for _, part := range m.cutAtClockSteps(page) {
			m.sink.Ledger(m.ledgerRecord(part))
		}
	}
	for _, r := range news.Done {
		budget.Pause()
		if urge == ledger.Pressed {
			m.budget.Refuse(budget.Waiting)
		}
		w := m.traffic.takeEnded(r.ID)
		w.change(func() { w.ledgerDone = true })
		m.passOn(w)
	}
}

// Prediction is the TTFT that a request would get if it were sent now. All of it is inferred.
type Prediction struct {
	// TTFT is absent until the ledger has timed a step and a prompt.
	TTFT *Expected `json:"ttft_ms,omitempty"`
	// Pending is how many prompts the engine has not finished, and Wait how long the request would wait for them.
	Pending int      `json:"pending_prompts"`
	Wait    *float64 `json:"wait_ms,omitempty"`
	// These are of a body. CachedTokens is absent unless the proxy has a picture of the engine's cache.
	PromptTokens *int `json:"prompt_tokens,omitempty"`
	CachedTokens *int `json:"cached_tokens,omitempty"`
}

// Expected is a median, and a time that nine in ten such requests stay under.
type Expected struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
}

// Predict is for a stream whose prompt has that many uncached tokens.
func (m *Meter) Predict(now time.Time, promptTokens int) Prediction {
	return m.prediction(m.ledger.Forecast(now.Sub(m.epoch), promptTokens))
}

// PredictBody is for a stream with a request's body, at the time when that has been read. The body changes nothing.
func (m *Meter) PredictBody(now func() time.Time, body io.Reader) (Prediction, error) {
	reader := prompt.NewReader(cmp.Or(m.promptKey, anyKey()), m.budget)
	_, broken := io.Copy(reader, budget.PacedReader{Reader: body})
	given, err := reader.End()
	if err != nil {
		return Prediction{}, cmp.Or(broken, err)
	}
	defer given.Release()
	if given.Size.Empty() {
		return Prediction{}, errors.New("the body has no prompt: want an inference request, with messages, input or prompt")
	}
	if given.Size.Partial() {
		return Prediction{}, errors.New("the body does not show its whole prompt, since it goes on from a stored response, is a score or is truncated: ask with GET and prompt_tokens")
	}
	f, tokens, cached := m.ledger.ForecastOf(now().Sub(m.epoch), given)
	p := m.prediction(f)
	if p.PromptTokens = &tokens; m.promptKey != nil && m.Engine() != engine.BalancerKind {
		p.CachedTokens = cached
	}
	return p, nil
}

// anyKey serves to find a prompt's size.
var anyKey = sync.OnceValue(func() *prompt.Key { return prompt.NewKey("") })

func (m *Meter) prediction(f ledger.Forecast) Prediction {
	p := Prediction{Pending: f.Pending}
	if d := m.upstream.dialect(); f.Known && d.Ledger && !d.Slots { // the wait for a slot depends on replies' lengths, which nothing shows
		p.TTFT, p.Wait = &Expected{hundredths(f.P50), hundredths(f.P90)}, new(hundredths(f.Ahead))
	}
	return p
}
