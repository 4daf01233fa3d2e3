package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

// list is the reply of /api/list and /api/requests.
type list struct {
	Total  int `json:"total"`
	Offset int `json:"offset"`
	// Until is the end of the window, for asking for its further pages.
	Until   time.Time `json:"until"`
	Ignored []string  `json:"ignored_parameters,omitempty"`
	records []*record.Request
}

func (l *list) requests() int { return l.Total }

// encode writes a record at a time, since thousands may be asked for.
func (l *list) encode() []byte {
	var out pieces
	head, _ := json.Marshal(l) // neither it nor a record holds anything that JSON cannot
	fmt.Fprintf(&out, `%s,"requests":[`, bytes.TrimSuffix(head, []byte("}")))
	for i, r := range l.records {
		if i > 0 {
			fmt.Fprint(&out, ",")
		}
		text, _ := json.Marshal(r)
		_, _ = out.Write(text)
		budget.Pause()
	}
	fmt.Fprintln(&out, "]}")
	return out.joined("")
}

// lister returns the answer of a route that by default lists so many requests.
func (p *Routes) lister(defaultSort string, defaultLimit int, withRunning bool) func(question) (any, error) {
	return func(q question) (any, error) {
		get := q.parameters.Get
		sort, order := cmp.Or(get("sort"), defaultSort), cmp.Or(get("order"), "desc")
		offset, badOffset := strconv.Atoi(cmp.Or(get("offset"), "0"))
		limit, badLimit := strconv.Atoi(cmp.Or(get("limit"), strconv.Itoa(defaultLimit)))
		switch {
		case store.SortKeys[sort] == nil || (order != "asc" && order != "desc"):
			return nil, fmt.Errorf("sort must be one of %q, and order asc or desc", slices.Sorted(maps.Keys(store.SortKeys)))
		case badOffset != nil || badLimit != nil || offset < 0 || limit < 1:
			return nil, errors.New("offset must be a whole number, and limit one above 0")
		}
		source := p.reader.Source
		if !withRunning {
			source = store.Recent{Memory: p.proxy.Memory, Running: func() []*record.Request { return nil }}
		}
		records, total, err := source.List(q.ctx, q.Query, store.Listing{Sort: sort, Ascending: order == "asc", Offset: offset, Limit: limit, ID: get("id")})
		return &list{Total: total, Offset: min(offset, total), Until: q.to, Ignored: q.ignored, records: records}, unanswered(err)
	}
}

// explanation is the reply of /api/explain: what the command gives in JSON, and in words.
type explanation struct {
	*analysis.Explanation
	Paragraphs []string `json:"paragraphs"`
	// StepClock says why a figure of the step clock's is absent.
	StepClock string `json:"step_clock_reason,omitempty"`
	// NotHeld is as in an overview.
	NotHeld []string `json:"not_held,omitempty"`
}

func newExplanation(e *analysis.Explanation, isHeld func(id string) bool) explanation {
	told := explanation{Explanation: e, Paragraphs: report.Explanation{Explanation: e}.Paragraphs()}
	if e.Request.StepClock != "" {
		told.StepClock = analysis.ClockReason(e.Request.StepClock)
	}
	for _, other := range slices.Concat(e.WaitedFor, e.StalledFor, e.Delayed) {
		if other.Found && other.ID != "" && !isHeld(other.ID) {
			told.NotHeld = append(told.NotHeld, other.ID)
		}
	}
	return told
}

func (p *Routes) explain(q question) (any, error) {
	id := q.parameters.Get("id")
	if id == "" {
		return nil, errors.New("id must be a request's timing, request, trace or response id")
	}
	all, held, err := p.reader.Source.Around(q.ctx, id)
	if err != nil {
		return nil, unanswered(err)
	}
	e, err := analysis.Explain(all, held.Records(), id)
	if err != nil {
		if !held.Lost.IsZero() {
			err = fmt.Errorf("%w. Of older requests only the slow ones are held", err)
		}
		return nil, notFound(err)
	}
	if len(all.Unbroken(store.Rows{all.Find(e.Request.ID)})) == 0 {
		e.Warnings = append(e.Warnings, "only the slow requests of its time are still held, so it may have delayed more than are named")
	}
	return newExplanation(e, heldAmong(held)), nil
}
