package timing

import (
	"cmp"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
)

// tell gives the ledger all that is known by now. The caller holds the lock.
func (w *Stopwatch) tell() {
	if w.id == "" {
		return
	}
	instant := func(offset time.Duration) time.Duration {
		if offset == never {
			return ledger.Forever
		}
		return w.origin + offset
	}
	f := ledger.Facts{
		Forwarded: instant(w.forwarded), Headers: ledger.Forever,
		Chunk: instant(w.chunk.read), Token: instant(w.token.read), End: instant(w.end),
		Stream: w.expectsStream() && !w.firstChunkUnread(), Idle: w.idle, Left: w.brokeOff(), Prompt: w.reply.PromptTokens, Cached: w.reply.CachedTokens,
		Rejected: w.status >= 300 || w.status == switchingProtocols || (w.end != never && w.forwarded == never && w.responded == never),
	}
	f.Priority, f.Transferred = w.priority(), w.asked != nil && w.asked.KVTransfer == record.ReceivesKV
	if f.Stream {
		f.Headers = instant(w.arrival())
	}
	if f.Accepted = w.responded != never && !f.Rejected; w.end != never {
		for i := range w.choices {
			f.Deltas += int(w.choices[i].deltas)
		}
		f.Output = max(f.Deltas, w.reply.OutputTokens)
	}
	if w.gaps.Count > 0 {
		f.StallFrom, f.StallTo = w.origin+w.stall.from, w.origin+w.stall.to
	}
	w.meter.ledger.Tell(w.entry, f)
}

// switchingProtocols is the status of a WebSocket session, whose handshake is no prompt.
const switchingProtocols = 101

// firstChunkUnread reports whether the reply's output will pass unseen, as if it did not stream.
func (w *Stopwatch) firstChunkUnread() bool { return w.unmeasured != "" && w.chunk.sent == never }

// expectsStream reports whether the reply is a stream, or until it comes, whether one was asked for.
func (w *Stopwatch) expectsStream() bool {
	return w.stream || (w.responded == never && w.body != nil && w.body.Stream)
}

// placement is the ledger's if it has got that far, and else the clock's at the time of asking.
func (w *Stopwatch) placement(found *ledger.Explanation) ledger.Placement {
	switch {
	case !w.dialect.Ledger:
		return ledger.Unplaced(record.OtherEngine)
	case w.backdated:
		return ledger.Unplaced(record.ProxyLate)
	case w.meter.ledger.Clock.Crowded(w.inFlight):
		return ledger.Unplaced(cmp.Or(w.meter.ledger.Clock.Doubt(), record.Blurred))
	case found.Placement != nil:
		return *found.Placement
	case w.provisional == nil:
		w.provisional = new(w.meter.ledger.Clock.Place(w.origin+w.arrival(), w.origin+w.chunk.read, w.idle))
	}
	return *w.provisional
}

// addFindings puts in a record what the ledger has found.
func (w *Stopwatch) addFindings(r *record.Request, found *ledger.Explanation) {
	if r.TTFT != nil && w.dialect.Ledger && (found.Causes != ledger.Causes{} || w.ledgerDone) {
		r.Causes, r.WaitedFor = w.causes(found.Causes, r.Phases), waits(found.WaitedFor)
		r.Inferred = append(r.Inferred, "causes")
	}
	if found.PromptTokens > 0 && r.Status < 300 && (r.Tokens == nil || r.Tokens.Prompt == nil) {
		if r.Tokens == nil {
			r.Tokens = new(record.Tokens)
		}
		r.Tokens.PromptEstimate = new(found.PromptTokens)
	}
	if w.isFront() {
		return
	}
	if r.Marks = found.Marks; found.Delayed >= time.Millisecond {
		r.DelayedOthers = known(found.Delayed)
	}
	if r.Reuse, r.Resent = found.Reuse, found.Resent; r.Reuse != nil {
		r.Inferred = append(r.Inferred, record.InferredReuse)
	}
	if r.Stall != nil && r.Stall.Cause == "" && found.Stall.To == w.origin+w.stall.to {
		r.Stall.Cause, r.Stall.WaitedFor = found.Stall.Cause, waits(found.Stall.WaitedFor)
	}
}

// causes fits the ledger's causes into the time from the arrival to the first token, to the microsecond.
func (w *Stopwatch) causes(found ledger.Causes, p *record.Phases) *record.Causes {
	arrival := w.arrival()
	if w.dialect.Headers == engine.Unsure { // the time before its headers may have been its queue
		arrival = earlier(w.forwarded, arrival)
	}
	left := w.token.read - earlier(arrival, w.token.read)
	outside := w.token.sent - left
	take := func(d time.Duration) time.Duration {
		d = min(d.Round(time.Microsecond), left)
		left -= d
		return d
	}
	c := new(record.Causes)
	if found != (ledger.Causes{}) {
		c.OwnPrompt, c.OtherPrompts = known(take(found.OwnPrompt)), known(take(found.OtherPrompts))
		noRoom := take(found.NoRoom)
		c.PlainSteps = known(take(found.PlainSteps))
		outside += take(found.Lag)
		if w.dialect.Slots && p.Queue != nil { // whatever else the engine did then, the request had no slot
			noRoom += take(max(0, fromMillis(*p.Queue)-noRoom-found.OtherPrompts))
		}
		c.NoRoom = known(noRoom)
		if left < time.Millisecond { // the lag's estimate moved meanwhile
			outside += take(left)
		}
	}
	c.OutsideEngine, c.Unexplained = millis(outside), millis(left)
	return c
}

func waits(found []ledger.Wait) (waits []record.Wait) {
	for _, w := range found {
		waits = append(waits, record.Wait{ID: w.ID, Ms: hundredths(w.Length), Sender: w.Sender})
	}
	return waits
}
