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
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// sortKeys are what the list can be sorted by. web/saved.js has those of the page, for a saved report.
var sortKeys = map[string]func(*record.Request) float64{
	"time":     func(r *record.Request) float64 { return store.Millis(r.Time) },
	"ttft":     func(r *record.Request) float64 { return float64(store.Waited(r)) },
	"tpot":     func(r *record.Request) float64 { return float64(stats.ValueOf(r.TPOT)) },
	"duration": func(r *record.Request) float64 { return float64(stats.ValueOf(r.Duration)) },
	"delayed":  func(r *record.Request) float64 { return float64(stats.ValueOf(r.DelayedOthers)) },
	"recent":   func(r *record.Request) float64 { return store.Millis(r.End()) },
	"slowest":  func(r *record.Request) float64 { return float64(stats.ValueOf(r.TTFT)) }, // of those that have one
	"prompt": func(r *record.Request) float64 {
		tokens := cmp.Or(r.Tokens, new(record.Tokens))
		return float64(stats.ValueOf(cmp.Or(tokens.Prompt, tokens.PromptEstimate)))
	},
}

// list is the reply of /api/list and /api/requests.
type list struct {
	Total   int      `json:"total"`
	Offset  int      `json:"offset"`
	Ignored []string `json:"ignored_parameters,omitempty"`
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
	return out.joined()
}

// lister returns the answer of a route that by default lists so many requests.
func (p *Routes) lister(defaultSort string, defaultLimit int, withRunning bool) func(question) (any, error) {
	return func(q question) (any, error) {
		get := q.parameters.Get
		sort, order := cmp.Or(get("sort"), defaultSort), cmp.Or(get("order"), "desc")
		offset, badOffset := strconv.Atoi(cmp.Or(get("offset"), "0"))
		limit, badLimit := strconv.Atoi(cmp.Or(get("limit"), strconv.Itoa(defaultLimit)))
		switch {
		case sortKeys[sort] == nil || (order != "asc" && order != "desc"):
			return nil, fmt.Errorf("sort must be one of %q, and order asc or desc", slices.Sorted(maps.Keys(sortKeys)))
		case badOffset != nil || badLimit != nil || offset < 0 || limit < 1:
			return nil, errors.New("offset must be a whole number, and limit one above 0")
		}
		var records []*record.Request
		hasID := store.HasID(get("id"))
		for _, r := range budget.Paced(p.lines().Records()) {
			if q.Takes(r) && (withRunning || r.Outcome != "") && (get("id") == "" || hasID(r)) && (sort != "slowest" || r.TTFT != nil) {
				records = append(records, r)
			}
		}
		key, sign := sortKeys[sort], map[string]float64{"desc": 1, "asc": -1}[order]
		// Compare puts an unknown figure lowest, and so last.
		budget.SortFunc(records, func(a, b *record.Request) int {
			return cmp.Or(cmp.Compare(sign*key(b), sign*key(a)), cmp.Compare(a.ID, b.ID))
		})
		l := &list{Total: len(records), Offset: min(offset, len(records)), Ignored: q.ignored}
		l.records = records[l.Offset:][:min(limit, l.Total-l.Offset)]
		for i := 0; i < len(l.records) && p.files != nil; i++ {
			l.records[i] = p.files.table.Confine(l.records[i])
		}
		return l, nil
	}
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

func (p *Routes) explain(q question) (any, error) {
	id := q.parameters.Get("id")
	if id == "" {
		return nil, errors.New("id must be a request's timing, request, trace or response id")
	}
	all, held := p.selection(store.Query{Since: q.to}, time.Time{})
	e, err := analysis.Explain(all, held.Records(), id)
	if err != nil {
		if !held.Lost.IsZero() {
			err = fmt.Errorf("%w. Of older requests only the slow ones are held", err)
		}
		return nil, notFound{err}
	}
	if len(all.Unbroken(store.Rows{all.Find(e.Request.ID)})) == 0 {
		e.Warnings = append(e.Warnings, "only the slow requests of its time are still held, so it may have delayed more than are named")
	}
	return newExplanation(e), nil
}
