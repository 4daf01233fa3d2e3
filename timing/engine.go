package timing

import (
	"cmp"
	"math"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/ledger"
	"ttftproxy/internal/record"
)

// Snapshot is what vLLM's /metrics said at one time, over all its engines. NaN is unknown.
type Snapshot struct {
	Engines int      // 0 if there was no TTFT series
	Models  []string // the names that its series carry
	Started float64  // Unix seconds
	Version string   // "" if unknown
	// OfBalancer says that there were series of a router's, or of another proxy's.
	OfBalancer bool

	TTFT, ITL, Queue, Prefill, TPOT, E2E Total

	Steps, PrefixQueries, PrefixHits, Preemptions, PromptTokens, OutputTokens float64
	Running, Waiting, KVUsage                                                 float64

	SmallKV                       bool    // the cache is of fp8
	KVTokens, BlockTokens         int     // the size of one engine's KV cache and of its blocks, or 0
	NoPrefixCache                 bool    // it says that it keeps none
	Deferred                      float64 // of Waiting, those that wait for a KV transfer or an adapter, not for room
	ExternalQueries, ExternalHits float64 // tokens looked up in a KV connector's cache, after the local one
}

func (s *Snapshot) restartedSince(old *Snapshot) bool {
	return math.Abs(s.Started-old.Started) > 0 || s.Engines < old.Engines ||
		s.TTFT.Count < old.TTFT.Count || s.ITL.Count < old.ITL.Count || s.Steps < old.Steps
}

func (s *Snapshot) describe(r *record.Engine) {
	r.Engines, r.Models, r.Version = s.Engines, s.Models, s.Version
	r.Running, r.Waiting, r.KVUsage = amount(s.Running), amount(s.Waiting), amount(s.KVUsage)
	r.Deferred, r.KVTokens, r.SmallKV = positive(s.Deferred), s.KVTokens, s.SmallKV
	if s.Started > 0 && s.Started < 1e11 {
		r.Started = new(time.UnixMilli(int64(s.Started * 1e3)).UTC())
	}
}

func (s *Snapshot) subtract(old *Snapshot, r *record.Engine) {
	r.TTFT, r.ITL, r.Queue = mean(s.TTFT, old.TTFT), mean(s.ITL, old.ITL), mean(s.Queue, old.Queue)
	r.Prefill, r.TPOT, r.E2E = mean(s.Prefill, old.Prefill), mean(s.TPOT, old.TPOT), mean(s.E2E, old.E2E)
	r.Steps, r.Preemptions = amount(s.Steps-old.Steps), amount(s.Preemptions-old.Preemptions)
	r.PrefixQueries, r.PrefixHits = amount(s.PrefixQueries-old.PrefixQueries), amount(s.PrefixHits-old.PrefixHits)
	r.ExternalQueries, r.ExternalHits = positive(s.ExternalQueries-old.ExternalQueries), positive(s.ExternalHits-old.ExternalHits)
	r.PromptTokens, r.OutputTokens = amount(s.PromptTokens-old.PromptTokens), amount(s.OutputTokens-old.OutputTokens)
}

func mean(now, before Total) *record.Mean {
	t := now.minus(before)
	if t.Count <= 0 || amount(t.Sum) == nil {
		return nil
	}
	return &record.Mean{Count: t.Count, Mean: math.Round(t.Sum/float64(t.Count)*1e6) / 1e3}
}

// amount returns v if it is a finite number of at least zero.
func amount(v float64) *float64 {
	if v >= 0 && !math.IsInf(v, 1) {
		return &v
	}
	return nil
}

// positive leaves out a figure that is zero on most engines.
func positive(v float64) *float64 {
	if v == 0 {
		return nil
	}
	return amount(v)
}

// countsOf returns what the ledger needs of a fetch, whose snapshot is nil if it failed.
func countsOf(began time.Duration, r *record.Engine, s *Snapshot, d *engine.Dialect) ledger.Fetch {
	f := ledger.Fetch{Began: began, Restarted: r.Restarted}
	if s == nil || s.Engines == 0 || !d.PagedCache {
		return f
	}
	orZero := func(v *float64) float64 { return *cmp.Or(v, new(0.0)) }
	f.Continues, f.PromptTokens = r.Interval != nil, orZero(r.PromptTokens)
	if r.TTFT != nil {
		f.FirstTokens = r.TTFT.Count
	}
	// A connector's cache is asked for what the local one lacks, or for everything if that is off.
	f.Queries, f.Hits = max(orZero(r.PrefixQueries), orZero(r.ExternalQueries)), orZero(r.PrefixHits)+orZero(r.ExternalHits)
	f.HasCache = ((s.PrefixQueries >= 0 || s.KVTokens > 0) && !s.NoPrefixCache) || s.ExternalQueries > 0
	f.KVTokens, f.BlockTokens = s.KVTokens*s.Engines, s.BlockTokens
	return f
}
