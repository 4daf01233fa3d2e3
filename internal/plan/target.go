package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Latency is one of a request's.
type Latency string

// The latencies.
const (
	TTFT Latency = "ttft"
	TPOT Latency = "tpot"
	E2E  Latency = "e2e"
)

// Statistic is one figure of many requests' latencies.
type Statistic string

// The statistics.
const (
	Mean Statistic = "mean"
	P50  Statistic = "p50"
	P90  Statistic = "p90"
	P95  Statistic = "p95"
	P99  Statistic = "p99"
)

// Figure is such as the p99 of TTFT.
type Figure struct {
	Latency   Latency   `json:"latency"`
	Statistic Statistic `json:"statistic"`
}

func (f Figure) String() string { return string(f.Latency) + "." + string(f.Statistic) }

// Of is NaN if the requests have no such latency.
func (f Figure) Of(l Latencies) float64 {
	s := map[Latency]*stats.Summary{TTFT: l.TTFT, TPOT: l.TPOT, E2E: l.E2E}[f.Latency]
	if s == nil {
		return math.NaN()
	}
	return map[Statistic]float64{Mean: s.Mean, P50: s.P50, P90: s.P90, P95: s.P95, P99: s.P99}[f.Statistic]
}

// Target is a limit on one figure of some requests.
type Target struct {
	Where map[string]string `json:"where,omitempty"`
	Figure
	Limit float64 `json:"limit_ms"`
}

// Name is as in "team chat ttft.p99".
func (t Target) Name() string {
	return strings.TrimSpace(store.LabelText(t.Where) + " " + t.String())
}

// ParseTargets reads texts such as "ttft=2s,tpot.mean=40ms" and "team=chat:ttft.p90=500ms". Without a statistic, it is the p99.
func ParseTargets(texts ...string) (targets []Target, err error) {
	for _, text := range texts {
		q, colon := store.Query{Where: map[string]string{}}, strings.LastIndex(text, ":")
		if colon >= 0 {
			if err := q.AddConditions([]string{text[:colon]}); err != nil {
				return nil, err
			}
		}
		for part := range strings.FieldsFuncSeq(text[colon+1:], func(c rune) bool { return c == ',' || c == ' ' }) {
			t, err := parseTarget(part)
			if err != nil {
				return nil, err
			}
			targets = append(targets, Target{q.Where, t.Figure, t.Limit})
		}
	}
	return targets, nil
}

func parseTarget(text string) (Target, error) {
	name, limit, _ := strings.Cut(text, "=")
	latency, statistic, _ := strings.Cut(strings.ToLower(name), ".")
	f := Figure{Latency(latency), cmp.Or(Statistic(statistic), P99)}
	d, err := time.ParseDuration(limit)
	if err != nil || d <= 0 || !slices.Contains([]Latency{TTFT, TPOT, E2E}, f.Latency) || !slices.Contains([]Statistic{Mean, P50, P90, P95, P99}, f.Statistic) {
		return Target{}, fmt.Errorf("%q is not like ttft=2s or ttft.p99=500ms: ttft, tpot or e2e; then if wanted mean, p50, p90, p95 or p99; then a duration", text)
	}
	return Target{Figure: f, Limit: d.Seconds() * 1e3}, nil
}
