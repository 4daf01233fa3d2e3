// Package budget keeps the proxy within one amount of memory. Whatever a peer can make larger or more
// numerous takes its bytes from a Budget. As that fills, history is dropped first, then measuring is given up,
// and at last new work is refused. An open stream is never refused anything.
// It also shares out the processor, so that tokens go first on one core.
package budget

import "sync/atomic"

// Default is the peak resident size that fits the shipped manifest's 512 MiB, and Least the lowest that works.
const (
	Default = 400_000_000
	Least   = 64 << 20
)

// program is the resident size of the code and the runtime.
const program = 32 << 20

// The shares of the rest, in percent. What they leave is for answering one watcher at a time, and for garbage.
const (
	workShare    = 62 // connections, requests and their measuring
	spareShare   = 50 // the part of workShare beyond which only new work is let in
	historyShare = 18 // as far as it fits in spareShare
	seriesShare  = 12 // at most, within spareShare
	promptShare  = 5  // the hashes of earlier prompts; at most, within spareShare
	replyShare   = 7  // the proxy's own replies, while they are sent; twice that for a moment
	engineShare  = 20 // the engine's metrics once parsed; at most, within workShare
)

// Use is what memory is wanted for. It is also the label under which a refusal is counted.
type Use string

// The uses. Request is new work, and all others are given up before it is.
const (
	Request   Use = "request"   // it gets a 503
	Measuring Use = "measuring" // the rest of a reply is relayed unread
	Holding   Use = "holding"   // headers leave without waiting for the first token
	Waiting   Use = "waiting"   // records are completed without the ledger or their spans
	History   Use = "history"   // old requests are dropped
	Prompts   Use = "prompts"   // a prompt is not read, and has no reuse
	Series    Use = "series"    // a request is counted under "other"
	Spans     Use = "spans"     // a batch is refused, to be sent again
	Queued    Use = "queued"    // a record or a span on its way out is dropped
	Reply     Use = "reply"     // a watcher that is slow to read is cut off
)

// Budget is safe for concurrent use. A nil one has no limit.
type Budget struct {
	total   int
	spare   int64
	work    int64
	used    atomic.Int64
	refused map[Use]*atomic.Int64
}

// New returns a Budget for a peak resident size.
func New(total int) *Budget {
	b := &Budget{total: total, refused: map[Use]*atomic.Int64{}}
	b.spare, b.work = int64(b.share(spareShare)), int64(b.share(workShare))
	for _, use := range []Use{Request, Measuring, Holding, Waiting, History, Prompts, Series, Spans, Queued, Reply} {
		b.refused[use] = new(atomic.Int64)
	}
	return b
}

func (b *Budget) share(percent int) int {
	total := Default
	if b != nil {
		total = b.total
	}
	return (total - program) / 100 * percent
}

// Total is the peak resident size.
func (b *Budget) Total() int { return b.total }

// Heap is what the Go runtime may use, with some room for its overshooting.
func (b *Budget) Heap() int { return b.share(94) }

// HistoryBytes is what history may hold just now.
func (b *Budget) HistoryBytes() int {
	if b == nil {
		return b.share(historyShare)
	}
	return min(b.share(historyShare), max(b.share(1), int(b.spare-b.used.Load())))
}

// PromptBytes bounds the hashes of earlier prompts.
func (b *Budget) PromptBytes() int { return b.share(promptShare) }

// SeriesBytes bounds the proxy's own series.
func (b *Budget) SeriesBytes() int { return b.share(seriesShare) }

// ReplyBytes bounds the proxy's own replies.
func (b *Budget) ReplyBytes() int { return b.share(replyShare) }

// EngineBytes bounds what one message of the engine's takes once it is parsed.
func (b *Budget) EngineBytes() int { return b.share(engineShare) }

// Take takes some bytes, or counts a refusal.
func (b *Budget) Take(bytes int, use Use) bool {
	if b == nil {
		return true
	}
	limit := b.spare
	if use == Request {
		limit = b.work
	}
	if b.used.Add(int64(bytes)) > limit {
		b.used.Add(-int64(bytes))
		b.Refuse(use)
		return false
	}
	return true
}

// Add counts bytes that cannot be refused, or with a negative number gives some back.
func (b *Budget) Add(bytes int) {
	if b != nil {
		b.used.Add(int64(bytes))
	}
}

// Tight reports whether all that can be done without should be.
func (b *Budget) Tight() bool { return b.OverSpare() > 0 }

// OverSpare is the bytes that must be given back to end that.
func (b *Budget) OverSpare() int {
	if b == nil {
		return 0
	}
	return max(0, int(b.used.Load()-b.spare))
}

// Full reports whether new work of some size would be refused.
func (b *Budget) Full(bytes int) bool { return b != nil && b.used.Load()+int64(bytes) > b.work }

// Refuse counts something that was given up for lack of memory.
func (b *Budget) Refuse(use Use) {
	if b != nil {
		b.refused[use].Add(1)
	}
}

// Used is the bytes that have been taken.
func (b *Budget) Used() int { return int(b.used.Load()) }

// Refusals counts them by use.
func (b *Budget) Refusals() map[string]int {
	counts := map[string]int{}
	for use, n := range b.refused {
		counts[string(use)] = int(n.Load())
	}
	return counts
}

// Claim is the bytes that one owner holds. Its zero value holds none. It is not safe for concurrent use.
type Claim struct{ bytes int }

// Bytes is what the claim holds.
func (c *Claim) Bytes() int { return c.bytes }

// Resize asks for what is more than the claim holds, and gives back what is less.
func (c *Claim) Resize(b *Budget, bytes int, use Use) bool {
	if bytes <= c.bytes {
		c.Set(b, bytes)
		return true
	}
	granted := b.Take(bytes-c.bytes, use)
	if granted {
		c.bytes = bytes
	}
	return granted
}

// Set is Resize for bytes that cannot be refused.
func (c *Claim) Set(b *Budget, bytes int) {
	if bytes != c.bytes {
		b.Add(bytes - c.bytes)
		c.bytes = bytes
	}
}
