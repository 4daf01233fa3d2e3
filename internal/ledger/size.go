package ledger

import (
	"math"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/prompt"
)

// tariff is what the ledger has learnt of how a prompt becomes tokens and time. It is not changed once it is handed out.
type tariff struct {
	counter *prompt.Counter
	costs   *model.Costs // nil until a prompt has been timed
	high    float64      // the factor on a price that nine in ten prompts stay under
	most    float64      // the most tokens that a timed prompt had computed

	// hasCache says that the engine has a prefix cache, and cacheWorks that it also bears out the picture's hits.
	hasCache, cacheWorks bool
	cacheKnown           bool // its metrics have said whether it has one
	block                int  // the cache holds only whole blocks of this many tokens
	// zeroOmitted says that the engine reports cached tokens, so that usage without any has none.
	zeroOmitted bool
}

// assumedCosts stand in until this server has shown its own.
var assumedCosts = model.Rates{PromptToken: 0.1}.Costs()

// price is the time that a prompt takes, given its tokens to compute and those that are cached.
func (t *tariff) price(computed, cached float64) time.Duration {
	costs := t.costs
	if costs == nil {
		costs = &assumedCosts
	}
	return duration(costs.Prompt(computed, cached))
}

// size is all that is known of how large a prompt is. It outlives its request as a sample.
type size struct {
	*sight
	source         *Request // whose sight may still change, or nil
	prompt, cached int      // as the engine reported them, or negative
	transferred    bool     // from another engine, which computed it
	counted        *counts  // by the engine, over a time that includes this prompt; nil if there are none

	estimate estimate
	by       *tariff // that the estimate was made with; nil if more is known since

	cost    time.Duration // if that was seen clearly
	sampled bool
}

func (s *size) refresh() {
	if s.source != nil && s.source.sight() != s.sight {
		s.sight, s.by = s.source.sight(), nil
	}
}

// regular reports whether a prompt's time follows from its tokens. An image has an encoder's time too.
func (s *size) regular() bool { return !s.transferred && !s.whole.HasMedia() && !s.whole.Partial() }

// estimate is a prompt's work.
type estimate struct {
	computed, hits float64 // tokens
	doubt          float64 // the standard error of computed if the hits are right, as a share
	price          time.Duration
	// ceiling is the price if it missed as much of those hits as it can have.
	ceiling time.Duration
}

func (e estimate) tokens() float64 { return e.computed + e.hits }

// farTooMany is the factor by which an estimate of tokens cannot be over the truth.
const farTooMany = 1.5

// estimate takes the engine's report over its counters, and those over the picture.
func (t *tariff) estimate(s *size) (e estimate) {
	tokens := max(1, t.counter.Tokens(&s.whole))
	if s.prompt > 0 {
		tokens = float64(s.prompt)
	}
	if t.cacheWorks {
		e.hits = t.wholeBlocks(t.part(s, &s.sight.cached, tokens), tokens)
	}
	e.computed = tokens - e.hits
	missable := e.hits
	if s.transferred {
		e.hits, e.computed, missable = tokens-1, 1, 0
	} else if hits, reported := t.reportedHits(s); reported {
		e.hits, e.computed, missable = min(hits, tokens-1), max(1, tokens-hits), 0
	} else if c := s.counted; c != nil {
		e.hits = min(e.hits, c.hits)
		most := max(1, c.queries-c.hits)
		if e.computed = min(tokens-e.hits, most); s.prompt > 0 || tokens-e.hits > farTooMany*most {
			e.hits = min(tokens-e.computed, c.hits)
		}
		missable = min(e.hits, most-e.computed)
	}
	if s.prompt <= 0 || (e.hits > 0 && s.cached < 0) {
		e.doubt = t.counter.Doubt(&s.whole) / max(1, t.counter.Tokens(&s.whole))
	}
	e.price, e.ceiling = t.price(e.computed, e.hits), t.price(e.computed+missable, e.hits-missable)
	return e
}

// expect is the estimate for a prompt of which the engine has said nothing yet.
func (t *tariff) expect(s *sight) estimate {
	return t.estimate(&size{sight: s, prompt: -1, cached: -1})
}

func (t *tariff) reportedHits(s *size) (hits float64, reported bool) {
	return float64(max(0, s.cached)), s.prompt > 0 && (s.cached >= 0 || t.zeroOmitted)
}

// part returns the tokens of some of a prompt, given those of all of it.
func (t *tariff) part(s *size, part *prompt.Size, tokens float64) float64 {
	return min(1, t.counter.Tokens(part)/max(1, t.counter.Tokens(&s.whole))) * tokens
}

// wholeBlocks returns the hits on a prompt of which some tokens are cached. The last is always computed.
func (t *tariff) wholeBlocks(cached, tokens float64) float64 {
	block := float64(max(1, t.block))
	return block * math.Floor(min(cached, tokens-1)/block)
}
