package foreign

import (
	"container/heap"
	"io"
	"math"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/sse"
	"ttftproxy/timing"
)

// This file plays a run's tokens through the proxy's own measuring, in virtual time, so that it gets a ledger.

// ledgerPeriod is how often the ledger is written.
const ledgerPeriod = 100 * time.Millisecond

// stream is a request that is being played. at is the time of what it does next.
type stream struct {
	*request
	watch *timing.Stopwatch
	reply sse.Reply
	at    time.Time
	rest  gaps
	stage int
}

// What a stream does next.
const (
	getsHeaders = iota
	getsToken
	ends
)

// streams is a heap, with the next to do something on top.
type streams []*stream

func (s streams) Len() int           { return len(s) }
func (s streams) Less(i, j int) bool { return s[i].at.Before(s[j].at) }
func (s streams) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *streams) Push(x any)        { *s = append(*s, x.(*stream)) }

func (s *streams) Pop() any {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}

// collector is the sink that adds what the ledger found to what the tool measured.
type collector struct {
	record.Discard
	*destination
	run  *run
	open map[string]*request // by timing id
}

func (c *collector) Ledger(line *record.Ledger) { c.take(line) }

func (c *collector) Settled(played *record.Request) {
	r := c.open[played.ID]
	delete(c.open, played.ID)
	out := c.record(c.run, r, played.ID)
	out.Causes, out.WaitedFor, out.DelayedOthers, out.Stall = played.Causes, played.WaitedFor, played.DelayedOthers, played.Stall
	out.FirstStep, out.Gap, out.Inferred, out.StepClock = played.FirstStep, played.Gap, played.Inferred, played.StepClock
	if p := played.Phases; p != nil {
		if out.Phases = (&record.Phases{StepWait: p.StepWait, Engine: p.Engine}); r.headers.Known() {
			out.Phases.Frontend = p.Frontend
		}
	}
	r.gaps = nil
	c.take(out)
}

func (to *destination) replay(r *run, ids io.Reader) {
	sink, now := &collector{destination: to, run: r, open: map[string]*request{}}, store.Time(r.requests[0].start)
	meter := timing.NewMeter(now, sink, timing.Options{IDs: ids, Instance: to.name})
	meter.AssumeOneEngine(r.costs())
	var open streams
	for waiting := r.requests; len(waiting) > 0 || len(open) > 0; {
		if len(waiting) > 0 && (len(open) == 0 || store.Time(waiting[0].start).Before(open[0].at)) {
			s := begin(meter, &waiting[0])
			sink.open[s.watch.ID()], waiting = s.request, waiting[1:]
			heap.Push(&open, s)
			continue
		}
		if at := open[0].at; at.Sub(now) >= ledgerPeriod {
			now = at
			meter.Expire(now)
		}
		if open[0].step() {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
	}
	meter.Flush()
}

// costs are fitted to the first and last tokens at a run's start. They are nil if none had several tokens.
func (r *run) costs() *model.Costs {
	const most = 2000
	var requests []model.Timed
	for _, q := range r.requests[:min(len(r.requests), most)] {
		if q.last.Known() && q.prompt > 0 && q.output > 0 {
			requests = append(requests, model.Timed{
				Start: q.start, First: q.start + float64(q.ttft), Last: q.start + float64(q.last), Computed: float64(q.prompt), Steps: float64(q.output),
			})
		}
	}
	if timeline := model.NewTimeline(requests); timeline.Streams() > 0 {
		return &model.FitTimes([]*model.Timeline{timeline}).Costs
	}
	return nil
}

func (r *request) after(ms stats.Value) time.Time {
	return store.Time(r.start).Add(time.Duration(math.Round(1e3*ms.Or(0))) * time.Microsecond)
}

func begin(meter *timing.Meter, r *request) *stream {
	at := r.after(0)
	s := &stream{request: r, watch: meter.Start(at, "", true, record.Sender{}), reply: sse.NoReply(), at: r.after(min(r.headers, r.ttft)), rest: r.gaps}
	s.reply.PromptTokens, s.reply.OutputTokens = int(r.prompt.Or(sse.Unknown)), int(r.output.Or(sse.Unknown))
	s.watch.Foresee(s.reply)
	s.watch.Received(at, timing.Body{Stream: true})
	if r.ttft.Known() || r.outcome == record.OK || r.outcome == record.ClientGone { // any other never got to the engine
		s.watch.Forwarded(at)
	} else {
		s.stage, s.at = ends, r.after(r.duration)
	}
	return s
}

var oneToken = []sse.Output{{Kind: sse.Answer}}

// step does what a stream does next, and reports whether there is more.
func (s *stream) step() (more bool) {
	switch s.stage {
	case getsHeaders:
		s.watch.Responded(s.at, 200, s.ttft.Known() || s.outcome != record.OK)
		if s.stage, s.at = getsToken, s.after(s.ttft); !s.ttft.Known() {
			s.stage, s.at = ends, s.after(s.duration)
		}
	case getsToken:
		s.watch.Deliver(oneToken, &s.reply, timing.Delivery{Read: s.at, Sent: s.at})
		if len(s.rest) == 0 {
			s.stage = ends
			break
		}
		var gap time.Duration
		gap, s.rest = s.rest.next()
		s.at = s.at.Add(gap)
	default:
		s.watch.Finish(timing.Ending{At: s.at, Outcome: s.outcome, Reply: &s.reply})
		return false
	}
	return true
}
