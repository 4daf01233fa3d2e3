package timing

import (
	"math"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// Where a count of output tokens comes from.
const (
	fromUsage  = "usage"
	fromSpan   = "span"
	fromIDs    = "token_ids"
	fromChunks = "chunks"
)

// pace is the time from a first token to a last, and the tokens that came after the first.
type pace struct {
	length time.Duration
	tokens int
	exact  bool // those tokens were counted, not estimated
}

// perToken is unknown when all tokens came at once: their pace was not seen.
func (p pace) perToken() *float64 {
	if p.length <= 0 || p.tokens < 1 {
		return nil
	}
	return known(p.length / time.Duration(p.tokens))
}

// counted is the choice's tokens so far if each delta says how many it has, else 0.
func (c *choice) counted() int32 { return max(c.reported, c.ids) }

// output is the choice's own count of its tokens, and its source.
func (c *choice) output() (int, string) {
	switch {
	case c.reported > 0:
		return int(c.reported), fromUsage
	case c.ids > 0:
		return int(c.ids), fromIDs
	default:
		return int(c.deltas), fromChunks
	}
}

// pace takes each delta for one token, unless the deltas carry counts.
func (c *choice) pace() pace {
	switch {
	case c.first == never:
		return pace{exact: true}
	case c.countFirst > 0:
		return pace{c.last - c.first, int(c.countLast - c.countFirst), true}
	default:
		return pace{c.last - c.first, int(c.deltas - c.withheld - 1), false}
	}
}

// countTokens fills in the token counts, and TPOT, which depends on them.
func (w *Stopwatch) countTokens(r *record.Request) {
	tokens := record.Tokens{Prompt: count(w.reply.PromptTokens), Cached: count(w.reply.CachedTokens)}
	if tokens.Prompt == nil && len(w.spans) == 1 && w.sequences() == 1 {
		tokens.Prompt = count(w.spans[0].PromptTokens)
	}
	if w.stream && w.reply.ReasoningTokens > 0 && !w.reasoned {
		tokens.Hidden = count(w.reply.ReasoningTokens)
	}
	total, source, all := w.sumChoices(r)
	if reported, from := w.reportedOutput(); from != "" {
		total, source = reported, from
	}
	byVLLM := source == fromUsage || source == fromSpan
	if byVLLM && !all.exact {
		all = w.paceOf(total-orZero(tokens.Hidden), all)
	}
	// Counting chunks or their ids means nothing once some were not read.
	if byVLLM || (source != "" && r.Unmeasured == "") {
		tokens.Output, tokens.Source = &total, source
		if w.unmeasured == "" {
			r.TPOT = all.perToken()
		}
	}
	if r.TPOT != nil && !all.exact {
		r.Inferred = append(r.Inferred, "tpot")
	}
	if tokens != (record.Tokens{}) {
		r.Tokens = &tokens
	}
}

// sumChoices adds up what the choices' deltas show, and lists the choices if there are several.
func (w *Stopwatch) sumChoices(r *record.Request) (total int, source string, all pace) {
	all.exact = true
	several := w.sequences() > 1
	for i := range w.choices {
		c := &w.choices[i]
		if !c.seen {
			continue
		}
		own := c.pace()
		one := record.Choice{Index: i, TTFT: known(c.first), TPOT: own.perToken()}
		one.Tokens, one.Source = c.output()
		total += one.Tokens
		if source != fromChunks {
			source = one.Source
		}
		all = pace{all.length + own.length, all.tokens + own.tokens, all.exact && own.exact}
		if several {
			r.Choices = append(r.Choices, one)
		}
	}
	return total, source, all
}

// paceOf corrects a pace that was counted in deltas, given how many tokens the stream showed in all.
//
// If that is one for each delta, with or without an end-of-sequence token for a finish reason that
// came alone, the pace is exact. Any further tokens were merged into deltas or swallowed by a parser,
// and nothing says where. As many as fit, at the usual gap, into the silences before the first token
// and after the last are taken to lie there, and the rest between.
func (w *Stopwatch) paceOf(total int, byDeltas pace) pace {
	extra, loneFinishes, laterFinishes := total, 0, 0
	var silence time.Duration
	for i := range w.choices {
		c := &w.choices[i]
		extra -= int(c.deltas)
		if c.first == never {
			continue
		}
		if c.withheld == 0 && w.reply.ReasoningTokens <= 0 {
			silence += c.first - w.chunk.sent
		}
		if c.ended != never {
			loneFinishes++
			silence += c.ended - c.last
		}
		if c.ended > c.last {
			laterFinishes++
		}
	}
	if extra >= 0 && extra <= loneFinishes {
		byDeltas.exact = extra <= laterFinishes
		return byDeltas
	}
	if usual := fromMillis(w.gaps.Quantile(0.5)); extra > 0 && usual > 0 {
		extra -= min(extra, int(math.Round(float64(silence)/float64(usual))))
	}
	byDeltas.tokens += extra
	return byDeltas
}

// reportedOutput returns vLLM's count of all output tokens and its source, or no source.
func (w *Stopwatch) reportedOutput() (int, string) {
	if w.reply.OutputTokens != sse.Unknown {
		return w.reply.OutputTokens, fromUsage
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
	return total, fromSpan
}

func count(n int) *int {
	if n < 0 {
		return nil
	}
	return &n
}

func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}
