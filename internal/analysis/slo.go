package analysis

import (
	"cmp"
	"maps"
	"math"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// SLO holds latency targets in milliseconds. 0 is no target.
type SLO struct {
	TTFT float64 `json:"ttft_ms,omitempty"`
	TPOT float64 `json:"tpot_ms,omitempty"`
	E2E  float64 `json:"e2e_ms,omitempty"`
}

// with returns the targets, with those of another in their place where it has any.
func (s SLO) with(o SLO) SLO {
	return SLO{cmp.Or(o.TTFT, s.TTFT), cmp.Or(o.TPOT, s.TPOT), cmp.Or(o.E2E, s.E2E)}
}

// pace is endless without a target, since some healthy models are slow.
func (s SLO) pace() float64 { return cmp.Or(s.TPOT, math.Inf(1)) }

// Targets are the SLO of all requests, and those that some labels have in its place.
type Targets struct {
	All        SLO
	Exceptions []Exception
	given      []plan.Target
}

// NewTargets holds each request to the limit of each target that is for it, whatever the target's statistic.
func NewTargets(given []plan.Target) Targets {
	t := Targets{given: given}
	for _, target := range given {
		slo := &t.All
		if len(target.Where) > 0 {
			if n := len(t.Exceptions); n == 0 || !maps.Equal(t.Exceptions[n-1].Where, target.Where) {
				t.Exceptions = append(t.Exceptions, Exception{Where: target.Where})
			}
			slo = &t.Exceptions[len(t.Exceptions)-1].SLO
		}
		switch target.Latency {
		case plan.TTFT:
			slo.TTFT = target.Limit
		case plan.TPOT:
			slo.TPOT = target.Limit
		case plan.E2E:
			slo.E2E = target.Limit
		}
	}
	return t
}

// Exception is the SLO of the requests with one value of a label.
type Exception struct {
	Where map[string]string `json:"where"`
	SLO   SLO               `json:"slo"`
}

func (t Targets) of(table *store.Table, r *store.Row) SLO {
	slo := t.All
	for _, e := range t.Exceptions {
		if table.Matches(r, e.Where) {
			slo = slo.with(e.SLO)
		}
	}
	return slo
}

// Goodput counts the requests that met every target of theirs, and did not fail.
type Goodput struct {
	SLO        SLO         `json:"slo"`
	Exceptions []Exception `json:"exceptions,omitempty"`
	Met        int         `json:"met"`
	Judged     int         `json:"judged"`
	Share      *float64    `json:"share,omitempty"`
	PerSecond  *float64    `json:"requests_per_s,omitempty"`
}

// goodput judges each group of the requests. It has none without targets.
func (d *data) goodput(targets Targets, seconds float64, groupOf func(*store.Row) string) map[string]*Goodput {
	if targets.All == (SLO{}) && targets.Exceptions == nil {
		return nil
	}
	groups := map[string]*Goodput{}
	for _, r := range d.Rows.Each() {
		group := groupOf(r)
		if groups[group] == nil {
			groups[group] = &Goodput{SLO: targets.All, Exceptions: targets.Exceptions}
		}
		if judged, met := targets.of(d.Table, r).judge(r); judged {
			groups[group].Judged++
			if met {
				groups[group].Met++
			}
		}
	}
	for _, g := range groups {
		if g.Judged > 0 {
			g.Share, g.PerSecond = stats.Figure(float64(g.Met)/float64(g.Judged)), stats.Figure(float64(g.Met)/seconds)
		}
	}
	return groups
}

// Reading is a target, and the figure that it is for.
type Reading struct {
	plan.Target
	Ms       *float64 `json:"ms,omitempty"`
	Met      bool     `json:"met"`
	InChunks bool     `json:"in_chunks,omitempty"`
}

func (d *data) readings(targets Targets) (readings []Reading) {
	for _, t := range targets.given {
		s := Summarize(d.TotalOf(func(r *store.Row) bool { return d.Matches(r, t.Where) }))
		ms := t.Of(plan.Latencies{TTFT: s.TTFT, TPOT: s.TPOT, E2E: s.Duration})
		inChunks := t.Latency == plan.TPOT && s.TPOT != nil && s.TPOT.InChunks > 0
		readings = append(readings, Reading{t, stats.Figure(ms), ms <= t.Limit, inChunks})
	}
	return readings
}

// judge holds a request to the targets that can be applied to it. A client that leaves is judged by
// what it got while it stayed: it has missed a target only if it waited for longer than that.
func (s SLO) judge(r *store.Row) (judged, met bool) {
	misses := func(v stats.Value, target float64) bool { return target > 0 && v > stats.Value(target) }
	late := misses(r.TTFT, s.TTFT) || misses(r.TPOT, s.TPOT) || misses(r.Duration, s.E2E)
	switch {
	case r.Failed:
		return s != SLO{}, false
	case s == SLO{}, r.Session(), r.Opaque() && !r.OK:
		return false, false
	case r.TTFT.Known() && (r.OK || r.Aborted):
		return true, !late
	case r.OK:
		return s.E2E > 0, !late
	default:
		return late || (r.Stream && misses(r.Duration, s.TTFT)), false
	}
}
