package analysis

import (
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Workload describes what one side of a comparison was asked to do, in means.
type Workload struct {
	Requests     int      `json:"requests"`
	Failed       float64  `json:"failed_share"`
	PromptTokens *float64 `json:"prompt_tokens,omitempty"`
	OutputTokens *float64 `json:"output_tokens,omitempty"`
	CacheHitRate *float64 `json:"cache_hit_rate,omitempty"`
	Concurrency  *float64 `json:"concurrency,omitempty"`
}

func (d *data) workload() Workload {
	prompt := d.Rows.Average(func(r *store.Row) stats.Value { return r.Prompt })
	if prompt.Weight == 0 {
		prompt = d.promptTokens()
	}
	// Without reuse vLLM's counters come first: 0.10.2 reports a request's cached tokens only when there are some.
	hits := d.engineHits()
	if fates := d.fatesOf(d.Rows); 2*d.count(func(r *store.Row) bool { return r.HasReuse }) > float64(len(d.Rows)) {
		hits = stats.Average{Sum: fates[record.Cached], Weight: fates.Sum()}
	} else if cached := d.Rows.Average(func(r *store.Row) stats.Value { return r.Cached }); hits.Weight == 0 && cached.Weight > 0 {
		hits = stats.Average{Sum: cached.Sum, Weight: prompt.Sum}
	}
	succeeded := float64(len(d.Rows)) - d.count(endedEarly)
	return Workload{
		Requests: len(d.Rows), Failed: stats.Round(1 - succeeded/float64(len(d.Rows))),
		PromptTokens: stats.Figure(prompt.Mean()), CacheHitRate: stats.Figure(hits.Mean()),
		OutputTokens: stats.Figure(d.Rows.Average(func(r *store.Row) stats.Value { return r.Output }).Mean()),
		Concurrency:  stats.Figure(d.Rows.Average(func(r *store.Row) stats.Value { return r.InFlight }).Mean()),
	}
}

// engineHits is the prefix cache's hit rate by vLLM's counters.
func (d *data) engineHits() stats.Average {
	return d.intervals.Average(func(in *store.Interval) stats.Average {
		return stats.Average{Sum: in.Hits.Or(0), Weight: in.Queries.Or(0)}
	})
}

// promptTokens is the mean length of a prompt by vLLM's counters.
func (d *data) promptTokens() stats.Average {
	return d.intervals.Average(func(in *store.Interval) stats.Average {
		return stats.Average{Sum: in.PromptTokens.Or(0), Weight: in.TTFT.Average().Weight}
	})
}

// compareWorkloads warns of each difference, and names one that pushes TTFT the way that it went.
func (c *Comparison) compareWorkloads() {
	pair := func(a, b *float64) (before, after float64) {
		return float64(stats.ValueOf(a)), float64(stats.ValueOf(b))
	}
	apart := func(a, b, factor float64) bool { return max(a, b) > factor*min(a, b) && math.Abs(a-b) > 1 }
	account := func(cause, text string, slower bool, phases ...string) {
		c.warn("the workloads differ: %s", text)
		ttft := find(c.Metrics, "ttft")
		if ttft != nil && c.Cause == "" && math.Abs(ttft.Change) > c.Threshold && (ttft.Change > 0) == slower && slices.Contains(phases, c.Phase) {
			c.Cause = cause
			c.Explanation += fmt.Sprintf(" The change in TTFT is likely down to the workload: %s.", text)
		}
	}
	if a, b := pair(c.Before.CacheHitRate, c.After.CacheHitRate); math.Abs(a-b) > 0.1 {
		account("cache_hits", fmt.Sprintf("prefix cache hits went from %.0f%% to %.0f%% of prompt tokens", 100*a, 100*b), b < a, "engine", "prefill", "step_wait")
	}
	if a, b := pair(c.Before.PromptTokens, c.After.PromptTokens); apart(a, b, 1.15) {
		account("prompt_length", fmt.Sprintf("the prompt length went from %.0f to %.0f tokens", a, b), b > a, "engine", "prefill", "step_wait", "frontend")
	}
	if a, b := pair(c.Before.OutputTokens, c.After.OutputTokens); apart(a, b, 1.15) {
		c.warn("the workloads differ: the output length went from %.0f to %.0f tokens", a, b)
	}
	if a, b := pair(c.Before.Concurrency, c.After.Concurrency); apart(a, b, 1.5) {
		c.warn("the workloads differ: concurrency went from %.1f to %.1f requests, which a change in speed also causes", a, b)
	}
	if math.Abs(c.After.Failed-c.Before.Failed) > 0.01 {
		c.warn("failures and aborts went from %.0f%% to %.0f%% of requests", 100*c.Before.Failed, 100*c.After.Failed)
	}
}
