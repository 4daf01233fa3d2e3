package ledger

import (
	"slices"
	"time"

	"ttftproxy/internal/prompt"
)

// Fetch is what the engine's metrics said of its prompts at one time.
type Fetch struct {
	Began time.Duration
	// Continues says that the counts are of the time since the fetch before. They are 0 if not.
	Continues, Restarted bool

	FirstTokens   int
	PromptTokens  float64 // of those requests
	Queries, Hits float64 // tokens looked up in the prefix cache, and found

	HasCache              bool
	KVTokens, BlockTokens int // of all its engines' caches, or 0 if unknown
}

// Fetched gives the ledger a fetch. It waits for nothing.
func (l *Ledger) Fetched(f Fetch) { l.fetches.put(f) }

const (
	// countLag is how long after a first token is read the engine's counters surely have its prompt.
	countLag = 50 * time.Millisecond
	// countWait is the longest that an ended request waits for the fetch that counts its prompt.
	countWait = 3 * time.Second
	// leastCounted is the fewest tokens of a prompt that is worth that wait.
	leastCounted = 256
)

// counts are of tokens. No prompt among them had more hits, or more misses. They may be too high: some versions of vLLM
// count a request again at each step that has no room for it.
type counts struct{ queries, hits float64 }

// counters follows the engine's, to learn how many tokens prompts have and to bound each one's hits.
type counters struct {
	last     Fetch
	total    counts
	gaps     int        // times that the counting broke off
	awaiting []*Request // that no fetch has surely counted
	// gone is the prompts since the last fetch whose requests have been handed back.
	gone      prompt.Size
	goneCount int
}

// countMark is the state of the counters before a request was sent.
type countMark struct {
	total counts
	gaps  int
}

func (c *counters) await(r *Request) {
	r.before, r.uncounted, c.awaiting = countMark{c.total, c.gaps}, true, append(c.awaiting, r)
}

// firstToken is when a request's prompt is taken to have been counted. Nothing shows that of one that does not stream.
func (r *Request) firstToken() time.Duration {
	if r.Stream {
		return r.Chunk
	}
	return r.Forwarded
}

func (l *Ledger) readFetch(f Fetch) {
	c := &l.counters
	if f.Restarted {
		l.picture.clear()
	}
	if f.KVTokens > 0 {
		l.picture.resize(f.KVTokens)
	}
	if f.Continues {
		l.learnTokens(f)
		c.total = counts{c.total.queries + f.Queries, c.total.hits + f.Hits}
	} else {
		c.gaps++
	}
	c.last, c.gone, c.goneCount = f, prompt.Size{}, 0
	c.awaiting = slices.DeleteFunc(c.awaiting, func(r *Request) bool {
		if min(r.Chunk, r.End) > f.Began-countLag {
			return false
		}
		counted := counts{c.total.queries - r.before.total.queries, c.total.hits - r.before.total.hits}
		// Counts that are short of this one prompt are of something else.
		if r.uncounted = false; f.HasCache && r.before.gaps == c.gaps && farTooMany*counted.queries >= l.prices.estimate(r.size).tokens() {
			r.size.counted, r.size.by = &counted, nil
		}
		return true
	})
	l.prices.noteCache(f)
}

// learnTokens sets the prompt tokens of an interval against the prompts that passed in it, if those seem to be the same.
func (l *Ledger) learnTokens(f Fetch) {
	c := &l.counters
	sum, count := c.gone, c.goneCount
	for _, r := range c.awaiting {
		if at := r.firstToken(); at > c.last.Began && at <= f.Began && !r.Rejected {
			sum.Add(1, r.sight().whole)
			count++
		}
	}
	if count > 0 && f.PromptTokens > 0 && !sum.Partial() && max(count-f.FirstTokens, f.FirstTokens-count) <= count/20 {
		l.prices.learn(&sum, f.PromptTokens*float64(count)/float64(f.FirstTokens))
	}
}

// leave is called when a request is handed back.
func (c *counters) leave(r *Request) {
	if at := r.firstToken(); r.uncounted && !r.Rejected && at > c.last.Began && at != Forever {
		c.gone.Add(1, r.size.whole)
		c.goneCount++
	}
}

// awaitsCount reports whether an ended request's reuse is still to be checked against the engine's counters.
func (l *Ledger) awaitsCount(r *Request, now time.Duration) bool {
	last := l.counters.last
	if !r.uncounted || !r.size.read || !last.HasCache || r.End < now-countWait || last.Began < r.End-countWait {
		return false
	}
	_, reported := l.prices.reportedHits(r.size)
	return !reported && l.prices.estimate(r.size).tokens() >= leastCounted
}
