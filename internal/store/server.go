package store

import (
	"cmp"
	"slices"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// Server is what one proxy recorded of its engine. Replicas have nothing to do with each other's
// queues and caches, so each has its own.
type Server struct {
	Instance  string
	Dialect   *engine.Dialect
	Version   engine.Version  // by its latest line
	TimedBy   map[string]bool // the sources of its requests' engine timings
	versionAt time.Time
	Models    map[string]bool // that vLLM's metrics name, which adapters are not among
	Intervals Intervals       // in order of time, as are the rest
	Events    []record.Event

	reportsCached bool // some request's usage had cached tokens
	// computes says that it served a prompt that no other engine had computed for it.
	computes, hadLongPrompt bool
	markKeys                map[uint32]bool

	KVTokens int  // of each engine, by the last line that said, or 0
	SmallKV  bool // its cache is of fp8, by the latest line
	Engines  int  // that the ledger has pages of
	Pages    []Page
	Holes    []Hole
	// Ledger has the lines within the scope's window: all if the table keeps the ledger, and else an even sample.
	Ledger   []*record.Ledger
	thinning int // a line is kept if its stretch's number has this many low bits clear
}

// noteDialect takes a line's. A proxy's first lines may be from before it knew. Whether it is a front, its requests say.
func (s *Server) noteDialect(kind string) {
	if kind != engine.UnknownKind && kind != engine.BalancerKind {
		s.Dialect = engine.OfKind(kind)
	}
}

// IsFront reports whether the proxy stands before a balancer or another proxy, and so is no replica.
func (s *Server) IsFront() bool { return s.Dialect.Kind == engine.BalancerKind }

func (s *Server) restartedBetween(from, to float64) bool {
	before, after := s.IntervalAt(from), s.IntervalAt(to)
	return before != nil && after != nil && before.Started != after.Started
}

// Interval is what is kept of an engine line.
type Interval struct {
	End, Length                          float64
	Started                              float64 // when vLLM did, or 0
	Restarted                            bool
	TTFT, ITL, Queue, Prefill, TPOT, E2E Mean
	Served                               stats.Value
	Running, Waiting, Deferred           stats.Value
	KVUsage, Preemptions                 stats.Value
	Queries, Hits, PromptTokens          stats.Value
	OutputTokens                         stats.Value
	edgeGaps                             uint32 // a place in the table's arena
}

// middle is the time at which the line counts.
func (in *Interval) middle() float64 { return in.End - in.Length/2 }

func newInterval(r *record.Engine) *Interval {
	in := &Interval{
		End: Millis(r.Time), Length: stats.ValueOf(r.Interval).Or(0), Restarted: r.Restarted,
		TTFT: meanOf(r.TTFT), ITL: meanOf(r.ITL), Queue: meanOf(r.Queue), Prefill: meanOf(r.Prefill), TPOT: meanOf(r.TPOT), E2E: meanOf(r.E2E),
		Served: stats.ValueOf(r.Served), Running: stats.ValueOf(r.Running), Waiting: stats.ValueOf(r.Waiting),
		Deferred: stats.Value(stats.ValueOf(r.Deferred).Or(0)), KVUsage: stats.ValueOf(r.KVUsage), Preemptions: stats.ValueOf(r.Preemptions),
		Queries: stats.ValueOf(r.PrefixQueries), Hits: stats.ValueOf(r.PrefixHits), PromptTokens: stats.ValueOf(r.PromptTokens),
		OutputTokens: stats.ValueOf(r.OutputTokens),
	}
	// A connector's cache is asked for what the local one lacks, or for everything if that is off.
	if r.ExternalQueries != nil {
		in.Queries = stats.Value(max(in.Queries.Or(0), *r.ExternalQueries))
		in.Hits = stats.Value(in.Hits.Or(0) + stats.ValueOf(r.ExternalHits).Or(0))
	}
	if r.Started != nil {
		in.Started = Millis(*r.Started)
	}
	return in
}

// Mean is a stats.Average in half the room. Days of records have as many intervals as requests.
type Mean struct{ ms, count stats.Value }

func meanOf(m *record.Mean) Mean {
	if m == nil {
		return Mean{}
	}
	return Mean{stats.Value(m.Mean), stats.Value(m.Count)}
}

// Average returns it as one that can be merged.
func (m Mean) Average() stats.Average {
	return stats.Average{Sum: float64(m.ms) * float64(m.count), Weight: float64(m.count)}
}

// IntervalAt returns the interval that holds the time, or nil.
func (s *Server) IntervalAt(t float64) *Interval {
	i, _ := slices.BinarySearchFunc(s.Intervals, t, func(in *Interval, t float64) int { return cmp.Compare(in.End, t) })
	if i == len(s.Intervals) || t < s.Intervals[i].End-s.Intervals[i].Length {
		return nil
	}
	return s.Intervals[i]
}

// MadeTokensSince reports whether the engine's last line is of a later time, and counts output.
func (s *Server) MadeTokensSince(t float64) bool {
	n := len(s.Intervals)
	return n > 0 && s.Intervals[n-1].End-s.Intervals[n-1].Length > t && s.Intervals[n-1].OutputTokens > 0
}

// Intervals are some engine lines, of any servers.
type Intervals []*Interval

// Between returns the intervals that overlap a stretch of time.
func (s *Server) Between(from, to float64) Intervals {
	first, _ := slices.BinarySearchFunc(s.Intervals, from, func(in *Interval, t float64) int { return cmp.Compare(in.End, t) })
	end := first
	for end < len(s.Intervals) && s.Intervals[end].End-s.Intervals[end].Length <= to {
		end++
	}
	return s.Intervals[first:end:end]
}

// Cover reports whether one server's intervals leave out none of the time between two instants.
func (intervals Intervals) Cover(from, to float64) bool {
	const slack = 100 // a line's time is that of its fetch's end
	for _, in := range intervals {
		if in.End-in.Length > from+slack || in.Restarted {
			return false
		}
		from = in.End
	}
	return from >= to
}

// Average merges a figure of each interval.
func (intervals Intervals) Average(of func(*Interval) stats.Average) (a stats.Average) {
	for _, in := range intervals {
		a.Merge(of(in))
	}
	return a
}

// TTFT is the engine's own, over all the intervals.
func (intervals Intervals) TTFT() stats.Average {
	return intervals.Average(func(in *Interval) stats.Average { return in.TTFT.Average() })
}

// ITL is the engine's own, over all the intervals.
func (intervals Intervals) ITL() stats.Average {
	return intervals.Average(func(in *Interval) stats.Average { return in.ITL.Average() })
}

// Peak is the highest of a gauge.
func (intervals Intervals) Peak(of func(*Interval) stats.Value) stats.Value {
	peak := stats.Unknown
	for _, in := range intervals {
		if v := of(in); v > peak || !peak.Known() {
			peak = v
		}
	}
	return peak
}
