package analysis

import (
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// Summary is the figures of some requests in a live window, as /api/summary gives them.
type Summary struct {
	Requests int                    `json:"requests"`
	Outcomes map[timing.Outcome]int `json:"outcomes"`
	Running  int                    `json:"running"`
	TTFT     *stats.Summary         `json:"ttft_ms,omitempty"`
	TPOT     *stats.Summary         `json:"tpot_ms,omitempty"`
	ITL      *stats.Summary         `json:"itl_ms,omitempty"`
	Duration *stats.Summary         `json:"duration_ms,omitempty"`
	Phases   map[string]float64     `json:"phases_ms,omitempty"`
	Coverage map[string]float64     `json:"phase_coverage,omitempty"`
	// Causes are means, which add up to the mean TTFT.
	Causes map[string]float64 `json:"causes_ms,omitempty"`
	// Caused and Suffered are sums: what other streams waited for these requests' prompts, and these for others'.
	Caused   *float64 `json:"delay_caused_ms,omitempty"`
	Suffered *float64 `json:"delay_suffered_ms,omitempty"`
}

// Summarize describes a selection. A running stream counts from its first token on.
func Summarize(s *store.Selection) Summary {
	rows := s.WithRunning()
	w := waterfall(rows, 0)
	summary := Summary{
		Requests: len(s.Rows), Outcomes: s.Outcomes, Running: len(s.Running),
		TTFT: stats.Summarize(rows.Column(store.TTFT)), TPOT: stats.Summarize(rows.Column(store.TPOT)).Marked(rows.InChunks()),
		ITL: s.ITL.Summary(), Duration: stats.Summarize(rows.Column(store.EndToEnd)), Phases: w.Phases, Coverage: w.Coverage,
	}
	if c := causes(rows, 0); c != nil {
		summary.Causes, summary.Suffered = c.Means, stats.Figure(rows.Average(func(r *store.Row) stats.Value { return r.Causes.Others }).Sum)
	}
	if caused := rows.Average(func(r *store.Row) stats.Value { return r.DelayedOthers }); caused.Weight > 0 || summary.Causes != nil {
		summary.Caused = stats.Figure(caused.Sum)
	}
	return summary
}

// Waiting describes the requests that have no first token yet.
type Waiting struct {
	Streams    int      `json:"count"`
	Longest    *float64 `json:"longest_ms,omitempty"`
	Mean       *float64 `json:"mean_ms,omitempty"`
	Unanswered int      `json:"unanswered"` // no headers yet: still in the API server, or not streaming
}

// WaitingOf describes the running requests.
func WaitingOf(running []*timing.Record) (w Waiting) {
	var ages []float64
	for _, r := range running {
		if r.Status == 0 {
			w.Unanswered++
		} else if r.Stream && r.TTFT == nil && r.Unmeasured == "" {
			ages = append(ages, *r.Duration)
		}
	}
	if s := stats.Summarize(ages); s != nil {
		w.Streams, w.Longest, w.Mean = s.Count, &s.Max, &s.Mean
	}
	return w
}
