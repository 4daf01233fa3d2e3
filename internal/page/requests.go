package page

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/report"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

const defaultLimit, mostLimit = 25, 500

// sortKeys are what the list can be sorted by. web/saved.js has the same, for a saved report.
var sortKeys = map[string]func(*timing.Record) float64{
	"time":     func(r *timing.Record) float64 { return store.Millis(r.Time) },
	"ttft":     func(r *timing.Record) float64 { return float64(store.Waited(r)) },
	"tpot":     func(r *timing.Record) float64 { return float64(stats.ValueOf(r.TPOT)) },
	"duration": func(r *timing.Record) float64 { return float64(stats.ValueOf(r.Duration)) },
	"delayed":  func(r *timing.Record) float64 { return float64(stats.ValueOf(r.DelayedOthers)) },
	"prompt": func(r *timing.Record) float64 {
		tokens := cmp.Or(r.Tokens, new(timing.Tokens))
		return float64(stats.ValueOf(cmp.Or(tokens.Prompt, tokens.PromptEstimate)))
	},
}

// list is the reply of /api/list.
type list struct {
	Total    int              `json:"total"`
	Offset   int              `json:"offset"`
	Requests []*timing.Record `json:"requests"`
	Ignored  []string         `json:"ignored_parameters,omitempty"`
}

func (p *Page) list(q question) (any, error) {
	get := q.parameters.Get
	key, order := sortKeys[cmp.Or(get("sort"), "time")], cmp.Or(get("order"), "desc")
	offset, badOffset := strconv.Atoi(cmp.Or(get("offset"), "0"))
	limit, badLimit := strconv.Atoi(cmp.Or(get("limit"), strconv.Itoa(defaultLimit)))
	switch {
	case key == nil || (order != "asc" && order != "desc"):
		return nil, fmt.Errorf("sort must be one of %q, and order asc or desc", slices.Sorted(maps.Keys(sortKeys)))
	case badOffset != nil || badLimit != nil || offset < 0 || limit < 1 || limit > mostLimit:
		return nil, fmt.Errorf("offset must be a whole number, and limit one from 1 to %d", mostLimit)
	}
	type keyed struct {
		key    float64
		record *timing.Record
	}
	var rows []keyed
	hasID := store.HasID(get("id"))
	for i, r := range p.memory.All(p.running()).Records() {
		polite.Each(i)
		if q.Takes(r) && (get("id") == "" || hasID(r)) {
			rows = append(rows, keyed{key(r), r})
			if order == "asc" {
				rows[len(rows)-1].key *= -1
			}
		}
	}
	// Compare puts an unknown figure lowest, and so last.
	slices.SortFunc(rows, polite.Compare(func(a, b keyed) int { return cmp.Or(cmp.Compare(b.key, a.key), cmp.Compare(a.record.ID, b.record.ID)) }))
	l := &list{Total: len(rows), Offset: min(offset, len(rows)), Requests: []*timing.Record{}, Ignored: q.Ignored}
	for _, row := range rows[l.Offset:min(len(rows), l.Offset+limit)] {
		l.Requests = append(l.Requests, row.record)
	}
	return l, nil
}

// explanation is the reply of /api/explain: what the command gives in JSON, and in words.
type explanation struct {
	*analysis.Explanation
	Paragraphs []string `json:"paragraphs"`
	// StepClock says why a figure of the step clock's is absent.
	StepClock string `json:"step_clock_reason,omitempty"`
}

func newExplanation(e *analysis.Explanation) explanation {
	told := explanation{Explanation: e, Paragraphs: report.Explanation{Explanation: e}.Paragraphs()}
	if e.Request.StepClock != "" {
		told.StepClock = analysis.ClockReason(e.Request.StepClock)
	}
	return told
}

func (p *Page) explain(q question) (any, error) {
	id := q.parameters.Get("id")
	if id == "" {
		return nil, errors.New("id must be a request's timing, request, trace or response id")
	}
	held, table := p.memory.All(p.running()), store.NewTable(store.Query{})
	table.Keep = store.HasID(id)
	e, err := analysis.Explain(held.Fill(table), id)
	if err != nil {
		if !held.Lost.IsZero() {
			err = fmt.Errorf("%w. Of older requests only the slow ones are held", err)
		}
		return nil, notFound{err}
	}
	if !held.Covers(e.Request.Time) {
		e.Warnings = append(e.Warnings, "only the slow requests of its time are still held, so it may have delayed more than are named")
	}
	return newExplanation(e), nil
}
