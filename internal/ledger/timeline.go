package ledger

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

const (
	// shortestStep is the least time between two ticks of one sequence that can be two steps.
	shortestStep = time.Millisecond
	// firstGuess stands for a step's length until one has been seen.
	firstGuess = 8 * time.Millisecond
	// longestBurst is the silence after which a step's ticks are surely over.
	longestBurst = 250 * time.Millisecond
	// recentStep is how long before a backlog a step must have been seen, for its length to date that backlog.
	recentStep = 250 * time.Millisecond
	// correctable is how many of the latest marks a later one can still move.
	correctable = 2
	keptMarks   = 1 << 12
	keptGaps    = 32
	// maxBurst bounds the ticks of one step: a few for each of the most sequences that an engine runs.
	maxBurst = 1 << 16
)

// Mark is the end of an engine step, seen as a burst of ticks.
type Mark struct {
	// End is the burst's first tick, or earlier if the next step shows that tick to have been late.
	End       time.Duration
	Last      time.Duration // its last tick
	Sequences int
	// Witnesses are the sequences whose steady tick before was in the mark before. With one, exactly
	// one step lies between the two marks. Without, a parser may have hidden some, or the engine was idle.
	Witnesses int
	// Gap is the time since one of its steady ticks' tick before, or 0 if it has none.
	Gap time.Duration
	// Blurred says that the API server was writing for so much of the time that it set the pace itself.
	Blurred bool
}

// timeline finds one engine's marks.
type timeline struct {
	marks  []Mark
	taken  int    // of marks
	burst  []Tick // those of the newest step, which is not yet among marks; in order
	count  int    // of all steps
	stride int    // steps for each tick, if over 1

	gaps     []time.Duration // the latest steady gaps, one from each mark
	quartile time.Duration
	reported time.Duration // vLLM's own mean step, for when a parser hides all steady gaps
	seen     time.Duration // the first tick of the last mark
	blur     float64       // the recent share of steps that were mostly writing
}

// typical is the length of a step without prompt work, or 0 before the first.
func (t *timeline) typical() time.Duration {
	return cmp.Or(t.quartile/time.Duration(max(1, t.stride)), t.reported)
}

// add takes the next tick. A step has ended when a sequence ticks for the second time, or when any
// ticks after most of a step's length. (A fixed length of silence would fail on short steps.)
func (t *timeline) add(tick Tick) {
	if len(t.burst) == 0 {
		t.open(tick)
		return
	}
	step := cmp.Or(t.typical(), firstGuess)
	first, last := t.burst[0].At, t.burst[len(t.burst)-1].At
	leastGap := shortestStep
	if tick.Kind != Steady {
		leastGap = max(shortestStep, step/2) // a tool's name and its arguments may come in one step
	}
	switch {
	case tick.At < last:
		t.addLate(tick)
	case tick.Previous >= first && tick.At-tick.Previous >= leastGap:
		t.burst = append(t.burst, tick)
		t.closeBefore(t.widestSilence(tick.Previous))
	case (tick.At-first >= step*3/4 && tick.At-last >= step/4) || len(t.burst) >= maxBurst:
		t.closeBefore(len(t.burst))
		t.open(tick)
	default:
		t.burst = append(t.burst, tick)
	}
}

func (t *timeline) open(tick Tick) {
	if n := len(t.marks); n == 0 || tick.At > t.marks[n-1].Last {
		t.burst = append(t.burst, tick)
		t.count++
	}
}

// addLate takes a tick that was read after a later one.
func (t *timeline) addLate(tick Tick) {
	if n := len(t.marks); n > 0 && tick.At-t.marks[n-1].Last < t.burst[0].At-tick.At {
		t.marks[n-1].Last = max(t.marks[n-1].Last, tick.At)
		return
	}
	i := sort.Search(len(t.burst), func(i int) bool { return t.burst[i].At > tick.At })
	t.burst = slices.Insert(t.burst, i, tick)
}

// widestSilence returns the tick of the burst that follows its widest silence since a time.
func (t *timeline) widestSilence(since time.Duration) (after int) {
	widest := time.Duration(-1)
	for i := len(t.burst) - 1; i > 0 && t.burst[i].At > since; i-- {
		if silence := t.burst[i].At - t.burst[i-1].At; silence > widest {
			widest, after = silence, i
		}
	}
	return after
}

// closeBefore makes a mark of the burst's first ticks. Any that are left begin the next step.
func (t *timeline) closeBefore(i int) {
	mark := t.markOf(t.burst[:i])
	if mark.Gap > 0 {
		t.noteGap(mark.Gap)
	}
	t.append(mark)
	if i < len(t.burst) {
		t.count++
	}
	t.burst = slices.Delete(t.burst, 0, i)
}

func (t *timeline) markOf(burst []Tick) Mark {
	m := Mark{End: burst[0].At, Last: burst[len(burst)-1].At, Blurred: t.blur > 0.2}
	before := Forever
	if n := len(t.marks); n > 0 {
		before = t.marks[n-1].End
	}
	for _, tick := range burst {
		if tick.Kind == Opening || tick.Previous >= m.End {
			continue
		}
		m.Sequences++
		if tick.Kind == Steady {
			m.Gap = cmp.Or(m.Gap, tick.At-tick.Previous)
			if tick.Previous >= before {
				m.Witnesses++
			}
		}
	}
	return m
}

func (t *timeline) noteGap(gap time.Duration) {
	t.gaps = keepLatest(t.gaps, gap, keptGaps)
	var sorted [keptGaps]time.Duration
	n := copy(sorted[:], t.gaps)
	slices.Sort(sorted[:n])
	t.quartile = sorted[n/4] // the others may have had prompt work
}

func (t *timeline) append(m Mark) {
	if len(t.marks) >= 2*keptMarks {
		t.marks, t.taken = slices.Delete(t.marks, 0, keptMarks), max(0, t.taken-keptMarks)
	}
	t.marks = append(t.marks, m)
	n := len(t.marks)
	if n < 2 {
		return
	}
	for i := n - 2; i >= max(t.taken, n-1-correctable, 1); i-- {
		t.correct(i)
	}
	before, length := &t.marks[n-2], m.End-t.marks[n-2].End
	writing := before.Last - t.seen
	t.seen = m.End
	t.blur *= 0.97
	if length < 2*shortestStep || 3*writing > length {
		t.blur += 0.03
	}
	// What came far too soon after a mark that was on time is the rest of that step, from another API server.
	if n-2 >= t.taken && length < t.typical()/3 && m.Witnesses == 0 {
		before.Last, before.Sequences = m.Last, before.Sequences+m.Sequences
		t.marks, t.count = t.marks[:n-1], t.count-1
	}
}

// correct moves a mark back if the API server was late with it. That shows as a long step followed
// by one shorter than any step is.
func (t *timeline) correct(i int) {
	step := t.typical()
	over := t.marks[i].End - t.marks[i-1].End - step
	under := step - (t.marks[i+1].End - t.marks[i].End)
	if late := min(over, under); late > step/10 {
		t.marks[i].End -= late
	}
}

// take returns the marks that are final at a time.
func (t *timeline) take(now time.Duration) []Mark {
	if n := len(t.burst); n > 0 && t.burst[n-1].At < now-longestBurst {
		t.closeBefore(n)
	}
	end := len(t.marks)
	if len(t.burst) > 0 {
		end = max(t.taken, end-correctable)
	}
	final := slices.Clone(t.marks[t.taken:end])
	t.taken = end
	return final
}

// at returns a mark by its place. The newest step follows the last of marks.
func (t *timeline) at(i int) Mark {
	if i < len(t.marks) {
		return t.marks[i]
	}
	return t.markOf(t.burst)
}

// firstWith returns the place of the first mark of which test is true. It must be true of all later ones.
func (t *timeline) firstWith(test func(end, last time.Duration) bool) (i int, found bool) {
	i = sort.Search(len(t.marks), func(i int) bool { return test(t.marks[i].End, t.marks[i].Last) })
	return i, i < len(t.marks) || (len(t.burst) > 0 && test(t.burst[0].At, t.burst[len(t.burst)-1].At))
}

// passage follows a stream from its headers to its first chunk, over the steps that have a witness.
func (t *timeline) passage(headers, chunk time.Duration) Passage {
	p := NewPassage(headers)
	running, _ := t.firstWith(func(end, _ time.Duration) bool { return end > headers })
	own, found := t.firstWith(func(_, last time.Duration) bool { return last >= chunk })
	if !found || running == 0 {
		return p
	}
	for i := running; i <= own; i++ {
		m, from := t.at(i), t.marks[i-1].End
		// The first tick of a step may be this stream's own, with the witnesses' still to come.
		expected := i == len(t.marks) && t.marks[i-1].Witnesses > 0 && m.End-from < 2*t.typical()
		p.Through(from, m.End, m.Witnesses > 0 || expected, m.Blurred)
	}
	p.Step = t.typical()
	return p
}

func (t *timeline) backlog(read time.Duration, earlierDeltas int) time.Duration {
	step := t.typical()
	// The stream that is read last after a stall finds that the others have ticked already.
	next, found := t.firstWith(func(end, _ time.Duration) bool { return end > read-step/2 })
	if !found && len(t.burst) > 0 {
		next++
	}
	if step == 0 || next == 0 {
		return 0
	}
	unseen := read - t.at(next-1).End
	if unseen > time.Duration(earlierDeltas+1)*step+recentStep {
		return 0
	}
	return time.Duration(min(earlierDeltas, int((unseen+step/2)/step)-1)) * step
}
