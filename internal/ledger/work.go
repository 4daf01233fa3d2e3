package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/record"
)

const (
	// priceError is how far a prompt's time may be from its price before the difference is taken for
	// another prompt's.
	priceError = 0.12
	// longPrompt is how many plain steps' worth of work make a prompt one that may take several steps.
	longPrompt = 4
	// fairTurns is how long after one prompt overtook another they are taken to share each step.
	fairTurns = time.Minute
	mostTurns = 64
	// chances is how many steps may show no sign of a prompt that does not tick, before it yields its
	// place in the queue. It was probably cached.
	chances = 3
)

// remaining is the time that a request's prompt is still expected to take.
func (l *Ledger) remaining(b *book, r *Request) time.Duration {
	price, work := l.prices.of(r.size), r.work
	least := price / 50
	if price < longPrompt*b.plain.guess {
		return max(price-work, least) // short prompts are many, and their prices good
	}
	if r == b.run.carried && b.run.work > work {
		// Counting from the start of the run mends what earlier prompts were given too much or too little.
		price, work = price+b.run.price, b.run.work
	}
	return max(time.Duration(b.run.factor()*float64(price))-work, least)
}

// sharing is the division of one step's time beyond a plain step.
type sharing struct {
	work []share
	rest time.Duration
	// tolerance is the rest that may be noise, or an error in the prices so far, and no further prompt.
	noise, tolerance time.Duration
}

func (l *Ledger) give(d *sharing, r *Request, length time.Duration) {
	d.work, d.rest = append(d.work, share{r, length}), d.rest-length
	d.tolerance = max(d.tolerance, time.Duration(priceError*float64(l.prices.of(r.size))))
}

// findWork gives a step's time beyond a plain step to prompts: first to those whose first chunks it
// made, and then to the oldest that were waiting when it was planned.
func (l *Ledger) findWork(s stretch, st *step, excess, planned time.Duration) {
	noise := s.book.plain.noise(s.plain)
	d := sharing{rest: max(0, excess), noise: noise, tolerance: noise}
	for _, r := range s.firsts {
		l.give(&d, r, l.remaining(s.book, r))
	}
	if d.rest > d.tolerance {
		likely, unlikely := l.candidates(s, planned)
		l.giveInOrder(s, &d, likely)
		l.giveToMisses(&d)
		if d.rest > l.leeway(d.work, s.plain) {
			l.giveInOrder(s, &d, unlikely)
		}
	}
	st.work = d.work
	if d.rest > noise && d.rest > l.leeway(d.work, s.plain) {
		st.unexplained = d.rest
	} else {
		l.spread(st.work, d.rest)
	}
}

func (l *Ledger) giveInOrder(s stretch, d *sharing, waiting []*Request) {
	inTurns := s.takesTurns(s.mark.End)
	if inTurns { // the budget has room for only so many turns
		turns := int(math.Round(float64(d.rest) / float64(s.turn)))
		waiting = waiting[:min(len(waiting), max(1, turns), mostTurns)]
	}
	for i, r := range waiting {
		turn, remaining := d.rest, l.remaining(s.book, r)
		if inTurns {
			turn /= time.Duration(len(waiting) - i)
		}
		switch {
		case d.rest <= d.noise:
			return
		case d.rest <= d.tolerance && r.startsUnseen() && remaining > 2*d.rest:
			return // likelier an error in the prices than the start of a prompt that nothing else shows
		case r.startsUnseen() || inTurns:
			l.give(d, r, min(turn, max(remaining, d.noise)))
		case turn < 2*remaining+l.missable(r) || !l.prices.covers(r.size):
			l.give(d, r, turn) // it goes on after this step, so it took all that was left of the budget
		case len(d.work) == 0 && i == len(waiting)-1:
			l.give(d, r, remaining) // by its price it would have finished, but there is no other
		}
	}
}

// missable is how much longer than its price a prompt takes if the cache does not have what it seems to.
func (l *Ledger) missable(r *Request) time.Duration {
	e := l.prices.estimate(r.size)
	return e.ceiling - e.price
}

// giveToMisses gives what is far more than an error in the prices to the step's prompts that may have missed the cache:
// first to one that had begun to leave it, and then to the one that had most to lose.
func (l *Ledger) giveToMisses(d *sharing) {
	if d.rest <= 2*d.tolerance {
		return
	}
	leaving := func(r *Request) bool { return r.size.seen != r.size.sight.cached }
	likeliest := -1
	for i, w := range d.work {
		if r := w.request; r.work+w.length+d.rest/2 < l.prices.estimate(r.size).ceiling && l.missable(r) > 0 &&
			(likeliest < 0 || leaving(r) || (!leaving(d.work[likeliest].request) && l.missable(r) > l.missable(d.work[likeliest].request))) {
			likeliest = i
		}
	}
	if likeliest >= 0 {
		d.work[likeliest].length, d.rest = d.work[likeliest].length+d.rest, 0
	}
}

// candidates returns the requests, other than its firsts, whose prompts a step may have worked on.
// Prompts are served in order, so those behind a stream that was not yet served are unlikely.
func (l *Ledger) candidates(s stretch, planned time.Duration) (likely, unlikely []*Request) {
	runEnd, blocked := s.endOfLongSteps(), false
	for _, r := range inTurn(s.present) {
		switch {
		case r.promptDone || s.hasChunkOf(r) || r.arrival()+l.habits.Lag > planned+earliness:
		case !r.startsUnseen() && r.Chunk > runEnd && !r.size.crowded:
			// While there is room, a prompt that has begun is worked on in every step up to its first token.
			blocked = blocked || r.arrival()+l.habits.Lag < planned-earliness
		case r.startsUnseen() && r.endedBefore(s):
		case blocked || r.passedOver >= chances:
			unlikely = append(unlikely, r)
		default:
			likely = append(likely, r)
		}
	}
	return likely, unlikely
}

// inTurn puts requests in the order in which the scheduler takes them: those that it has begun, and then the most urgent.
func inTurn(byArrival []*Request) []*Request {
	if !slices.ContainsFunc(byArrival, func(r *Request) bool { return r.Priority != 0 }) {
		return byArrival
	}
	urgency := func(r *Request) int {
		if r.work > 0 {
			return math.MinInt
		}
		return r.Priority
	}
	return slices.SortedStableFunc(slices.Values(byArrival), func(a, b *Request) int { return cmp.Compare(urgency(a), urgency(b)) })
}

// endedBefore reports whether a request was over too early for a stretch to have worked on its prompt.
// The engine hears late of a client that has left, and does the steps that it had planned.
func (r *Request) endedBefore(s stretch) bool {
	if r.Left {
		return r.End < s.planned-s.plain
	}
	return r.End < s.mark.End-s.plain
}

// endOfLongSteps returns the last tick of the next step that has no prompt work, if one has been seen.
func (s stretch) endOfLongSteps() time.Duration {
	end, longest := s.mark.End, s.plain+s.book.plain.noise(s.plain)
	for _, m := range s.marks {
		if m.End-end < longest {
			return m.Last
		}
		end = m.End
	}
	return Forever
}

// dueWork is the prompt work that must lie in a stretch, by the prices alone.
func (l *Ledger) dueWork(s stretch, planned time.Duration) (due time.Duration) {
	for _, r := range s.firsts {
		due += l.remaining(s.book, r)
	}
	likely, _ := l.candidates(s, planned)
	for _, r := range likely {
		if r.startsUnseen() {
			due += l.remaining(s.book, r)
		} else {
			due += max(0, l.remaining(s.book, r)-s.roomUntil(r.Chunk))
		}
	}
	return due
}

// roomUntil is the most prompt work that the marks after this one can hold, up to a first chunk.
func (s stretch) roomUntil(chunk time.Duration) (room time.Duration) {
	end := s.mark.End
	for _, m := range s.marks {
		room, end = room+max(0, m.End-end-s.plain), m.End
		if m.Last >= chunk {
			return room
		}
	}
	return Forever
}

// leeway is how much longer than expected some prompts may have taken in all.
func (l *Ledger) leeway(work []share, plain time.Duration) (leeway time.Duration) {
	for _, w := range work {
		r := w.request
		if !l.prices.covers(r.size) {
			return Forever
		}
		leeway += max(0, time.Duration(2*l.prices.high*float64(l.prices.of(r.size)))+plain/2-r.work-w.length)
	}
	return leeway
}

// spread adds time to the shares, or takes it from them. The error of a price grows with the prompt, and one that may
// have been cached unseen is the likeliest to have been quicker.
func (l *Ledger) spread(work []share, rest time.Duration) {
	const likeliest = 20
	weight := func(w share) float64 {
		switch tokens := l.prices.estimate(w.request.size).computed; {
		case rest > 0:
			return tokens
		case w.length <= 0:
			return 0
		case w.request.size.resumed:
			return likeliest * tokens
		default:
			return tokens
		}
	}
	for range work { // each round but the last empties a share
		var total float64
		for _, w := range work {
			total += weight(w)
		}
		left := time.Duration(0)
		for i, w := range work {
			if weight(w) > 0 {
				length := w.length + time.Duration(float64(rest)*weight(w)/total)
				work[i].length, left = max(0, length), left+min(0, length)
			}
		}
		if left == 0 {
			return
		}
		rest = left
	}
}

// advancePrompts notes what a step that ends in a mark has done for each prompt.
func (l *Ledger) advancePrompts(s stretch, st *step) {
	all, inStep := st.promptTime()+st.unexplained, map[*Request]bool{}
	for _, w := range st.work {
		r := w.request
		inStep[r] = true
		r.engine, r.work = s.engine, r.work+w.length
		r.measured += w.length + st.unexplained
		guessed := (st.kind == record.SeveralSteps && !st.onIdle) || 4*(all-st.unexplained-w.length) > w.length
		r.shared = r.shared || guessed || (len(st.work) > 1 && !l.prices.settled())
	}
	newest := Never
	for _, r := range s.firsts {
		newest = max(newest, r.Headers)
		l.finishPrompt(s.book, r)
	}
	s.noteOvertaking(st, newest)
	for _, r := range s.present {
		if r.promptDone || !r.startsUnseen() {
			continue
		}
		worked := inStep[r]
		if !worked && all-st.unexplained < longPrompt*s.plain && r.arrival()+l.habits.Lag < s.planned {
			r.passedOver++
		}
		passed := newest > r.arrival()+s.plain || (worked && st.work[len(st.work)-1].request != r)
		switch {
		case passed && r.engine == s.engine && !s.takesTurns(st.to): // prompts are served in order
			l.finishPrompt(s.book, r)
		case !worked && (r.work > 0 || r.endedBefore(s)):
			l.finishPrompt(s.book, r)
		case float64(r.work) > (1-priceError)*float64(l.prices.of(r.size)):
			r.passedOver = chances // the next step is its own only if it can be no other's
		}
	}
	if !slices.ContainsFunc(s.present, func(r *Request) bool { return r.work > 0 && !r.promptDone }) {
		l.prices.addTogether(s.together)
		s.together = nil
	}
}

// noteOvertaking looks for older prompts that a step worked on and left unfinished, though it finished
// one that came at a later time. The budget then had room for a turn of each.
func (s stretch) noteOvertaking(st *step, newest time.Duration) {
	overtaken := func(r *Request) bool { return !r.promptDone && !r.startsUnseen() && r.Headers < newest-s.plain }
	if newest == Never {
		return
	}
	var work, count time.Duration
	for _, w := range st.work {
		if overtaken(w.request) {
			work += w.length
		}
	}
	for _, r := range s.present {
		if overtaken(r) {
			count++
		}
	}
	if work > 0 {
		s.overtaken, s.turn = st.to, max(work/count, time.Millisecond)
	}
}

func (l *Ledger) finishPrompt(b *book, r *Request) {
	r.promptDone = true
	if r.Token == Forever && r.End != Forever {
		r.explained = true // it will have no TTFT
	}
	if r.engine == b.engine {
		b.running, r.context = append(b.running, r), l.prices.estimate(r.size).tokens()
	}
	if r.work > 0 && !r.shared && r.Chunk != Forever && l.stride == 1 {
		l.prices.add(r.size, r.measured)
	} else if r.work > 0 && l.stride == 1 && !l.prices.settled() {
		b.together = keepLatest(b.together, r, keptSamples)
	}
	r.publish()
}
