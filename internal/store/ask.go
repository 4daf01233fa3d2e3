package store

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
)

// Question is what the parameters of a route ask of some records.
type Question struct {
	Query
	Window time.Duration // back from now; 0 is all that is kept
	// Ignored names the parameters that the route does not know, so that a misspelt filter is not
	// taken for an answer.
	Ignored []string
}

// Asking is what a route knows beside its parameters.
type Asking struct {
	Now    time.Time
	Window time.Duration // the default
	Labels []string
	// Own are the route's further parameters, of which Ask reads "by".
	Own []string
}

// Ask reads the parameters that every route shares: window, since and until, and filters by model,
// endpoint, outcome and label.
func (a Asking) Ask(parameters url.Values) (Question, error) {
	q := Question{Query: Query{Live: true, Where: map[string]string{}}, Window: a.Window}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if err := a.read(&q, name, parameters[name]); err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, at := range []time.Time{q.Since, q.Until} {
		if !at.IsZero() && (at.Year() < 1970 || at.Year() > 2200) {
			return q, errors.New("since and until must be from 1970 to 2200")
		}
	}
	if q.Since.IsZero() && q.Window > 0 {
		q.Since = cmp.Or(q.Until, a.Now).Add(-q.Window)
	}
	if !q.Until.IsZero() && !q.Until.After(q.Since) {
		return q, errors.New("until must be later than since")
	}
	return q, nil
}

func (a Asking) read(q *Question, name string, values []string) (err error) {
	names, value := append(BuiltInNames(), a.Labels...), values[0]
	switch {
	case name == "by" && slices.Contains(a.Own, name):
		q.By, err = slices.Compact(slices.Sorted(slices.Values(values))), CheckNames(values, names)
	case name == "where":
		err = q.AddConditions(values)
		err = cmp.Or(err, CheckNames(slices.Sorted(maps.Keys(q.Where)), names))
	case slices.Contains(a.Own, name):
	case !slices.Contains(append(names, "window", "since", "until", "outcome"), name):
		q.Ignored = append(q.Ignored, name)
	case value == "":
	case name == "window":
		q.Window, err = ParseWindow(value)
	case len(values) > 1:
		err = errors.New("it is given twice; a filter takes one value")
	case name == "since":
		q.Since, err = ParseInstant(value)
	case name == "until":
		q.Until, err = ParseInstant(value)
	case name == "outcome":
		q.Outcome = value
	default:
		q.Where[name] = value
	}
	return err
}

// ParseWindow reads a duration above 0, which may also be in days.
func ParseWindow(text string) (time.Duration, error) {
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

// ParseInstant reads a time in RFC 3339, which may have a space for its T.
func ParseInstant(text string) (time.Time, error) {
	const date = len("2006-01-02")
	plain := text
	if len(text) > date && (text[date] == ' ' || text[date] == 't') {
		plain = text[:date] + "T" + text[date+1:]
	}
	at, err := time.Parse(time.RFC3339, strings.Replace(plain, " ", "+", 1)) // an offset's + that a URL did not escape
	if err != nil {
		return at, fmt.Errorf("%q is not a time with its zone, such as 2026-01-31T09:00:00Z", text)
	}
	return at, nil
}
