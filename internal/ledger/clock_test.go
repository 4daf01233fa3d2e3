package ledger

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

func milliseconds(v float64) time.Duration { return time.Duration(v * float64(time.Millisecond)) }

// sequence is a stream that remembers its last tick.
type sequence struct {
	Stream
	last time.Duration
}

func sequences(n int) (all []*sequence) {
	for range n {
		all = append(all, &sequence{last: Never})
	}
	return all
}

func (s *sequence) tick(c *Clock, at time.Duration) {
	kind := Steady
	if s.last == Never {
		kind = Loose
	}
	c.Tick(Tick{Stream: &s.Stream, At: at, Previous: s.last, Kind: kind})
	s.last = at
}

func clockOf(engines int) *Clock {
	c := NewClock()
	c.Check(engines, 0, 0)
	return c
}

func allMarks(c *Clock) [][]Mark { return c.Take(0, true).Marks }

func TestStepsAreFoundThroughJitterSkipsAndDisorder(t *testing.T) {
	for name, length := range map[string]func(*rand.Rand) float64{
		"usual steps, some with prompts": func(r *rand.Rand) float64 { return 25 + 200*float64(r.IntN(8)/7) },
		"steps of 3 to 4 ms":             func(r *rand.Rand) float64 { return 3.4 + 0.3*r.Float64() },
	} {
		random, c, streams := rand.New(rand.NewPCG(5, 6)), clockOf(1), sequences(20)
		var ends []time.Duration
		for end := time.Duration(0); len(ends) < 2000; ends = append(ends, end) {
			end += milliseconds(length(random))
			for n, i := range random.Perm(len(streams)) {
				if n == 0 || random.IntN(10) > 0 {
					streams[i].tick(c, end+milliseconds(0.6*random.Float64()))
				}
			}
		}
		marks := allMarks(c)[0]
		if len(marks) != len(ends) {
			t.Fatalf("%s: found %d of %d steps", name, len(marks), len(ends))
		}
		for i, m := range marks {
			if (m.End-ends[i]).Abs() > milliseconds(0.6) || m.Blurred {
				t.Fatalf("%s: step %d ended at %v, and its mark is %+v", name, i, ends[i], m)
			}
		}
	}
}

func TestAStepThatWasSeenLateIsMovedBack(t *testing.T) {
	c, s := clockOf(1), sequences(1)[0]
	for _, at := range []float64{30, 60, 90, 120, 150, 192, 210, 240, 270} {
		s.tick(c, milliseconds(at))
	}
	if late := allMarks(c)[0][5]; late.End != milliseconds(180) || late.Last != milliseconds(192) {
		t.Errorf("%+v", late)
	}
}

func TestOneStepFromTwoAPIServersIsOneMark(t *testing.T) {
	c, streams := clockOf(1), sequences(2)
	for i := range 40 {
		streams[0].tick(c, milliseconds(25*float64(i)))
		streams[1].tick(c, milliseconds(25*float64(i)+4))
	}
	if marks := allMarks(c)[0]; len(marks) != 40 || marks[20].Sequences != 2 || marks[20].End != milliseconds(500) {
		t.Errorf("%d marks, of which one is %+v", len(marks), marks[20])
	}
}

func TestStreamsAreSortedByTheEngineThatTheyTickWith(t *testing.T) {
	c, streams, random := clockOf(3), sequences(9), rand.New(rand.NewPCG(1, 2))
	type tick struct {
		stream int
		at     time.Duration
	}
	var ticks []tick
	for i := range streams {
		step := []float64{21, 24.5, 29}[i%3]
		for n := 30 * i; n < 400; n++ {
			ticks = append(ticks, tick{i, milliseconds(step*float64(n) + 0.3*random.Float64())})
		}
	}
	slices.SortFunc(ticks, func(a, b tick) int { return int(a.at - b.at) })
	for _, tick := range ticks {
		streams[tick.stream].tick(c, tick.at)
	}
	marks := allMarks(c)
	for i, s := range streams {
		engine, known := s.Engine()
		if !known || engine != i%3 || len(marks[engine]) != 400-30*(i%3) {
			t.Errorf("stream %d is on engine %d (%v), which made %d steps", i, engine, known, len(marks[engine]))
		}
	}
}

func TestTicksThatEachStandForSeveralStepsAreFoundOut(t *testing.T) {
	for gap, want := range map[float64]string{25: "", 100: record.Mismatch} {
		c, s := clockOf(1), sequences(1)[0]
		for i := range 40 {
			s.tick(c, milliseconds(gap*float64(i)))
		}
		if c.Check(1, milliseconds(25*160), 160); c.Doubt() != want {
			t.Errorf("a tick every %v ms: the doubt is %q", gap, c.Doubt())
		}
	}
}

func TestAClockThatNobodyReadsKeepsLittle(t *testing.T) {
	c, s := clockOf(1), sequences(1)[0]
	for i := range 20 * keptMarks {
		s.tick(c, milliseconds(10*float64(i)))
	}
	if len(c.inbox.items) > fullInbox || len(c.timelines[0].marks) > 2*keptMarks {
		t.Errorf("%d ticks and %d marks", len(c.inbox.items), len(c.timelines[0].marks))
	}
}

func TestManyOpenRequestsCrowdOnlyAnEngineThatSaysItsStepsAreShort(t *testing.T) {
	for _, c := range []struct {
		stepMs float64
		open   int
		want   bool
	}{{3.3, 50, true}, {3.3, 10, false}, {25, 500, false}, {0, 500, false}} {
		clock := NewClock()
		if clock.Check(1, milliseconds(100*c.stepMs), 100); clock.Crowded(c.open) != c.want {
			t.Errorf("%+v", c)
		}
	}
}
