package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
)

const (
	// keptSteps is how many written steps a book keeps, for the stalls that end in them.
	keptSteps = 1 << 10
	// keptShares bounds the prompts in them, each of which keeps its request in memory.
	keptShares = 1 << 12
	// mostHidden is the most steps that one silence is cut into.
	mostHidden = 64
	// earliness allows for the lag's jitter, in asking whether a request came in time for a step.
	earliness = 2 * time.Millisecond
)

// book is one engine's part of the ledger. Its instants are those at which the edge saw things, which
// is later than they happened by the API server's lag.
type book struct {
	engine  int
	marks   []Mark        // not yet written
	seeded  int           // how many of those have been looked at for the first prices
	end     time.Duration // of the last step written, or Never
	planned time.Duration // when the next step was planned, if that was during the last one
	running []*Request    // past their prompts
	plain   plainStep
	run     run
	history []step
	shares  int // in history
	page    *Page
	// overtaken is when a short prompt last finished beside an older, longer one. vLLM lets that happen
	// only under --long-prefill-token-threshold, which gives all prompts equal turns.
	overtaken time.Duration
	turn      time.Duration // what each older prompt got of that step

	together []*Request // whose prompts have shared steps since none was unfinished, while there are no prices
}

// step is a stretch of an engine's time. What is neither work nor unexplained is plain.
type step struct {
	from, to    time.Duration
	kind        byte  // one of the letters of record.Ledger.Kinds
	mark        *Mark // that it ends in, if any
	work        []share
	unexplained time.Duration
	onIdle      bool // it began with a request's arrival at an idle engine
}

// share is the time that a step spent on one request's prompt.
type share struct {
	request *Request
	length  time.Duration
}

func (s *step) length() time.Duration { return s.to - s.from }

func (s *step) promptTime() (sum time.Duration) {
	for _, w := range s.work {
		sum += w.length
	}
	return sum
}

// longestWork returns as many of the shares as a stream keeps waits.
func (s *step) longestWork() []share {
	if len(s.work) <= keptWaits {
		return s.work
	}
	sorted := slices.SortedStableFunc(slices.Values(s.work), func(a, b share) int { return cmp.Compare(b.length, a.length) })
	return slices.Clone(sorted[:keptWaits])
}

// stretch is the time from one mark to the next, while it is being written.
type stretch struct {
	*book
	mark    Mark
	present []*Request
	firsts  []*Request    // whose first chunks are in the mark
	plain   time.Duration // a step without prompt work
}

// hasChunkOf reports whether a stream's first chunk had come by the end of the mark.
func (s stretch) hasChunkOf(r *Request) bool { return r.Stream && r.Chunk <= s.mark.Last }

// write accounts for the time up to a book's next mark.
func (l *Ledger) write(b *book) {
	s := stretch{book: b, mark: b.marks[0]}
	b.marks, b.seeded = b.marks[1:], max(0, b.seeded-1)
	if l.doubt == record.Unchecked {
		return // there may be several engines
	}
	l.room = slices.AppendSeq(l.room[:0], l.present(b, s.mark.Last))
	defer clear(l.room)
	s.present = l.room
	for _, r := range s.present {
		if !r.promptDone && s.hasChunkOf(r) {
			s.firsts = append(s.firsts, r)
		}
	}
	b.dropEnded(b.end)
	s.plain = b.plain.at(b.decoding(s.mark))
	if s.mark.Witnesses > 0 && l.doubt == "" && b.end != Never {
		l.writeSeen(s)
	} else {
		l.writeSilence(s)
	}
	l.prune()
}

// dropEnded forgets the requests that had their last token by a time, or just after it.
func (b *book) dropEnded(at time.Duration) {
	if at != Never {
		at += b.plain.guess / 2
		b.running = slices.DeleteFunc(b.running, func(r *Request) bool { return r.End < at })
	}
}

// takesTurns reports whether long prompts share each step at a time, in place of following each other.
func (b *book) takesTurns(at time.Duration) bool {
	return b.overtaken != 0 && at-b.overtaken < fairTurns
}

// mostSequencesAhead looks at the steps that are not yet written. A crowd that is arriving keeps the API server busy before it runs.
func (b *book) mostSequencesAhead() int {
	most := len(b.running)
	for _, m := range b.marks {
		most = max(most, m.Sequences)
	}
	return most
}

func (b *book) sequences(m Mark) int { return max(m.Sequences, len(b.running)) }

// decoding is the work of a step that ends in a mark, without its prompts.
func (b *book) decoding(m Mark) model.Work {
	w := model.Work{Sequences: float64(b.sequences(m))}
	for _, r := range b.running {
		w.Context += r.context
	}
	return w
}

// writeSeen writes a step that a stream saw whole. Its time beyond a plain step is prompt work.
func (l *Ledger) writeSeen(s stretch) {
	st := step{from: s.end, to: s.mark.End, kind: record.SeenStep, mark: &s.mark}
	if !s.takesTurns(st.to) {
		l.boundRun(s)
	}
	l.findWork(s, &st, st.length()-s.plain, l.plannedAt(s.book, s.end, true))
	if len(st.work) == 0 && !s.mark.Blurred {
		s.book.plain.add(st.length(), s.decoding(s.mark))
	}
	l.post(s, st)
}

// plannedAt is when the step that begins at a time was planned. While it is not known whether steps
// are planned ahead, late says which answer to give.
func (l *Ledger) plannedAt(b *book, start time.Duration, late bool) time.Duration {
	if l.habits.Depth == 1 || (l.habits.Depth == 0 && late) {
		return start
	}
	return b.planned
}

// writeSilence writes a stretch that no stream ticked through. A parser may have hidden steps in it,
// or the engine may have been idle for some of it.
func (l *Ledger) writeSilence(s stretch) {
	hidden := slices.ContainsFunc(s.running, func(r *Request) bool { return r.Stream && r.End > s.mark.End-s.plain })
	unseen := func(r *Request) bool { return !r.Stream && r.End > s.end }
	unseenWork := slices.ContainsFunc(s.running, unseen) || slices.ContainsFunc(s.present, unseen)
	var first *Request
	if i := slices.IndexFunc(s.present, func(r *Request) bool { return r.Stream && !r.promptDone && r.End > s.mark.End-s.plain }); i >= 0 {
		first = s.present[i]
	}
	switch {
	case s.end == Never && first == nil:
		s.end, s.planned = s.mark.End, s.mark.End
	case s.plain > 0 && s.end != Never && (hidden || first == nil):
		l.writeHidden(s, math.MaxInt)
	case s.plain > 0 && s.end != Never && first.Headers < s.end && !unseenWork:
		l.writeHidden(s, 2) // the step that was planned ahead, at most, and its own
	case first != nil:
		l.writeAfterDark(s, first)
	default:
		l.post(s, step{from: s.end, to: s.mark.End, kind: record.NoStream, mark: &s.mark})
	}
}

// writeHidden writes a stretch in which the engine went on stepping. It is cut into the prompt work
// that was due, and as many plain steps as fit beside that.
func (l *Ledger) writeHidden(s stretch, most int) {
	length, planned := s.mark.End-s.end, s.mark.End-s.plain
	count := int(math.Round(float64(length-l.dueWork(s, planned)) / float64(s.plain)))
	if len(s.firsts) > 0 && !l.prices.known() {
		count = int(float64(length)/float64(s.plain) + 0.1)
	}
	count = min(max(count, 1), most)
	last := step{to: s.mark.End, kind: record.EstimatedStep, mark: &s.mark}
	l.findWork(s, &last, length-time.Duration(count)*s.plain, planned)
	plain := (length - last.promptTime() - last.unexplained) / time.Duration(count)
	if last.promptTime()+last.unexplained > longPrompt*s.plain {
		last.kind = record.SeveralSteps // a long prompt takes several steps
	}
	start := s.end
	if count > mostHidden {
		l.post(s, step{from: start, to: start + time.Duration(count-1)*plain, kind: record.SeveralSteps})
	} else {
		for range count - 1 {
			l.post(s, step{from: s.end, to: s.end + plain, kind: record.EstimatedStep})
		}
	}
	last.from = s.end
	l.post(s, last)
}

// writeAfterDark writes a stretch that begins when a stream arrives, with no other there to tick.
func (l *Ledger) writeAfterDark(s stretch, first *Request) {
	start := min(max(s.end, first.Headers+l.habits.Lag), s.mark.End)
	l.runUnseen(s, start)
	if s.end != Never && start > s.end {
		l.post(s, step{from: s.end, to: start, kind: record.NoStream})
	}
	s.dropEnded(start)
	idle := first.Idle || (len(l.books) > 1 && len(s.running) == 0 && s.present[0] == first)
	last := step{from: start, to: s.mark.End, kind: record.SeveralSteps, mark: &s.mark, onIdle: idle}
	excess := last.length() - s.plain
	if !idle {
		// It may also have waited for a running step, and for one that was planned ahead.
		least := excess - 2*s.plain
		excess = min(max(l.dueWork(s, s.mark.End-s.plain), least), excess)
	}
	if s.plain > 0 {
		l.findWork(s, &last, excess, s.mark.End-s.plain)
	}
	l.post(s, last)
}

// runUnseen lets the prompts that came while no stream was open take their usual time, one after
// another, and leaves what remained of them when the next stream arrived.
func (l *Ledger) runUnseen(s stretch, until time.Duration) {
	free := s.end
	for _, r := range s.present {
		if r.promptDone || !r.startsUnseen() || r.arrival() >= until {
			continue
		}
		start := max(free, r.arrival()) + s.plain
		free = start + l.remaining(s.book, r)
		if free <= until || r.End <= until {
			l.finishPrompt(s.book, r)
		} else if start < until {
			r.work, r.shared = r.work+until-start, true
		}
	}
}

// post enters a step in the book, and charges it to the streams that were waiting.
func (l *Ledger) post(s stretch, st step) {
	b := s.book
	if st.kind != record.NoStream {
		l.chargeAll(s, &st)
	}
	if st.kind == record.SeenStep && !st.mark.Blurred {
		l.news.Steps = append(l.news.Steps, st.length())
	}
	l.addToPage(b, &st, b.sequences(s.mark))
	if st.mark != nil {
		l.advancePrompts(s, &st)
		l.extendRun(s, &st)
	}
	b.remember(st)
	b.planned, b.end = st.from, st.to
	if st.kind != record.SeenStep && st.kind != record.EstimatedStep {
		b.planned = max(st.from, st.to-s.plain)
	}
}

// remember adds a step to the history, and forgets the older half of that when it is full.
func (b *book) remember(st step) {
	st.work = st.longestWork() // a stall names only these
	if half := len(b.history) / 2; half == keptSteps || b.shares > 2*keptShares {
		for _, old := range b.history[:half] {
			b.shares -= len(old.work)
		}
		b.history = slices.Delete(b.history, 0, half)
	}
	b.history, b.shares = append(b.history, st), b.shares+len(st.work)
}
