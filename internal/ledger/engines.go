package ledger

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxEngines bounds the timelines, whatever the metrics say.
	maxEngines = 64
	// together is how close two ticks of one step are: the API server writes them one after another.
	together = 1500 * time.Microsecond
	// neighbours is how many ticks on either side of one are looked at.
	neighbours = 4
	// A stream's engine is decided on this many ticks, or on what there is after this long.
	ticksToDecide = 24
	timeToDecide  = 2 * time.Second
	// maxHeld bounds the ticks that wait for a decision.
	maxHeld = 1 << 18
)

// Stream is what the clock knows of one request's stream.
type Stream struct {
	engine atomic.Int32 // its place plus one; 0 until it is known
	ended  atomic.Bool  // it will tick no more

	// These are the sorter's.
	ticks int
	first time.Duration
}

// Engine returns which of several engines the stream is on. They are numbered as they are found,
// not by vLLM's ranks.
func (s *Stream) Engine() (engine int, known bool) {
	n := int(s.engine.Load())
	return max(0, n-1), n > 0
}

// sorter gives the ticks of data-parallel engines each to its own timeline. Two streams are on one
// engine if their ticks keep coming together. A timeline must get its ticks in order, so all are held
// from the first tick of a stream whose engine is not yet decided.
type sorter struct {
	held      []Tick
	undecided []*Stream // by their first ticks
	lastUsed  [maxEngines]time.Duration
}

func (s *sorter) add(t Tick) {
	i := len(s.held)
	for i > 0 && s.held[i-1].At > t.At {
		i--
	}
	s.held = slices.Insert(s.held, i, t)
	stream := t.Stream
	if stream.ticks == 0 {
		stream.first = t.At
		s.undecided = append(s.undecided, stream)
	}
	stream.ticks++
}

// release decides what can be decided at a time, and hands on the ticks that need wait no longer. It
// returns the time up to which the timelines have all their ticks.
func (s *sorter) release(timelines []*timeline, now time.Duration) time.Duration {
	for len(s.undecided) > 0 {
		stream := s.undecided[0]
		if stream.ticks < ticksToDecide && !stream.ended.Load() && stream.first > now-timeToDecide && len(s.held) < maxHeld {
			now = stream.first
			break
		}
		s.decide(stream, len(timelines))
		s.undecided[0], s.undecided = nil, s.undecided[1:]
	}
	n := 0
	for ; n < len(s.held) && s.held[n].At < now-together; n++ {
		if engine, known := s.held[n].Stream.Engine(); known {
			timelines[engine].add(s.held[n])
		}
	}
	s.held = slices.Delete(s.held, 0, n)
	return now
}

// likeness is how well a stream's ticks fit one engine's.
type likeness struct {
	closeness float64 // summed over the stream's ticks, each from 0 to 1
	ticks     int     // of the stream's, those that came while the engine was ticking
}

// decide puts a stream on the engine whose ticks it shares. One that shares none is on an engine
// that was idle; if there was none, it stays unknown.
func (s *sorter) decide(stream *Stream, engines int) {
	fits := s.likenesses(stream, engines)
	best, idle, bestFit := -1, -1, 0.0
	for engine, fit := range fits {
		switch {
		case fit.ticks == 0:
			if idle < 0 || s.lastUsed[engine] > s.lastUsed[idle] {
				idle = engine
			}
		case fit.closeness/float64(fit.ticks+1) > bestFit:
			best, bestFit = engine, fit.closeness/float64(fit.ticks+1)
		}
	}
	switch {
	case bestFit >= 0.45:
	case idle >= 0:
		best = idle
	case bestFit < 0.25:
		return
	}
	stream.engine.Store(int32(best + 1))
	s.lastUsed[best] = stream.first
}

func (s *sorter) likenesses(stream *Stream, engines int) []likeness {
	// Only the streams that began before it have been decided, so an engine that ticks later was ticking already.
	var until [maxEngines]time.Duration
	for engine := range engines {
		until[engine] = Never
	}
	for _, t := range s.held {
		if engine, known := t.Stream.Engine(); known {
			until[engine] = t.At
		}
	}
	fits, left := make([]likeness, engines), ticksToDecide
	for i := 0; i < len(s.held) && left > 0; i++ {
		if t := s.held[i]; t.Stream == stream && t.Kind != Opening {
			left--
			closeness := s.closeness(i)
			for engine := range engines {
				if t.At-together <= until[engine] {
					fits[engine] = likeness{fits[engine].closeness + closeness[engine], fits[engine].ticks + 1}
				}
			}
		}
	}
	return fits
}

// closeness is, for each engine, 1 if it ticked at the very time of a held tick, and 0 if not together with it.
func (s *sorter) closeness(i int) (closeness [maxEngines]float64) {
	for _, other := range s.held[max(0, i-neighbours):min(len(s.held), i+neighbours+1)] {
		if engine, known := other.Stream.Engine(); known {
			closeness[engine] = max(closeness[engine], 1-float64((other.At-s.held[i].At).Abs())/float64(together))
		}
	}
	return closeness
}
