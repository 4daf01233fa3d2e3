// Package replay sends a record file's load again, with made-up prompts. It also sends made-up chats.
package replay

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Request is one recorded request, as far as it can be made again.
type Request struct {
	At              time.Duration // since the first
	Endpoint, Model string
	Labels          func() map[string]string // made when it is sent, since there may be a million
	Stream          bool

	Prompt, Cached, Output int // tokens
	// Shared is how many of its first tokens are those of the earlier request at Parent.
	Shared, Parent int
	// Leaves says that its client did: after Output tokens, or if it had none, after Patience.
	Leaves   bool
	Patience time.Duration
}

// Load is some requests in order of time.
type Load struct {
	Requests []Request
	Skipped  map[string]int // by the reason
}

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

// NewLoad takes a table's selected requests.
func NewLoad(t *store.Selection) Load {
	l := Load{Skipped: map[string]int{}}
	// One that was cancelled before any reply has no model in its record.
	usualModel, models := "", t.Count(func(k *store.Kind) string { return k.Model })
	for _, model := range slices.Sorted(maps.Keys(models)) {
		if models[model] > models[usualModel] {
			usualModel = model
		}
	}
	usualOutput := stats.Value(t.Rows.Quantile(0.5, func(r *store.Row) stats.Value { return r.Output })).Or(16)
	var origin float64
	var rows store.Rows
	for _, r := range t.Rows {
		source, size := t.Kind(r), promptSize(t, r)
		switch _, known := apis[source.Endpoint]; {
		case !known:
			l.Skipped["to the endpoint "+strconv.Quote(source.Endpoint)]++
		case r.Failed && !r.HadChunk:
			l.Skipped["that failed before any output"]++
		case !(size > 0):
			l.Skipped["of unknown size"]++
		default:
			if len(l.Requests) == 0 {
				origin = r.Start
			}
			whole := r
			request := Request{
				At: duration(r.Start - origin), Endpoint: source.Endpoint, Model: cmp.Or(source.Model, usualModel), Labels: func() map[string]string { return t.Labels(whole) }, Stream: r.Stream,
				Prompt: int(size), Cached: int(math.Round(size * t.HitRate(r).Or(0))), Output: max(1, int(r.Output.Or(usualOutput))),
				Leaves: r.Aborted,
			}
			if r.Aborted && !r.TTFT.Known() {
				request.Patience, request.Output = max(time.Millisecond, duration(r.Duration.Or(0))), max(int(usualOutput), int(r.Duration.Or(0)/5))
			}
			if r.Asks&record.AsksKV != 0 { // only the engine that computed the prompt knows what was cached
				if r, request.Cached = cmp.Or(t.PrefillOf(r), r), 0; t.Kind(r).Prefills {
					request.Cached = int(t.Hits(r))
				}
			}
			l.Requests, rows = append(l.Requests, request), append(rows, r)
		}
	}
	l.link(t, rows)
	return l
}

// blockTokens is the size of a block of vLLM's prefix cache, by default.
const blockTokens = 16

// link finds what each prompt shares. Where a record has hits and does not say on what, they are taken to be on its
// sender's latest prompt that was long enough, or else on its longest.
func (l Load) link(t *store.Selection, rows store.Rows) {
	const remembered = 16
	links, senders, earlier := t.Lineage(rows, nil), t.Senders().WithModel(), map[string][]int{}
	for i, row := range rows {
		r, sender := &l.Requests[i], senders.Key(row)+t.Kind(row).Endpoint
		if row.HasReuse && links != nil {
			r.Shared, r.Parent = int(links[i].Shared), int(links[i].Parent)
			continue
		}
		for _, other := range slices.Backward(earlier[sender]) {
			if shared := min(r.Cached+blockTokens/2, l.Requests[other].Prompt); r.Cached >= blockTokens && shared > r.Shared {
				r.Shared, r.Parent = shared, other
			}
		}
		earlier[sender] = append(earlier[sender][max(0, len(earlier[sender])-remembered):], i)
	}
}

// promptSize falls back on vLLM's mean at that time, for records from before sizes were estimated.
func promptSize(t *store.Selection, r *store.Row) float64 {
	if in := t.Server(r).IntervalAt(r.Chunk()); !r.Size().Known() && in != nil && in.TTFT.Average().Weight > 0 {
		return float64(in.PromptTokens) / in.TTFT.Average().Weight
	}
	return float64(r.Size())
}

// WhySkipped counts the skipped requests by their reasons.
func (l Load) WhySkipped() string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(l.Skipped)) {
		parts = append(parts, fmt.Sprint(l.Skipped[reason], " ", reason))
	}
	return strings.Join(parts, ", ")
}
