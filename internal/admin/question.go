package admin

import (
	"cmp"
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
	// from and to are the stretch to draw. Of files, the query may have no bounds, as a command's need not.
	from, to time.Time
	window   time.Duration // back from its end; 0 if it has no such start
	// ignored names the parameters that the route does not know, so that a misspelt filter is not taken for an answer.
	ignored    []string
	parameters url.Values
	host       string
}

// ask reads the parameters that every route shares: window, since and until, and filters by model, endpoint, outcome and label.
func (p *Routes) ask(to route, parameters url.Values) (question, error) {
	q := question{Query: store.Query{Where: map[string]string{}}, window: to.window, parameters: parameters}
	if p.files != nil {
		q.window = 0
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if slices.Contains(to.own, name) {
			continue
		}
		if err := q.read(name, p.names()); err != nil {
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
	q.to = cmp.Or(q.Until, p.now())
	if q.Since.IsZero() && q.window > 0 {
		q.Since = q.to.Add(-q.window)
	}
	if p.files == nil {
		q.from, q.Until = q.Since, q.to
	} else {
		scope := p.files.table.Scope
		maps.Copy(q.Where, scope.Where)
		q.from = cmp.Or(q.Since, p.files.from)
		q.Since, q.Until, q.By = cmp.Or(q.Since, scope.Since), cmp.Or(q.Until, scope.Until), scope.By
	}
	if len(p.labels) == 0 && len(q.By) == 0 {
		q.By = []string{store.ByModel}
	}
	if !q.to.After(q.from) {
		return q, errors.New("until, or else the end of the records, must be later than since")
	}
	return q, nil
}

func (q *question) read(name string, names []string) (err error) {
	switch values := q.parameters[name]; {
	case name == "where":
		err = q.AddConditions(values)
		err = cmp.Or(err, store.CheckNames(slices.Sorted(maps.Keys(q.Where)), names))
	case !slices.Contains(append(names, "window", "since", "until", "outcome"), name):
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
