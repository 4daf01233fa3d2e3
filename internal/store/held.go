package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// usual is how far before the window of what is going on a table reaches, to show what is usual.
const usual = 270 * time.Second

// never is the start of a window that needs no totals.
var never = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// Recent is the Source of one proxy's Memory.
type Recent struct {
	Memory  *Memory
	Running func() []*record.Request
	Names   func() []string // of the labels
}

// Select implements Source.
func (r Recent) Select(_ context.Context, q Query) (*Selection, Lines, error) {
	var after time.Time
	if q.WhileOpen && !q.Since.IsZero() {
		after = q.Since.Add(-usual)
	}
	table, lines := r.Memory.Table(after, q.Since, r.Running())
	return table.Select(q), lines, nil
}

// Around implements Source.
func (r Recent) Around(ctx context.Context, _ string) (*Selection, Lines, error) {
	return r.Select(ctx, Query{Since: never})
}

// List implements Source.
func (r Recent) List(_ context.Context, q Query, l Listing) ([]*record.Request, int, error) {
	requests, total := l.choose(r.Memory.Lines(r.Running()).Records(), q)
	return requests, total, nil
}

// Labels implements Source.
func (r Recent) Labels(context.Context) ([]string, error) { return r.Names(), nil }

// loaded is the Source of a table that has been read.
type loaded struct {
	table *Table
	lines Lines
}

// Source returns that of a finished table, which was given a Copy as it was read.
func (t *Table) Source() Source { return loaded{t, t.Copy.Lines(nil).Joined(t).within(t.Scope)} }

func (s loaded) Select(_ context.Context, q Query) (*Selection, Lines, error) {
	return s.table.Select(q), s.lines, nil
}

func (s loaded) Around(ctx context.Context, _ string) (*Selection, Lines, error) {
	return s.Select(ctx, Query{})
}

func (s loaded) List(_ context.Context, q Query, l Listing) ([]*record.Request, int, error) {
	requests, total := l.choose(s.lines.Records(), q)
	for i, r := range requests {
		requests[i] = s.table.Confine(r)
	}
	return requests, total, nil
}

func (s loaded) Labels(context.Context) ([]string, error) { return s.table.LabelNames(), nil }

// SortKeys are what a Listing can be sorted by. The page's web/saved.js has them too, for a saved report.
var SortKeys = map[string]func(*record.Request) float64{
	"time":     func(r *record.Request) float64 { return Millis(r.Time) },
	"ttft":     func(r *record.Request) float64 { return float64(Waited(r)) },
	"tpot":     func(r *record.Request) float64 { return float64(stats.ValueOf(r.TPOT)) },
	"duration": func(r *record.Request) float64 { return float64(stats.ValueOf(r.Duration)) },
	"delayed":  func(r *record.Request) float64 { return float64(stats.ValueOf(r.DelayedOthers)) },
	"recent":   func(r *record.Request) float64 { return Millis(r.End()) },
	"slowest":  func(r *record.Request) float64 { return float64(stats.ValueOf(r.TTFT)) }, // of those that have one
	"prompt": func(r *record.Request) float64 {
		tokens := cmp.Or(r.Tokens, new(record.Tokens))
		return float64(stats.ValueOf(cmp.Or(tokens.Prompt, tokens.PromptEstimate)))
	},
}

func (l Listing) choose(all []*record.Request, q Query) (page []*record.Request, total int) {
	var taken []*record.Request
	hasID := HasID(l.ID)
	for _, r := range budget.Paced(all) {
		if q.Takes(r) && (l.ID == "" || hasID(r)) && (l.Sort != "slowest" || r.TTFT != nil) {
			taken = append(taken, r)
		}
	}
	key, sign := SortKeys[l.Sort], 1.0
	if l.Ascending {
		sign = -1
	}
	// Compare puts an unknown figure lowest, and so last.
	budget.SortFunc(taken, func(a, b *record.Request) int {
		return cmp.Or(cmp.Compare(sign*key(b), sign*key(a)), cmp.Compare(a.ID, b.ID))
	})
	page = taken[min(l.Offset, len(taken)):]
	return slices.Clone(page[:min(l.Limit, len(page))]), len(taken)
}
