package timing

import (
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/polite"
)

// LedgerRecord is a run of one engine's steps, each beginning where the one before ended. Kinds, Steps
// and Sequences have an element for each. All of it is inferred.
type LedgerRecord struct {
	V        int       `json:"v"`
	Kind     string    `json:"kind"`
	Time     time.Time `json:"time"` // the start of the first step
	Instance string    `json:"instance,omitempty"`
	Engine   int       `json:"engine"` // numbered as they were found, not by vLLM's ranks
	// Lag is how long after a step's end the edge saw it. Time has it taken out.
	Lag float64 `json:"lag_ms"`
	// Ahead says that each step is planned while the one before runs.
	Ahead bool `json:"planned_ahead,omitempty"`

	// Kinds has a letter for each: s was seen whole, e was cut from a silence by the usual length,
	// u is an unknown number of steps, and - is a time with no stream to see by.
	Kinds     string    `json:"kinds"`
	Steps     []float64 `json:"steps_ms"`
	Sequences []int     `json:"sequences"`

	Prompts     []StepPart `json:"prompts,omitempty"`
	Unexplained []StepPart `json:"unexplained,omitempty"`
}

// The letters of LedgerRecord.Kinds.
const (
	SeenStep      = byte(ledger.Seen)
	EstimatedStep = byte(ledger.Estimated)
	SeveralSteps  = byte(ledger.Several)
	NoStream      = byte(ledger.Dark)
)

// StepPart is a part of one step's length.
type StepPart struct {
	Step int     `json:"step"`         // its place in the record
	ID   string  `json:"id,omitempty"` // the timing id of the request whose prompt it was
	Ms   float64 `json:"ms"`
}

func (m *Meter) ledgerRecord(p *ledger.Page) *LedgerRecord {
	r := &LedgerRecord{
		V: Version, Kind: "ledger", Time: m.wall.date(p.Start).Add(-p.Lag).Truncate(time.Microsecond),
		Instance: m.instance, Engine: p.Engine, Lag: hundredths(p.Lag), Ahead: p.Ahead,
	}
	kinds := make([]byte, len(p.Steps))
	var end time.Duration
	for i, s := range p.Steps {
		// The ends are rounded, not the lengths, so that no error adds up.
		length := (end + s.Length).Round(10*time.Microsecond) - end.Round(10*time.Microsecond)
		end += s.Length
		kinds[i], r.Steps, r.Sequences = byte(s.Kind), append(r.Steps, hundredths(length)), append(r.Sequences, s.Sequences)
		for _, prompt := range s.Prompts {
			r.Prompts = append(r.Prompts, StepPart{i, prompt.ID, hundredths(prompt.Length)})
		}
		if s.Unexplained > 0 {
			r.Unexplained = append(r.Unexplained, StepPart{Step: i, Ms: hundredths(s.Unexplained)})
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
	m.advanced.Store(int64(now))
	if urge == ledger.Due && m.traffic.count().streams == 0 {
		urge = ledger.Everything
	}
	news := m.ledger.Advance(now, urge)
	m.forecaster.Advance()
	for _, length := range news.Steps {
		m.sink.Step(length)
	}
	for _, page := range news.Pages {
		if sink, ok := m.sink.(LedgerSink); ok {
			for _, part := range m.cutAtClockSteps(page) {
				sink.Ledger(m.ledgerRecord(part))
			}
		}
	}
	for i, r := range news.Done {
		if i > 0 { // one alone may be settled on its own request's path
			polite.Pause()
		}
		if urge == ledger.Pressed {
			m.budget.Refuse(budget.Waiting)
		}
		w := r.Owner.(*Stopwatch)
		r.Owner = nil // the ledger may keep the rest a while
		w.change(func() { w.ledgerDone = true })
		m.passOn(w)
	}
}
