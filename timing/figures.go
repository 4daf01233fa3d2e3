package timing

import (
	"cmp"
	"time"

	"ttftproxy/sse"
)

// record derives every figure from the stopwatch's instants. The caller holds its lock.
func (w *Stopwatch) record() *Record {
	r := &Record{
		V: Version, Kind: "request", ID: w.id, Time: w.start.UTC().Truncate(time.Microsecond),
		ResponseID: w.reply.ID, Endpoint: w.endpoint, Model: w.reply.Model,
		Stream: w.stream, Status: w.status, Outcome: w.outcome, InFlight: w.inFlight,
		TTFT: known(w.token.sent), FirstChunk: known(w.chunk.sent), FirstAnswer: known(w.answer),
		Duration: known(w.end), ITL: w.gaps.summary(), Engine: w.engineTimings(),
		Unmeasured: cmp.Or(w.unmeasured, w.reply.Unread),
	}
	w.countTokens(r)
	if r.TTFT != nil {
		w.explain(r)
	}
	if w.gaps.count > 0 {
		r.Stall = &Stall{Length: millis(w.stall.length), At: millis(w.stall.at), Cause: w.stall.cause}
	}
	if w.blocked > 0 {
		r.Blocked = known(w.blocked)
	}
	if w.rtt > 0 {
		r.RTT = known(w.rtt)
	}
	if w.delay.count > 0 {
		r.ProxyDelay = &Delay{Mean: millis(w.delay.sum / time.Duration(w.delay.count)), Max: millis(w.delay.max)}
	}
	return r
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

// countTokens fills in the token counts, and TPOT, which depends on them.
func (w *Stopwatch) countTokens(r *Record) {
	tokens := Tokens{Prompt: count(w.reply.PromptTokens), Cached: count(w.reply.CachedTokens)}
	total, source := w.reportedOutput()
	if tokens.Prompt == nil && len(w.spans) == 1 && w.sequences() == 1 {
		tokens.Prompt = count(w.spans[0].PromptTokens)
	}
	several := w.sequences() > 1
	var decoding time.Duration
	var counted, intervals int
	var all tokensSeen
	for i := range w.choices {
		c := &w.choices[i]
		if !c.seen {
			continue
		}
		one := Choice{Index: i, TTFT: known(c.first), Tokens: int(c.deltas), Source: "chunks"}
		if c.reported > 0 {
			one.Tokens, one.Source = int(c.reported), "usage"
		}
		seen := c.seenTokens()
		counted, all = counted+one.Tokens, tokensSeen{all.deltas + seen.deltas, all.untimed + seen.untimed, all.finishes + seen.finishes}
		if c.first != never {
			decoding, intervals = decoding+c.last-c.first, intervals+seen.intervals(one.Tokens)
			one.TPOT = perToken(c.last-c.first, seen.intervals(one.Tokens))
		}
		if several {
			r.Choices = append(r.Choices, one)
		}
	}
	if source != "" {
		intervals = all.intervals(total)
	} else if len(w.choices) > 0 {
		total, source = counted, "chunks"
		if w.choices[0].reported > 0 {
			source = "usage"
		}
	}
	// Counting chunks means nothing once some were not read.
	if source != "" && (source != "chunks" || r.Unmeasured == "") {
		tokens.Output, tokens.Source = &total, source
		if w.unmeasured == "" {
			r.TPOT = perToken(decoding, intervals)
		}
	}
	if tokens != (Tokens{}) {
		r.Tokens = &tokens
	}
}

// tokensSeen is what the deltas show of a count of tokens.
type tokensSeen struct {
	deltas   int
	untimed  int // the first token, and the empty deltas before it
	finishes int // deltas with only a finish reason
}

func (c *choice) seenTokens() tokensSeen {
	seen := tokensSeen{deltas: int(c.deltas), untimed: min(int(c.deltas), int(c.withheld)+1)}
	if c.finished {
		seen.finishes = 1
	}
	return seen
}

// intervals is how many of a count of tokens came after the first token and up to the last one.
// One more than the deltas, for a finish reason that came alone, is the end-of-sequence token.
func (s tokensSeen) intervals(tokens int) int {
	if tokens == s.deltas+s.finishes {
		tokens = s.deltas
	}
	return tokens - s.untimed
}

// reportedOutput returns vLLM's count of all output tokens and its source, or no source.
func (w *Stopwatch) reportedOutput() (int, string) {
	if w.reply.OutputTokens != sse.Unknown {
		return w.reply.OutputTokens, "usage"
	}
	if len(w.spans) < w.sequences() {
		return 0, ""
	}
	total := 0
	for _, s := range w.spans {
		if s.OutputTokens < 0 {
			return 0, ""
		}
		total += s.OutputTokens
	}
	return total, "span"
}

// perToken is unknown when all tokens came at once: their pace was not seen.
func perToken(d time.Duration, intervals int) *float64 {
	if d <= 0 || intervals < 1 {
		return nil
	}
	return known(d / time.Duration(intervals))
}

func count(n int) *int {
	if n < 0 {
		return nil
	}
	return &n
}

// engineTimings prefers a span, which says more. Of several it takes the one that came first.
func (w *Stopwatch) engineTimings() *EngineTimings {
	if len(w.spans) > 0 {
		s := w.spans[0]
		for _, other := range w.spans {
			if other.TTFT < s.TTFT {
				s = other
			}
		}
		return &EngineTimings{
			Source: "span", TTFT: known(s.TTFT), Queue: known(s.Queue), Prefill: known(s.Prefill),
			Decode: known(s.Decode), E2E: known(s.E2E),
		}
	}
	if w.reply.QueueMs < 0 && w.reply.PrefillMs < 0 {
		return nil
	}
	return &EngineTimings{Source: "body", Queue: known(fromMillis(w.reply.QueueMs)), Prefill: known(fromMillis(w.reply.PrefillMs))}
}
