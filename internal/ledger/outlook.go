package ledger

import (
	"math"
	"time"

	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
)

// Outlook is what the ledger has learnt that bears on requests still to come. It is not changed once handed out.
type Outlook struct {
	Habits
	Step    time.Duration // a plain one
	Turn    time.Duration // what a long prompt gets of each step, or 0 if it gets all that it can
	Engines int

	*tariff
}

// publishOutlook publishes none until a step and a prompt have been timed.
func (l *Ledger) publishOutlook() {
	l.Clock.habits.Store(new(l.habits))
	l.picture.counter.Store(l.prices.counter)
	l.tariff.Store(l.prices.tariff)
	o := &Outlook{Habits: l.habits, Engines: len(l.books), tariff: l.prices.tariff}
	for _, b := range l.books {
		o.Step = max(o.Step, b.plain.at(b.decoding(Mark{})))
		if b.takesTurns(b.end) {
			o.Turn = b.turn
		}
	}
	if o.Step > 0 && l.prices.known() && l.doubt != record.Unchecked {
		l.forecaster.outlook.Store(o)
	}
}

// Forecast is for a prompt with that many tokens, none of them cached, that is sent now.
func (l *Ledger) Forecast(now time.Duration, tokens int) Forecast {
	l.picture.catchUp(now, 0)
	return l.forecaster.at(now, l.tariff.Load().price(float64(tokens), 0))
}

// ForecastOf is for a prompt that is sent now. It also returns its tokens, and those that are cached, or nil if that is not known.
func (l *Ledger) ForecastOf(now time.Duration, p *prompt.Prompt) (f Forecast, tokens int, cached *int) {
	l.picture.catchUp(now, 0)
	t, seen := l.tariff.Load(), l.picture.peek(p)
	e := t.expect(seen)
	if seen.read && t.hasCache {
		cached = new(int(e.hits))
	}
	return l.forecaster.at(now, e.price), int(math.Round(e.tokens())), cached
}
