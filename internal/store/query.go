// Package store holds records for analysis, and answers one kind of query on them: a window, a
// filter and groups. The API, the live page and the commands all go through a Table, whether the
// records come from files or from what the proxy has in memory. It imports timing and stats.
package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/measure"
	"ttftproxy/timing"
)

// What every request can be filtered and grouped by, beside its labels.
const (
	ByModel    = "model"
	ByEndpoint = "endpoint"
	ByInstance = "instance"
)

// BuiltInNames lists those.
func BuiltInNames() []string { return []string{ByModel, ByEndpoint, ByInstance} }

// Query chooses requests. Its zero value takes all.
type Query struct {
	// Since and Until bound the window; zero is no bound. A request is in it if it started in it.
	Since, Until time.Time
	// Live makes it a window onto a running proxy, whose long streams would otherwise never be in a
	// short one. It then has every request that was open in it, and the TTFTs that ended in it.
	Live bool
	// Where holds the value that a request must have for each name.
	Where map[string]string
	// By holds the names to group by, each on its own.
	By []string
	// ByLabels groups by every label as well.
	ByLabels bool
}

// AddConditions adds filters of the form NAME=VALUE. An empty value takes the requests that have none.
func (q *Query) AddConditions(conditions []string) error {
	for _, condition := range conditions {
		name, value, found := strings.Cut(condition, "=")
		if before, twice := q.Where[name]; !found || name == "" {
			return fmt.Errorf("%q is not NAME=VALUE, such as team=chat", condition)
		} else if twice && before != value {
			return fmt.Errorf("%s cannot be both %q and %q", name, before, value)
		}
		q.Where[name] = value
	}
	return nil
}

// CheckNames returns an error if a name to filter or group by is not among the known ones.
func CheckNames(names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("no request has a label %q; there are %q (a proxy takes labels with --label)", name, known)
		}
	}
	return nil
}

// PlainID returns the trace's id if a whole traceparent is given, and else the id as it is.
func PlainID(id string) string { return cmp.Or(measure.TraceID([]byte(id)), id) }

// Takes reports whether the query selects a request.
func (q Query) Takes(r *timing.Record) bool {
	return q.inWindow(r) && q.matches(sourceOf(r), r.Outcome)
}

func (q Query) inWindow(r *timing.Record) bool {
	switch {
	case !q.Until.IsZero() && !r.Time.Before(q.Until):
		return false
	case !q.Live:
		return !r.Time.Before(q.Since)
	default:
		return r.Outcome == "" || !offset(r, r.Duration).Before(q.Since)
	}
}

// Matches reports whether requests of a source have all the values in where.
func (s Source) Matches(where map[string]string) bool {
	return Query{Where: where}.matches(s, timing.OK)
}

func (q Query) matches(s Source, outcome timing.Outcome) bool {
	for name, want := range q.Where {
		if s.Value(name) != want && (name != ByModel || !s.mayBeAnyModel(outcome)) {
			return false
		}
	}
	return true
}

// offset is the time at which a request was that many milliseconds old, or its start if that is unknown.
func offset(r *timing.Record, ms *float64) time.Time {
	if ms == nil {
		return r.Time
	}
	return r.Time.Add(time.Duration(*ms * float64(time.Millisecond)))
}

// Source is what many requests have in common.
type Source struct {
	Model, Endpoint, Instance string
	Labels                    map[string]string
}

func sourceOf(r *timing.Record) Source { return Source{r.Model, r.Endpoint, r.Instance, r.Labels} }

// Value returns what the requests have under a name, or "".
func (s Source) Value(name string) string {
	switch name {
	case ByModel:
		return s.Model
	case ByEndpoint:
		return s.Endpoint
	case ByInstance:
		return s.Instance
	default:
		return s.Labels[name]
	}
}

// mayBeAnyModel is true of a request that failed before a reply named its model. Leaving it out of
// a model's figures would hide the failure.
func (s Source) mayBeAnyModel(outcome timing.Outcome) bool {
	return s.Model == "" && outcome != timing.OK && outcome != ""
}
