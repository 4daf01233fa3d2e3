package analysis

import (
	"cmp"
	"fmt"
	"strings"
	"time"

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

// Targets are the SLO of all requests, and those that some labels have in its place.
type Targets struct {
	All        SLO
	Exceptions []Exception
}

// Exception is the SLO of the requests with one value of a label.
type Exception struct {
	Where map[string]string `json:"where"`
	SLO   SLO               `json:"slo"`
}

// ParseTargets reads texts such as "ttft=2s,tpot=200ms,e2e=30s" and "team=chat:ttft=500ms".
func ParseTargets(texts ...string) (t Targets, err error) {
	for _, text := range texts {
		colon := strings.LastIndex(text, ":")
		slo, err := parseSLO(text[colon+1:])
		if err != nil {
			return t, err
		}
		if colon < 0 {
			t.All = t.All.with(slo)
			continue
		}
		q := store.Query{Where: map[string]string{}}
		if err := q.AddConditions([]string{text[:colon]}); err != nil {
			return t, err
		}
		t.Exceptions = append(t.Exceptions, Exception{q.Where, slo})
	}
	return t, nil
}

func parseSLO(text string) (slo SLO, err error) {
	for part := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == ',' || c == ' ' }) {
		name, limit, _ := strings.Cut(part, "=")
		target := map[string]*float64{"ttft": &slo.TTFT, "tpot": &slo.TPOT, "e2e": &slo.E2E, "e2el": &slo.E2E}[strings.ToLower(name)]
		d, err := time.ParseDuration(limit)
		if target == nil || err != nil || d <= 0 {
			return slo, fmt.Errorf("%q is not ttft, tpot or e2e with a duration, as in ttft=2s,tpot=200ms or team=chat:ttft=500ms", part)
		}
		*target = d.Seconds() * 1e3
	}
	return slo, nil
}

// Names returns the labels that the exceptions go by.
func (t Targets) Names() (names []string) {
	for _, e := range t.Exceptions {
		for name := range e.Where {
			names = append(names, name)
		}
	}
	return names
}

func (t Targets) of(source *store.Source) SLO {
	slo := t.All
	for _, e := range t.Exceptions {
		if source.Matches(e.Where) {
			slo = slo.with(e.SLO)
		}
	}
	return slo
}

func (t Targets) pace(source *store.Source) float64 { return cmp.Or(t.of(source).TPOT, usualTPOT) }

// Goodput counts the requests that met every target of theirs, and did not fail.
type Goodput struct {
	SLO        SLO         `json:"slo"`
	Exceptions []Exception `json:"exceptions,omitempty"`
	Met        int         `json:"met"`
	Judged     int         `json:"judged"`
	Share      *float64    `json:"share,omitempty"`
	PerSecond  *float64    `json:"requests_per_s,omitempty"`
}

func (d *data) goodput(rows store.Rows, targets Targets, seconds float64) *Goodput {
	if targets.All == (SLO{}) && targets.Exceptions == nil {
		return nil
	}
	g := &Goodput{SLO: targets.All, Exceptions: targets.Exceptions}
	for _, r := range rows {
		if judged, met := targets.of(d.Source(r)).judge(r); judged {
			g.Judged++
			if met {
				g.Met++
			}
		}
	}
	if g.Judged > 0 {
		g.Share, g.PerSecond = stats.Figure(float64(g.Met)/float64(g.Judged)), stats.Figure(float64(g.Met)/seconds)
	}
	return g
}

// judge holds a request to the targets that can be applied to it. A client that leaves is judged by
// what it got while it stayed: it has missed a target only if it waited for longer than that.
func (s SLO) judge(r *store.Row) (judged, met bool) {
	misses := func(v stats.Value, target float64) bool { return target > 0 && v > stats.Value(target) }
	late := misses(r.TTFT, s.TTFT) || misses(r.TPOT, s.TPOT) || misses(r.Duration, s.E2E)
	switch {
	case r.Failed:
		return s != SLO{}, false
	case s == SLO{}, r.Session, r.Opaque && !r.OK:
		return false, false
	case r.TTFT.Known() && (r.OK || r.Aborted):
		return true, !late
	case r.OK:
		return s.E2E > 0, !late
	default:
		return late || (r.Stream && misses(r.Duration, s.TTFT)), false
	}
}
