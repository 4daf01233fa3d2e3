package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"ttftproxy/internal/store"
)

// Question is what the parameters of an admin route ask of the requests in memory.
type Question struct {
	store.Query
	Window time.Duration // 0 is all that is kept
	// Ignored names the parameters that the route does not know, so that a misspelt filter is not
	// taken for an answer.
	Ignored []string
}

// Ask reads the parameters that every admin route shares: window, and filters by model, endpoint and
// label. own are the route's further ones, of which this reads "by".
func (e *Exporter) Ask(parameters url.Values, window time.Duration, own ...string) (Question, error) {
	q := Question{Query: store.Query{Live: true, Where: map[string]string{}}, Window: window}
	names := append(store.BuiltInNames(), e.opts.Labels...)
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		value := parameters.Get(name)
		var err error
		switch {
		case name == "window":
			q.Window, err = parseWindow(value, window)
		case name == "by" && slices.Contains(own, name):
			q.By, err = parameters[name], store.CheckNames(parameters[name], names)
		case name == "where":
			err = q.AddConditions(parameters[name])
			err = cmp.Or(err, store.CheckNames(slices.Sorted(maps.Keys(q.Where)), names))
		case slices.Contains(own, name):
		case !slices.Contains(names, name):
			q.Ignored = append(q.Ignored, name)
		case len(parameters[name]) > 1:
			err = errors.New("it is given twice; a filter takes one value")
		case value != "":
			q.Where[name] = value
		}
		if err != nil {
			return q, fmt.Errorf("%s: %w", name, err)
		}
	}
	if q.Window > 0 {
		q.Since = e.opts.Now().Add(-q.Window)
	}
	return q, nil
}

func parseWindow(text string, fallback time.Duration) (time.Duration, error) {
	if text == "" {
		return fallback, nil
	}
	window, err := time.ParseDuration(text)
	if err != nil || window <= 0 {
		return 0, fmt.Errorf("%q is not a duration above 0, such as 30s or 5m", text)
	}
	return window, nil
}
