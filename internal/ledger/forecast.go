package ledger

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// queued is one request's place in the queue.
type queued struct {
	stage        stage
	open, stream bool
	arrival      time.Duration
	price        time.Duration
	behind       time.Duration // the work that was pending when it came
	place        *list.Element
	guess        guess // for it, when it came
	told         stage // its owner's alone, as is the next
	toldStream   bool
}

type stage int

const (
	unseen stage = iota - 1 // no stage, but news: its first chunk will pass unread
	unheard
	arrived  // the engine has it
	begun    // its prompt is done
	answered // it has had its first token, or never will
	ended
)

type event struct {
	request *Request
	stage   stage
	at      time.Duration
	facts   Facts
}

// forecaster follows one server's queue of prompts. It is safe for concurrent use.
type forecaster struct {
	outlook atomic.Pointer[Outlook]
	inbox   inbox[event]

	mu          sync.Mutex
	queue       list.List     // of the requests whose prompts are not done, oldest first
	pending     time.Duration // their prices
	since       time.Duration // when the engine began on the oldest
	open        int           // requests that the engine has
	newestBegun time.Duration // the latest arrival of a stream whose prompt is done
	wayIn       time.Duration // the usual time from a request's leaving the proxy to its headers
	// misses are the latest TTFTs, each over its guess. They hold all that a guess leaves out, such as
	// prompts that come later and share a step with it.
	misses [kinds][]float64
}

const keptMisses = 128

// assumedMisses stand in until there are real ones, and count for less with each.
var assumedMisses = []float64{0.8, 0.9, 0.95, 1, 1, 1, 1.05, 1.15, 1.3, 1.5}

// tell takes all that is known of a request by now. Calls for one request must not overlap.
func (f *forecaster) tell(request *Request, facts Facts) {
	r := &request.queued
	if r.told == arrived && r.toldStream && !facts.Stream {
		f.post(event{request, unseen, facts.End, facts})
	}
	r.toldStream = facts.Stream
	arrival := facts.Forwarded
	if facts.Stream {
		arrival = facts.Headers
	}
	for next, at := range [...]time.Duration{arrived: arrival, begun: min(facts.Chunk, facts.End), answered: min(facts.Token, facts.End), ended: facts.End} {
		if stage(next) > r.told && at != Forever {
			r.told = stage(next)
			f.post(event{request, r.told, at, facts})
		}
	}
}

func (f *forecaster) post(e event) {
	const fullInbox = 1 << 10
	if f.inbox.put(e) >= fullInbox {
		f.advance()
	}
}

// advance takes in what has been told, so that the next forecast has little to do.
func (f *forecaster) advance() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readInbox(f.outlook.Load())
}

func (f *forecaster) readInbox(o *Outlook) {
	events := f.inbox.take()
	defer clear(events)
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	for _, e := range events {
		r := &e.request.queued
		switch {
		case e.stage == unseen:
			r.stream = false
			continue
		case e.stage < r.stage:
		case e.stage == arrived && !e.facts.Rejected:
			f.arrive(o, r, e)
		case e.stage == begun:
			f.begin(r, e)
		case e.stage == ended && r.open:
			f.open--
		case e.stage == answered && e.facts.Token != Forever && r.guess.ttft > 0:
			miss := float64(e.at-e.facts.Forwarded) / float64(r.guess.ttft)
			f.misses[r.guess.kind] = keepLatest(f.misses[r.guess.kind], miss, keptMisses)
		}
		r.stage = max(r.stage, e.stage)
	}
}

func (f *forecaster) arrive(o *Outlook, r *queued, e event) {
	r.stream, r.arrival = e.facts.Stream, e.at
	if r.stream && e.facts.Forwarded < e.at { // a step towards the median
		f.wayIn += max(-time.Millisecond/4, min(e.at-e.facts.Forwarded-f.wayIn, time.Millisecond/4))
	}
	if o != nil {
		r.price, r.behind = o.expect(e.request.sight()).price, f.work(o)
		r.guess = f.guess(o, min(e.facts.Forwarded, e.at), r.price)
		f.since = max(f.since, e.at+f.takeUp(o)-f.work(o))
	}
	r.place, f.pending = f.queue.PushBack(r), f.pending+r.price
	r.open, f.open = true, f.open+1
}

// begin takes a request out of the queue, with the older ones that do not stream: prompts are served in order.
func (f *forecaster) begin(r *queued, e event) {
	if r.place == nil {
		return
	}
	if e.facts.Chunk == Forever { // it left, or does not stream
		f.remove(r)
		return
	}
	f.newestBegun = max(f.newestBegun, r.arrival)
	for oldest := f.oldest(); !oldest.stream; oldest = f.oldest() {
		f.since += f.remove(oldest)
		if oldest == r {
			return
		}
	}
	// The step that ended it may have begun on the next, so its price is the better guide, unless that was too high.
	f.since = min(f.since+f.remove(r), e.at)
}

func (f *forecaster) oldest() *queued { return f.queue.Front().Value.(*queued) }

func (f *forecaster) remove(r *queued) (price time.Duration) {
	f.queue.Remove(r.place)
	r.place, f.pending = nil, f.pending-r.price
	return r.price
}

// work is what the queue's prompts take each engine.
func (f *forecaster) work(o *Outlook) time.Duration {
	return f.pending / time.Duration(o.Engines)
}

// takeUp is how long a request waits on average for a step that can have it, on an engine without prompt work.
func (f *forecaster) takeUp(o *Outlook) time.Duration {
	if f.open < o.Engines {
		return 0 // one is idle
	}
	return o.Step/2 + time.Duration(max(0, o.Depth-1))*o.Step
}

// guess is a TTFT before it is corrected by how guesses of its kind have turned out.
type guess struct {
	ttft  time.Duration
	ahead time.Duration // what it would wait for other requests
	kind  int
}

// The kinds of guess, by what it would wait for.
const (
	nothing = iota
	prompts
	noRoom
	itself // its own prompt is long, and most of its wait
	kinds
)

func (f *forecaster) guess(o *Outlook, now, price time.Duration) (g guess) {
	f.dropFinished(o, now)
	start := now + f.wayIn + f.takeUp(o)
	if f.queue.Len() > 0 {
		g.ahead, g.kind = f.ahead(o, now, start)
	}
	if o.Turn > 0 {
		price += price / o.Turn * o.Step
	}
	if g.ttft = start - now + g.ahead + price + o.Step + o.Lag; 4*price > 3*g.ttft {
		g.kind = itself
	}
	return g
}

// dropFinished takes from the head of the queue the requests that hold nobody up, though no first chunk has shown it.
func (f *forecaster) dropFinished(o *Outlook, now time.Duration) {
	for f.queue.Len() > 0 {
		switch r := f.oldest(); {
		case !r.stream && f.since+r.price < now: // it has had its time
			f.since += f.remove(r)
		case r.stream && r.arrival < f.newestBegun && f.overdue(o, r, now): // it hangs, and later ones get past it
			f.remove(r)
			r.open, f.open = false, f.open-1
		default:
			return
		}
	}
}

// overdue reports whether a stream has waited twice as long as the prompts before and after it take, and a few steps.
func (f *forecaster) overdue(o *Outlook, r *queued, now time.Duration) bool {
	return now-r.arrival > 2*(f.work(o)+r.behind)+4*o.Step
}

// ahead is how long the queue holds up a request that could otherwise be taken up at some time.
func (f *forecaster) ahead(o *Outlook, now, start time.Duration) (wait time.Duration, kind int) {
	oldest := f.oldest()
	// A stream that is long overdue has no room, or a stuck engine. The next will wait as long.
	if oldest.stream && f.overdue(o, oldest, now) {
		return now - oldest.arrival, noRoom
	}
	wait = max(0, f.since+f.work(o)-start)
	if o.Turn > 0 { // it waits only for the steps up to its own, in which each prompt has a turn
		wait = min(wait, time.Duration(f.queue.Len())*o.Turn*time.Duration(2*max(1, o.Depth)+1)/2)
	}
	if wait > o.Step {
		return wait, prompts
	}
	return wait, nothing
}

// Forecast is for one request.
type Forecast struct {
	Known    bool // the engine's costs are; if not, only Pending is set
	P50, P90 time.Duration
	Pending  int           // prompts that are not done
	Ahead    time.Duration // how long it would wait for them
}

// at is for a prompt of some price that is sent now.
func (f *forecaster) at(now, price time.Duration) Forecast {
	f.mu.Lock()
	defer f.mu.Unlock()
	o := f.outlook.Load()
	f.readInbox(o)
	if o == nil {
		return Forecast{Pending: f.queue.Len()}
	}
	g := f.guess(o, now, price)
	misses := slices.Concat(f.misses[g.kind], assumedMisses)
	slices.Sort(misses)
	p50, p90 := misses[len(misses)/2], misses[len(misses)*9/10]
	return Forecast{true, time.Duration(p50 * float64(g.ttft)), time.Duration(p90 * float64(g.ttft)), f.queue.Len(), g.ahead}
}
