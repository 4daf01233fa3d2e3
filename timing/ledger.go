package timing

import (
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/ledger"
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
		kinds[i], r.Steps, r.Sequences = byte(s.Kind), append(r.Steps, hundredths(length)), append(r.Sequences, s.Sequences)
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
