package admin

import (
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// overview is the reply of /api/overview.
type overview struct {
	Since      time.Time         `json:"since"`
	Until      time.Time         `json:"until"`
	Where      map[string]string `json:"where"`
	Report     *analysis.Report  `json:"report"`
	Delays     []analysis.Delay  `json:"delays"`
	MoreDelays int               `json:"more_delays,omitempty"` // shorter ones
	// NotHeld are the ids that the report names, and whose records are no longer held.
	NotHeld []string `json:"not_held,omitempty"`
	Charts  charts   `json:"charts"`
	Cut     *cut     `json:"cut,omitempty"`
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

// values are those that each filter can take, whatever the others are set to.
type values map[string][]string

// listedValues bounds those of one name, and listedDelays the pairs of senders.
const listedValues, listedDelays = 100, 100

func (p *Routes) overview(q question) (*overview, error) {
	s, held, err := p.selection(q)
	if err != nil {
		return nil, err
	}
	o := &overview{
		Since: q.from, Until: q.to, Where: q.Where, Ignored: q.ignored,
		Report: p.diagnose(s), Charts: chartsOf(s, q.from, q.to), Values: values{},
	}
	isHeld := heldAmong(held)
	delays := analysis.Delays(s, isHeld)
	o.Delays, o.MoreDelays = delays[:min(len(delays), listedDelays)], max(0, len(delays)-listedDelays)
	o.NotHeld = slices.DeleteFunc(culpritsOf(o.Report), isHeld)
	if err := p.markWatched(o, q); err != nil {
		return nil, err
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

// heldAmong returns the test of whether a request's record can be had.
func heldAmong(held store.Lines) func(id string) bool {
	if held.Lost.IsZero() {
		return func(string) bool { return true }
	}
	ids := map[string]bool{}
	for _, r := range budget.Paced(held.Records()) {
		ids[r.ID] = true
	}
	return func(id string) bool { return ids[id] }
}

func culpritsOf(r *analysis.Report) (ids []string) {
	var culprits []analysis.Culprit
	for _, f := range r.Findings {
		culprits = append(culprits, f.Culprits...)
	}
	for _, in := range r.Incidents {
		culprits = append(culprits, in.Culprits...)
	}
	for _, c := range culprits {
		ids = append(ids, c.ID)
	}
	return ids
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
