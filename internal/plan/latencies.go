package plan

import (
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
	// RefusedShare is that of the requests which a limit on the queue turned down. They are in no other figure.
	RefusedShare float64 `json:"refused_share,omitempty"`
}

// tally collects some requests' latencies.
type tally struct {
	ttft, tpot, e2e   stats.Times
	cached            stats.Average
	inChunks, refused int
}

func (t *tally) grow(count int) {
	t.ttft.Grow(count)
	t.tpot.Grow(count)
	t.e2e.Grow(count)
}

func (t *tally) add(r *store.Row, l latency) {
	t.ttft.Add(l.ttft)
	t.tpot.Add(l.tpot)
	t.e2e.Add(l.e2e)
	if l.refused {
		t.refused++
	}
	if l.hits.Known() {
		t.cached.Merge(stats.Average{Sum: float64(l.hits), Weight: float64(r.Size())})
	}
	if r.CountedInChunks() && l.tpot.Known() {
		t.inChunks++
	}
}

// summarizeParts leaves out a request whose part is negative.
func (w *workload) summarizeParts(latencies series, parts int, part func(*store.Row) int) []Latencies {
	places, counts := make([]int32, len(w.rows)), make([]int, parts)
	for i, r := range w.rows.Each() {
		if places[i] = int32(part(r)); places[i] >= 0 {
			counts[places[i]] += latencies.count / len(w.rows)
		}
	}
	tallies := make([]tally, parts)
	for i, count := range counts {
		tallies[i].grow(count)
	}
	for round := 0; round < latencies.count; round += len(w.rows) {
		for i, r := range w.rows.Each() {
			if places[i] >= 0 {
				tallies[places[i]].add(r, latencies.at(round+i))
			}
		}
	}
	summaries := make([]Latencies, parts)
	for i, t := range tallies {
		summaries[i] = Latencies{t.ttft.Summary(), t.tpot.Summary().Marked(t.inChunks), t.e2e.Summary(), stats.Figure(t.cached.Mean()), float64(t.refused) / float64(max(1, counts[i]))}
	}
	return summaries
}

func (w *workload) summarizeIf(latencies series, takes func(*store.Row) bool) Latencies {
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
func (w *workload) summarize(latencies series, where map[string]string) Latencies {
	return w.summarizeIf(latencies, func(r *store.Row) bool { return w.table.Matches(r, where) && w.isSelected(r) })
}
