package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/store"
)

// question is one call of a route.
type question struct {
	store.Query
	ctx context.Context
	// names are all that requests can be filtered and grouped by.
	names []string
	// from and to are the stretch to draw. Of files, the query may have no bounds, as a command's need not.
	from, to time.Time
	window   time.Duration // back from its end; 0 if it has no such start
	// ignored names the parameters that the route does not know, so that a misspelt filter is not taken for an answer.
	ignored    []string
	parameters url.Values
	host       string
}

// ask reads the parameters that every route shares: window, since and until, and filters by model, endpoint, outcome and label.
func (p *Routes) ask(ctx context.Context, to route, parameters url.Values) (question, error) {
	labels, err := p.reader.Source.Labels(ctx)
	if err != nil {
		return question{}, unanswered(err)
	}
	q := question{Query: store.Query{Where: map[string]string{}}, ctx: ctx, names: append(store.BuiltInNames(), labels...), parameters: parameters}
	if p.reader.live() {
		q.window = to.window
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if slices.Contains(to.own, name) {
			continue
		}
		if err := q.read(name); err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, at := range []time.Time{q.Since, q.Until} {
		if !at.IsZero() && (at.Year() < 1970 || at.Year() > 2200) {
			return q, errors.New("since and until must be from 1970 to 2200")
		}
	}
	upToNow := q.Since.IsZero() && q.Until.IsZero()
	q.WhileOpen, q.AndRunning = upToNow && to.whileOpen, upToNow
	q.to = cmp.Or(q.Until, p.reader.present())
	if q.Since.IsZero() && q.window > 0 {
		q.Since = q.to.Add(-q.window)
	}
	if q.narrowTo(p.reader.Scope); p.reader.live() {
		q.Until = q.to
	}
	q.from = cmp.Or(q.from, p.reader.From)
	if len(labels) == 0 && len(q.By) == 0 {
		q.By = []string{store.ByModel}
	}
	if !q.to.After(q.from) {
		return q, errors.New("until, or else the end of the records, must be later than since")
	}
	return q, nil
}

// narrowTo keeps a question within a reader's scope. What it draws may reach beyond that.
func (q *question) narrowTo(scope store.Query) {
	maps.Copy(q.Where, scope.Where)
	if q.from, q.By = q.Since, scope.By; scope.Since.After(q.Since) {
		q.Since = scope.Since
	}
	if q.Until.IsZero() || (!scope.Until.IsZero() && scope.Until.Before(q.Until)) {
		q.Until = scope.Until
	}
}

func (q *question) read(name string) (err error) {
	switch values := q.parameters[name]; {
	case name == "where":
		err = q.AddConditions(values)
		err = cmp.Or(err, store.CheckNames(slices.Sorted(maps.Keys(q.Where)), q.names))
	case !slices.Contains(q.names, name) && !slices.Contains([]string{"window", "since", "until", "outcome"}, name):
		q.ignored = append(q.ignored, name)
	case values[0] == "":
	case name == "window":
		q.window, err = parseWindow(values[0])
	case len(values) > 1:
		err = errors.New("it is given twice; a filter takes one value")
	case name == "since":
		q.Since, err = store.ParseInstant(values[0])
	case name == "until":
		q.Until, err = store.ParseInstant(values[0])
	case name == "outcome":
		q.Outcome = values[0]
	default:
		q.Where[name] = values[0]
	}
	return err
}

// parseWindow reads a duration above 0, which may also be in days.
func parseWindow(text string) (time.Duration, error) {
	window, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		window = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || window <= 0 {
		return 0, fmt.Errorf("%q is not a duration above 0, such as 30s, 5m or 1d", text)
	}
	return window, nil
}
