package plan

import (
	"slices"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Latencies are in milliseconds.
type Latencies struct {
	TTFT *stats.Summary `json:"ttft_ms,omitempty"`
	TPOT *stats.Summary `json:"tpot_ms,omitempty"`
	E2E  *stats.Summary `json:"e2e_ms,omitempty"`
	// CachedShare is that of the prompts' tokens, from 0 to 1.
	CachedShare *float64 `json:"cached_share,omitempty"`
}

// tally collects some requests' latencies.
type tally struct {
	ttft, tpot, e2e stats.Times
	cached          stats.Average
	inChunks        int
}

func (t *tally) add(r *store.Row, l latency) {
	t.ttft.Add(l.ttft)
	t.tpot.Add(l.tpot)
	t.e2e.Add(l.e2e)
	if l.hits.Known() {
		t.cached.Merge(stats.Average{Sum: float64(l.hits), Weight: float64(r.Size())})
	}
	if r.CountedInChunks && l.tpot.Known() {
		t.inChunks++
	}
}

// summarizeParts takes the latencies of any number of rounds. A request whose part is negative is left out.
func (w *workload) summarizeParts(latencies []latency, parts int, part func(*store.Row) int) []Latencies {
	tallies := make([]tally, parts)
	for i, l := range budget.Paced(latencies) {
		r := w.rows[i%len(w.rows)]
		if place := part(r); place >= 0 {
			tallies[place].add(r, l)
		}
	}
	summaries := make([]Latencies, parts)
	for i, t := range tallies {
		summaries[i] = Latencies{t.ttft.Summary(), t.tpot.Summary().Marked(t.inChunks), t.e2e.Summary(), stats.Figure(t.cached.Mean())}
	}
	return summaries
}

func (w *workload) summarizeIf(latencies []latency, takes func(*store.Row) bool) Latencies {
	return w.summarizeParts(latencies, 1, func(r *store.Row) int {
		if takes(r) {
			return 0
		}
		return -1
	})[0]
}

func everyone(*store.Row) bool { return true }

func (w *workload) isSelected(r *store.Row) bool { return w.table.Matches(r, w.table.Query.Where) }

// summarize describes the selected requests that have some labels.
func (w *workload) summarize(latencies []latency, where map[string]string) Latencies {
	return w.summarizeIf(latencies, func(r *store.Row) bool { return w.table.Matches(r, where) && w.isSelected(r) })
}

// summarizeBy describes the selected requests with each of some values.
func (w *workload) summarizeBy(latencies []latency, values []string, of func(*store.Row) string) []Latencies {
	return w.summarizeParts(latencies, len(values), func(r *store.Row) int {
		if !w.isSelected(r) {
			return -1
		}
		return slices.Index(values, of(r))
	})
}
