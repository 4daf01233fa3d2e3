package timing

import (
	"cmp"
	"time"

	"ttftproxy/internal/record"
)

// record derives every figure from the stopwatch's instants. The caller holds its lock.
func (w *Stopwatch) record() *record.Request {
	r := &record.Request{
		V: record.Version, Kind: record.RequestKind, ID: w.id, Time: w.start.UTC().Truncate(time.Microsecond),
		ResponseID: w.reply.ID, Endpoint: w.endpoint, Model: w.reply.Model,
		Stream: w.stream, Status: w.status, Outcome: w.outcome, InFlight: w.inFlight,
		TTFT: known(w.token.sent), FirstChunk: known(w.chunk.sent), FirstAnswer: known(w.answer),
		Duration: known(w.end), Engine: w.engineTimings(),
		Unmeasured: cmp.Or(w.unmeasured, w.reply.Unread), FinishReason: w.reply.FinishReason,
		Instance: w.meter.instance, Dialect: w.dialect.InRecords(), Labels: w.sender.Labels, RequestID: w.sender.RequestID, TraceID: w.sender.TraceID,
		UpstreamID: w.upstreamID, Parent: w.sender.Parent, Asked: w.allAsked(),
	}
	if w.body != nil {
		r.RequestBytes = &w.body.Bytes
	}
	found := w.entry.Explanation()
	if r.TTFT != nil {
		w.explain(r, &found)
	}
	w.countTokens(r)
	if w.gaps.Count > 0 && w.unmeasured == "" { // the longest may have been among those that were not read
		r.ITL = w.gaps.ITL()
		r.Stall = &record.Stall{Length: millis(w.stall.length), At: millis(w.stall.at), Cause: w.stall.heldBy}
	}
	w.addFindings(r, &found)
	if w.end == never {
		r.Stream, r.LastToken = w.expectsStream(), known(w.lastToken())
	}
	if w.blocked > 0 {
		r.Blocked = known(w.blocked)
	}
	if w.rtt > 0 {
		r.RTT = known(w.rtt)
	}
	if w.delay.count > 0 {
		r.ProxyDelay = &record.Delay{Mean: millis(w.delay.sum / time.Duration(w.delay.count)), Max: millis(w.delay.max)}
	}
	return r
}

func (w *Stopwatch) lastToken() time.Duration {
	last := never
	for i := range w.choices {
		last = max(last, w.choices[i].last)
	}
	return last
}

// sequences is how many engine requests this request is known to have made.
func (w *Stopwatch) sequences() int {
	n := 0
	for i := range w.choices {
		if w.choices[i].seen {
			n++
		}
	}
	return max(n, w.reply.Choices, 1)
}

// engineTimings prefers a span, which says more. Of several it takes the one that came first.
func (w *Stopwatch) engineTimings() *record.EngineTimings {
	if len(w.spans) > 0 {
		s := w.spans[0]
		for _, other := range w.spans {
			if other.TTFT < s.TTFT {
				s = other
			}
		}
		return &record.EngineTimings{
			Source: "span", TTFT: known(s.TTFT), Queue: known(s.Queue), Prefill: known(s.Prefill),
			Decode: known(s.Decode), E2E: known(s.E2E),
		}
	}
	if w.reply.QueueMs < 0 && w.reply.PrefillMs < 0 {
		return nil
	}
	reported := &record.EngineTimings{Source: "body", Queue: known(fromMillis(w.reply.QueueMs)), Prefill: known(fromMillis(w.reply.PrefillMs))}
	if w.reply.DecodeMs > 0 {
		reported.Decode = known(fromMillis(w.reply.DecodeMs))
	}
	return reported
}
