package timing

import (
	"math"
	"slices"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/steps"
)

// Causes say why a request waited for its first token. They add up to its TTFT, and all but
// OutsideEngine are inferred.
type Causes struct {
	// OwnPrompt and OtherPrompts are the prompt work that its engine did between its arrival and its
	// first token. They and the next two are absent if the steps could not be seen.
	OwnPrompt    *float64 `json:"own_prompt,omitempty"`
	OtherPrompts *float64 `json:"other_prompts,omitempty"`
	// PlainSteps is what those steps would have taken without any prompts.
	PlainSteps *float64 `json:"plain_steps,omitempty"`
	// NoRoom is the same, of steps that could have taken the request in and did not.
	NoRoom *float64 `json:"no_room,omitempty"`
	// OutsideEngine is the time in the client's upload, the proxy and vLLM's API server.
	OutsideEngine float64 `json:"outside_engine"`
	Unexplained   float64 `json:"unexplained"`
}

// All yields the name and length of each known cause.
func (c *Causes) All(yield func(name string, ms float64) bool) {
	if c == nil {
		return
	}
	for i, ms := range []*float64{c.OwnPrompt, c.OtherPrompts, c.PlainSteps, c.NoRoom, &c.OutsideEngine, &c.Unexplained} {
		if ms != nil && !yield(causeNames[i], *ms) {
			return
		}
	}
}

var causeNames = []string{"own_prompt", "other_prompts", "plain_steps", "no_room", "outside_engine", "unexplained"}

// CauseNames lists the causes.
func CauseNames() []string { return slices.Clone(causeNames) }

// Wait is the time that a request waited for the prompt of another, which has that timing id.
type Wait struct {
	ID string  `json:"id"`
	Ms float64 `json:"ms"`
}

// tell gives the ledger all that is known by now. The caller holds the lock.
func (w *Stopwatch) tell() {
	if w.id == "" {
		return
	}
	instant := func(offset time.Duration) time.Duration {
		if offset == never {
			return steps.Forever
		}
		return w.origin + offset
	}
	f := ledger.Facts{
		Forwarded: instant(w.forwarded), Headers: steps.Forever,
		Chunk: instant(w.chunk.read), Token: instant(w.token.read), End: instant(w.end),
		Stream: w.expectsStream() && !w.firstChunkUnread(), Idle: w.idle, Left: w.brokeOff(), Prompt: w.reply.PromptTokens, Cached: w.reply.CachedTokens,
		Rejected: w.status >= 300 || w.status == switchingProtocols || (w.end != never && w.forwarded == never && w.responded == never),
	}
	if f.Stream {
		f.Headers = instant(w.arrival())
	}
	if w.body != nil {
		f.Bytes = w.body.Bytes
	}
	if w.gaps.count > 0 {
		f.StallFrom, f.StallTo = w.origin+w.stall.from, w.origin+w.stall.to
	}
	w.meter.ledger.Tell(w.entry, f)
	w.meter.forecaster.Tell(&w.inQueue, f)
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
func (w *Stopwatch) placement(found *ledger.Explanation) steps.Placement {
	switch {
	case !w.dialect.Ledger:
		return steps.Unplaced(steps.OtherEngine)
	case w.backdated:
		return steps.Unplaced(steps.ProxyLate)
	case found.Placement != nil:
		return *found.Placement
	case w.provisional == nil:
		w.provisional = new(w.meter.clock.Place(w.origin+w.arrival(), w.origin+w.chunk.read, w.idle))
	}
	return *w.provisional
}

// addFindings puts in a record what the ledger has found.
func (w *Stopwatch) addFindings(r *Record, found *ledger.Explanation) {
	if r.TTFT != nil && w.dialect.Ledger && (found.Causes != ledger.Causes{} || w.ledgerDone) {
		r.Causes, r.WaitedFor = w.causes(found.Causes, r.Phases), waits(found.WaitedFor)
		r.Inferred = append(r.Inferred, "causes")
	}
	if found.Delayed >= time.Millisecond {
		r.DelayedOthers = known(found.Delayed)
	}
	if found.PromptTokens > 0 && r.Status < 300 && (r.Tokens == nil || r.Tokens.Prompt == nil) {
		if r.Tokens == nil {
			r.Tokens = new(Tokens)
		}
		r.Tokens.PromptEstimate = new(found.PromptTokens)
	}
	if r.Stall != nil && r.Stall.Cause == "" && found.Stall.To == w.origin+w.stall.to {
		r.Stall.Cause = found.Stall.Cause
		if len(found.Stall.WaitedFor) > 0 {
			r.Stall.WaitedFor = new(waits(found.Stall.WaitedFor))
		}
	}
}

// causes fits the ledger's causes into the time from the arrival to the first token, to the microsecond.
func (w *Stopwatch) causes(found ledger.Causes, p *Phases) *Causes {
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
	c := new(Causes)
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

func waits(found []ledger.Wait) (waits []Wait) {
	for _, w := range found {
		waits = append(waits, Wait{w.ID, hundredths(w.Length)})
	}
	return waits
}

// hundredths converts to milliseconds with two decimals, which is finer than anything inferred is known.
func hundredths(d time.Duration) float64 { return math.Round(float64(d)/1e4) / 100 }
