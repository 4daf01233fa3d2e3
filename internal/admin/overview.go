package admin

import (
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// overview is the reply of /api/overview.
type overview struct {
	Since  time.Time         `json:"since"`
	Until  time.Time         `json:"until"`
	Where  map[string]string `json:"where"`
	Report *analysis.Report  `json:"report"`
	Delays []analysis.Delay  `json:"delays"`
	Charts charts            `json:"charts"`
	Cut    *cut              `json:"cut,omitempty"`
	// Latest is when the last request before a window without any started.
	Latest  time.Time `json:"latest,omitzero"`
	Values  values    `json:"values"`
	Ignored []string  `json:"ignored_parameters,omitempty"`
}

// cut says what of a window is no longer held whole.
type cut struct {
	Requests int `json:"requests"` // that are in the figures, and no longer among the latest
	Slow     int `json:"slow"`     // those of them that are kept whole
	// Before is the time before which even the totals are gone.
	Before *time.Time `json:"totals_before,omitempty"`
}

type charts struct {
	Length float64 `json:"slot_ms"`
	Slots  []slot  `json:"slots"`
}

// slot is the requests that started in it.
type slot struct {
	Time    time.Time      `json:"time"`
	Ended   int            `json:"ended"`
	Running int            `json:"running"`
	Failed  int            `json:"failed"`
	TTFT    *stats.Summary `json:"ttft_ms,omitempty"`
	TPOT    *stats.Summary `json:"tpot_ms,omitempty"`
	ITL     *stats.Summary `json:"itl_ms,omitempty"`
	Engine  engineMeans    `json:"engine"`
}

type engineMeans struct {
	TTFT    *float64 `json:"ttft_ms,omitempty"`
	ITL     *float64 `json:"itl_ms,omitempty"`
	Running *float64 `json:"running,omitempty"`
	Waiting *float64 `json:"waiting,omitempty"`
	KVUsage *float64 `json:"kv_usage,omitempty"`
}

// values are those that each filter can take, whatever the others are set to.
type values map[string][]string

// listedValues bounds those of one name.
const listedValues = 100

func (p *Routes) overview(q question) (*overview, error) {
	s, held, err := p.selection(q)
	if err != nil {
		return nil, err
	}
	o := &overview{
		Since: q.from, Until: q.to, Where: q.Where, Ignored: q.ignored,
		Report: p.diagnose(s), Delays: analysis.Delays(s), Charts: chartsOf(s, q.from, q.to), Values: values{},
	}
	o.Cut = cutOf(s, o.Report.Requests+o.Report.Running, held)
	all := s.Select(p.reader.Scope)
	for _, name := range q.names {
		o.Values[name] = slices.DeleteFunc(append([]string{}, all.Heaviest(name, listedValues)...), func(value string) bool { return value == "" })
		slices.Sort(o.Values[name])
	}
	if o.Report.Requests+o.Report.Running == 0 && p.reader.live() {
		o.Latest, err = p.latest(q)
	}
	return o, err
}

// diagnose judges no request by the targets if only some have rows, since those are not a fair sample.
func (p *Routes) diagnose(s *store.Selection) *analysis.Report {
	r := analysis.Diagnose(s, p.reader.Targets)
	if s.Summed && (r.Goodput != nil || r.Targets != nil) {
		r = analysis.Diagnose(s, analysis.Targets{})
		r.Warnings = append(r.Warnings, "--slo is not judged, since the store gave only totals of so many requests; choose a shorter window")
	}
	return r
}

// latest returns when the last request before the window's end started, or zero.
func (p *Routes) latest(q question) (time.Time, error) {
	q.Since = p.reader.Scope.Since
	last, _, err := p.reader.Source.List(q.ctx, q.Query, store.Listing{Sort: "time", Limit: 1})
	if len(last) == 0 {
		return time.Time{}, unanswered(err)
	}
	return last[0].Time, nil
}

// cutOf is nil if all the selected requests can be listed.
func cutOf(s *store.Selection, selected int, held store.Lines) *cut {
	if held.Lost.IsZero() {
		return nil
	}
	count := func(records []*record.Request) (n int) {
		for _, r := range budget.Paced(records) {
			if s.Query.Takes(r) {
				n++
			}
		}
		return n
	}
	c := &cut{Requests: selected - count(held.Requests) - count(held.Running), Slow: count(held.Slow)}
	if gone := s.Gone(); !gone.IsZero() {
		c.Before = &gone
	} else if c.Requests == 0 {
		return nil
	}
	return c
}

func chartsOf(s *store.Selection, from, to time.Time) charts {
	slots, length := s.Slots(from, to)
	c := charts{Length: float64(length.Milliseconds())}
	mean := func(a stats.Average) *float64 { return stats.Figure(a.Mean()) }
	for i := range slots {
		figures, engine := analysis.Summarize(&slots[i].Tally), &slots[i].Engine
		c.Slots = append(c.Slots, slot{
			Time: slots[i].Start, Ended: figures.Requests, Running: figures.Running, Failed: slots[i].Failed(),
			TTFT: figures.TTFT, TPOT: figures.TPOT, ITL: new(stats.Times{Rough: engine.EdgeITL}).Summary(),
			Engine: engineMeans{mean(engine.TTFT), mean(engine.ITL), mean(engine.Running), mean(engine.Waiting), mean(engine.KVUsage)},
		})
	}
	return c
}
