// Package ledger rebuilds an engine's schedule from the wire. It has three stages, each of which reads the one before:
//
//   - The Clock finds the steps. Every running sequence gets a delta in each, so together the streams tick them out.
//   - The Ledger says whose prompts each step worked on, and so what each stream waited for. It writes a step a little
//     after it happened, when the steps that follow and most prompts' sizes are known.
//   - The forecaster says what a request would get now. It follows the queue of prompts itself, with the ledger's prices.
//
// A prompt's price is that of the tokens that the engine computes. The picture says which of them are cached.
//
// It is pure. Instants are offsets from any one epoch.
package ledger

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
)

const (
	// patience is how long after its end a step is written.
	patience = 2 * time.Second
	// longestHold bounds any further wait: for the first costs, for a stream to show its engine, and
	// of an ended request for its steps.
	longestHold = 10 * time.Second
)

// Ledger is that of one server, with a book for each of its engines. It is safe for concurrent use.
type Ledger struct {
	Clock *Clock

	forecaster forecaster
	picture    picture
	inbox      inbox[*Request] // those whose facts have changed
	fetches    inbox[Fetch]
	tariff     atomic.Pointer[tariff] // the prices' latest, for those who do not wait for the ledger

	mu         sync.Mutex
	books      []*book
	doubt      string
	engineGap  time.Duration // as in a Reading
	stride     int
	learner    Learner
	habits     Habits
	prices     prices
	counters   counters
	open       []*Request // whose prompts or waits are still to be accounted for, in order of arrival
	unsorted   bool
	room       []*Request // for those present in a stretch, used again for each
	departures int        // from open, since it was last pruned
	stalled    []*Request // whose longest stall is not yet explained
	ended      []*Request
	news       News
}

// News is what an Advance has brought.
type News struct {
	Done  []*Request      // have ended, and their explanations are final
	Pages []*Page         // are full
	Steps []time.Duration // the lengths of the steps that were seen clearly
}

// New returns a Ledger that has seen nothing. Its picture takes memory from the budget, which may be nil.
func New(b *budget.Budget) *Ledger {
	l := &Ledger{Clock: NewClock(), prices: newPrices()}
	l.picture.budget, l.picture.cache = b, new(model.Cache)
	l.habits = l.learner.Habits()
	l.publishOutlook()
	return l
}

// Tell gives the ledger all that is known of a request by now. Calls for one request must not overlap.
func (l *Ledger) Tell(r *Request, f Facts) {
	l.picture.tell(r, f)
	r.mu.Lock()
	r.latest = f
	queued := r.changed
	r.changed = true
	r.mu.Unlock()
	l.forecaster.tell(r, f)
	if f.End != Forever {
		r.Ticks.ended.Store(true)
	}
	if !queued {
		l.inbox.put(r)
	}
}

// Urge says how much an Advance is to write.
type Urge int

// The urges.
const (
	Due        Urge = iota // the steps that have waited long enough
	Pressed                // those, and every ended request is handed back, since memory is short
	Everything             // all of them, since no stream is open to show more
	Closing                // and the pages that are not full
)

// Advance writes the steps that can be written at a time.
func (l *Ledger) Advance(now time.Duration, urge Urge) News {
	l.mu.Lock()
	defer l.mu.Unlock()
	// In this order, the facts are never behind the ticks.
	reading, fetches := l.Clock.Take(now, urge >= Everything), l.fetches.take()
	l.receive(reading)
	l.readInbox()
	l.picture.catchUp(now, reading.Deltas)
	for _, f := range fetches {
		l.readFetch(f)
	}
	l.prices.refit()
	l.seedPrices()
	for b := l.nextBook(); b != nil && (urge >= Everything || l.isDue(b.marks[0], now)); b = l.nextBook() {
		l.write(b)
	}
	l.explainStalls(urge >= Everything)
	l.release(now, urge)
	for _, b := range l.books {
		if b.page != nil && (urge == Closing || b.page.Start < now-patience-pageTime) {
			l.turnPage(b)
		}
	}
	l.publishOutlook()
	l.forecaster.advance()
	news := l.news
	l.news = News{}
	return news
}

func (l *Ledger) receive(r Reading) {
	if l.stride > 0 && r.Stride != l.stride { // what was taken for a step was not one
		l.prices.forgetCosts()
		for _, b := range l.books {
			b.plain, b.seeded = plainStep{}, 0
		}
	}
	l.doubt, l.stride, l.engineGap = r.Doubt, r.Stride, r.Gap
	if len(r.Marks) != len(l.books) {
		l.rebind(len(r.Marks))
	}
	for i, b := range l.books {
		b.marks = append(b.marks, r.Marks[i]...)
		b.plain.guess = r.Typical[i]
	}
}

// rebind starts afresh with another number of engines. What was seen before mixed them up.
func (l *Ledger) rebind(engines int) {
	for _, b := range l.books {
		l.turnPage(b)
	}
	l.books = nil
	for engine := range engines {
		l.books = append(l.books, &book{engine: engine, end: Never})
	}
}

func (l *Ledger) readInbox() {
	changed := l.inbox.take()
	defer clear(changed)
	for _, r := range changed {
		r.mu.Lock()
		facts := r.latest
		r.changed = false
		r.mu.Unlock()
		l.update(r, facts)
	}
}

func (l *Ledger) update(r *Request, f Facts) {
	before := r.Facts
	if !r.listed {
		r.listed, r.engine, r.size = true, -1, &size{sight: noSight, source: r}
		l.counters.await(r)
		before = Facts{End: Forever, Headers: Never}
		l.open = append(l.open, r)
	}
	r.Facts = f
	l.prices.measure(r)
	if f.Headers != before.Headers || f.Forwarded != before.Forwarded || f.Stream != before.Stream {
		r.passage, l.unsorted = NewPassage(f.Headers), true
	}
	if f.StallTo != before.StallTo && before.StallTo == r.found.Stall.To {
		l.stalled = append(l.stalled, r)
	}
	if f.End != Forever && before.End == Forever {
		l.ended = append(l.ended, r)
	}
}

// nextBook returns the book with the earliest mark to write, or nil.
func (l *Ledger) nextBook() (next *book) {
	for _, b := range l.books {
		if len(b.marks) > 0 && (next == nil || b.marks[0].End < next.marks[0].End) {
			next = b
		}
	}
	return next
}

func (l *Ledger) isDue(m Mark, now time.Duration) bool {
	switch age := now - m.End; {
	case age < patience:
		return false
	case age > longestHold-patience || l.doubt == record.Unchecked:
		return true
	case !l.prices.settled():
		return false
	}
	return len(l.books) == 1 || !slices.ContainsFunc(l.open, func(r *Request) bool {
		_, known := r.Ticks.Engine()
		return !known && r.waits() && r.Headers < m.End && r.End == Forever && r.Chunk > now-patience
	})
}

// present returns the open requests that a book's engine may have had by a time, in order of arrival.
func (l *Ledger) present(b *book, by time.Duration) iter.Seq[*Request] {
	if l.unsorted {
		slices.SortStableFunc(l.open, func(a, b *Request) int { return cmp.Compare(a.arrival(), b.arrival()) })
		l.unsorted = false
	}
	return func(yield func(*Request) bool) {
		for _, r := range l.open {
			if r.arrival() >= by {
				return
			}
			if engine, known := r.Ticks.Engine(); known || len(l.books) == 1 {
				r.engine = min(engine, len(l.books)-1)
			}
			if here := r.engine == b.engine || (r.engine < 0 && r.startsUnseen()); here && !r.gone && !r.Rejected && !yield(r) {
				return
			}
		}
	}
}

// release hands back the ended requests of which nothing more will be found.
func (l *Ledger) release(now time.Duration, urge Urge) {
	l.ended = slices.DeleteFunc(l.ended, func(r *Request) bool {
		complete := r.promptDone && !r.waits() && r.found.Stall.To == r.StallTo
		if urge == Due && !complete && !r.Rejected && r.End > now-longestHold {
			return false
		}
		if (urge == Due || urge == Everything) && !r.Rejected && l.awaitsCount(r, now) {
			return false
		}
		if r.waits() && r.Token != Forever && !r.placed {
			r.found.Placement = new(Unplaced(l.whyUnseen()))
		}
		l.settleSize(r)
		l.counters.leave(r)
		r.publish()
		r.gone, r.size.source = true, nil
		l.news.Done = append(l.news.Done, r)
		return true
	})
	l.departures += len(l.news.Done)
	if 2*l.departures > len(l.open) {
		l.prune()
	}
	if len(l.news.Done) > 0 {
		l.counters.awaiting = slices.DeleteFunc(l.counters.awaiting, func(r *Request) bool { return r.gone })
	}
}

func (l *Ledger) whyUnseen() string {
	if len(l.books) > 1 {
		return cmp.Or(l.doubt, record.SeveralEngines)
	}
	return cmp.Or(l.doubt, record.NoTicks)
}

func (l *Ledger) prune() {
	l.open = slices.DeleteFunc(l.open, func(r *Request) bool { return r.gone || (r.promptDone && !r.waits()) })
	l.departures = 0
}
