package analysis

import (
	"fmt"
	"strings"
	"time"

	"ttftproxy/internal/stats"
)

// SLO holds latency targets in milliseconds. 0 is no target.
type SLO struct {
	TTFT float64 `json:"ttft_ms,omitempty"`
	TPOT float64 `json:"tpot_ms,omitempty"`
	E2E  float64 `json:"e2e_ms,omitempty"`
}

// ParseSLO reads "ttft=2s,tpot=200ms,e2e=30s", or any part of that.
func ParseSLO(text string) (slo SLO, err error) {
	for part := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == ',' || c == ' ' }) {
		name, limit, _ := strings.Cut(part, "=")
		target := map[string]*float64{"ttft": &slo.TTFT, "tpot": &slo.TPOT, "e2e": &slo.E2E, "e2el": &slo.E2E}[strings.ToLower(name)]
		d, err := time.ParseDuration(limit)
		if target == nil || err != nil || d <= 0 {
			return slo, fmt.Errorf("%q is not ttft, tpot or e2e with a duration, as in ttft=2s,tpot=200ms", part)
		}
		*target = d.Seconds() * 1e3
	}
	return slo, nil
}

// Goodput counts the requests that succeeded and met every target.
type Goodput struct {
	SLO       SLO      `json:"slo"`
	Met       int      `json:"met"`
	Judged    int      `json:"judged"` // a non-streaming request is judged only by e2e
	Share     *float64 `json:"share,omitempty"`
	PerSecond *float64 `json:"requests_per_s,omitempty"`
}

func (d *data) goodput(slo SLO, seconds float64) *Goodput {
	if slo == (SLO{}) {
		return nil
	}
	g := &Goodput{SLO: slo}
	misses := func(v stats.Value, target float64) bool { return target > 0 && v > stats.Value(target) }
	for _, r := range d.Rows {
		if r.OK && !r.TTFT.Known() && slo.E2E == 0 {
			continue
		}
		g.Judged++
		if r.OK && !misses(r.TTFT, slo.TTFT) && !misses(r.TPOT, slo.TPOT) && !misses(r.Duration, slo.E2E) {
			g.Met++
		}
	}
	if g.Judged > 0 {
		g.Share, g.PerSecond = stats.Figure(float64(g.Met)/float64(g.Judged)), stats.Figure(float64(g.Met)/seconds)
	}
	return g
}
