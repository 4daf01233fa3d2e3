package ledger

import (
	"math"
	"sort"
	"time"

	"ttftproxy/internal/record"
)

// pieceTokens is about the longest piece, and so how far the picture may be from the cache without being wrong.
const pieceTokens = 128

// settleSize says at last how many tokens a request's prompt had, and what the cache did for them.
func (l *Ledger) settleSize(r *Request) {
	s, e := r.size, l.prices.estimate(r.size)
	tokens := math.Round(e.tokens())
	if s.prompt > 0 {
		tokens = float64(s.prompt)
	} else if s.sight != noSight && !s.whole.Partial() {
		r.found.PromptTokens = int(tokens)
	}
	if !s.read || s.transferred || r.Rejected || (r.Left && r.Chunk == Forever) { // the engine may never have looked at it
		return
	}
	r.found.Marks = s.marks
	hits, reported := l.prices.reportedHits(s)
	switch {
	case reported:
	case !l.prices.cacheKnown:
		r.found.Resent = l.prices.resent(s, tokens)
		return
	case !l.prices.hasCache:
		return
	case l.timed(r):
		hits = l.hitsBySteps(r, e)
	case len(l.books) > 1: // each engine has its own cache, and only its steps show which one had the request
		return
	default:
		hits = e.hits
	}
	r.found.Reuse = l.prices.reuse(s, tokens, min(math.Round(hits), tokens))
	l.prices.judgePicture(l.prices.part(s, &s.sight.cached, tokens), hits)
}

// timed reports whether the time that was found for a prompt says how much of it was computed. Without a first chunk that
// time is less sure, and is believed only where the picture is in doubt.
func (l *Ledger) timed(r *Request) bool {
	seen := r.Stream && r.Chunk != Forever && !r.blind && !r.murky
	guessed := r.size.resumed && r.work > 0 && !r.shared
	return (seen || guessed) && r.promptDone && !r.size.crowded && r.size.regular() && l.prices.settled()
}

// hitsBySteps keeps a prompt's estimated hits unless its steps took a time that only other hits explain.
func (l *Ledger) hitsBySteps(r *Request, e estimate) float64 {
	t, b := l.prices.tariff, l.books[min(max(0, r.engine), len(l.books)-1)]
	tolerance := 2*b.plain.noise(b.plain.guess) + time.Duration((priceError+2*e.doubt+t.high-1)*float64(min(e.price, r.work)+r.sofar.OtherPrompts))
	if (r.work - e.price).Abs() <= tolerance {
		return e.hits
	}
	tokens := e.tokens()
	hits := float64(sort.Search(int(tokens), func(hits int) bool { return t.price(tokens-float64(hits), float64(hits)) <= min(r.work, e.ceiling) }))
	// Only what is far too quick is taken for text that was cached though the proxy never saw it.
	if 2*r.work > e.price || hits < e.hits+2*pieceTokens {
		hits = min(hits, max(e.hits, t.part(r.size, &r.size.seen, tokens)))
	}
	if r.size.counted != nil {
		hits = min(hits, r.size.counted.hits)
	}
	return t.wholeBlocks(hits, tokens)
}

// reuse says why the rest of a prompt was not hit. What lay after a hit that the picture did not expect was hit too.
func (t *tariff) reuse(s *size, tokens, hits float64) *record.Reuse {
	upTo := func(end float64) int { return int(max(hits, t.wholeBlocks(end, tokens))) }
	seen := t.part(s, &s.seen, tokens)
	// These are where each fate ends, from the prompt's start.
	expected, sent := upTo(t.part(s, &s.sight.cached, tokens)), upTo(seen)
	switch {
	case sent > expected: // the picture's cache ran out within this prompt, and the engine's a little sooner
		expected = int(hits)
	case float64(expected) < hits+pieceTokens+priceError*hits:
		expected, sent = int(hits), int(hits)
	}
	reuse := &record.Reuse{Cached: int(hits), Unexplained: expected - int(hits), Evicted: sent - expected}
	if c := s.change; c != nil {
		if changed := int(min(tokens, seen+t.part(s, &c.Size, tokens))) - sent; changed >= pieceTokens/2 {
			reuse.Changed, reuse.ChangedAt = changed, &record.Change{Part: c.Part, Role: c.Role, Byte: c.Byte, Like: c.Like}
		}
	}
	reuse.New = int(tokens) - sent - reuse.Changed
	if seen >= float64(max(1, t.block)) {
		reuse.Repeats = &record.Repeat{ID: s.repeats, Tokens: int(seen)}
	}
	return reuse
}

// resent is nil for a prompt that has next to nothing of any earlier one.
func (t *tariff) resent(s *size, tokens float64) *record.Resent {
	r := &record.Resent{Tokens: int(t.part(s, &s.seen, tokens))}
	if c := s.change; c != nil && t.part(s, &c.Size, tokens) >= pieceTokens/2 {
		r.Changed, r.ChangedAt = min(int(t.part(s, &c.Size, tokens)), int(tokens)-r.Tokens), &record.Change{Part: c.Part, Role: c.Role, Byte: c.Byte}
	}
	if r.Tokens+r.Changed < pieceTokens/2 {
		return nil
	}
	return r
}
