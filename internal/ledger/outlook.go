package ledger

import (
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
)

// Outlook is what the ledger has learnt that bears on requests still to come. It is not changed once handed out.
type Outlook struct {
	Habits
	Step    time.Duration // a plain one
	Turn    time.Duration // what a long prompt gets of each step, or 0 if it gets all that it can
	Engines int

	prompts, bytes model.Curve
}

// Price is the time that a prompt with that many uncached tokens takes.
func (o *Outlook) Price(tokens float64) time.Duration { return time.Duration(o.prompts.At(tokens)) }

// publishOutlook publishes none until a step and a prompt have been timed.
func (l *Ledger) publishOutlook() {
	l.Clock.habits.Store(new(l.habits))
	o := &Outlook{Habits: l.habits, Engines: len(l.books), prompts: l.prices.prompts, bytes: l.prices.bytes}
	for _, b := range l.books {
		o.Step = max(o.Step, b.plain.at(len(b.running)))
		if b.takesTurns(b.end) {
			o.Turn = b.turn
		}
	}
	if o.Step > 0 && o.prompts.Known() && l.doubt != record.Unchecked {
		l.Forecaster.outlook.Store(o)
	}
}
