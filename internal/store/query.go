// Package store holds records for analysis, and answers one kind of query on them: a window, a
// filter and groups. The API, the live page and the commands all go through a Table, whether the
// records come from files or from what the proxy has in memory. It imports timing and stats.
package store

import (
	"cmp"
	"fmt"
	"maps"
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

// Failed stands for every outcome but success and a client that left.
const Failed = "failed"

// Query chooses requests. Its zero value takes all.
type Query struct {
	// Since and Until bound the window; zero is no bound. A request is in it if it started in it.
	Since, Until time.Time
	// Live makes it a window onto a running proxy, whose long streams would otherwise never be in a
	// short one. It then has every request that was open in it, and the TTFTs that ended in it.
	Live bool
	// Where holds the value that a request must have for each name.
	Where map[string]string
	// Outcome is the one that a request must have had, or RunningKind, or Failed for any failure.
	Outcome string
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
	return q.inWindow(r) && q.matches(SourceOf(r), r.Outcome)
}

func (q Query) inWindow(r *timing.Record) bool {
	switch {
	case !q.Until.IsZero() && !r.Time.Before(q.Until):
		return false
	case !q.Live:
		return !r.Time.Before(q.Since)
	default:
		return r.Outcome == "" || !End(r).Before(q.Since)
	}
}

// overlaps reports whether some of a stretch, on the rows' scale, is in the window.
func (q Query) overlaps(from, to float64) bool {
	return to >= Millis(q.Since) && (q.Until.IsZero() || from < Millis(q.Until))
}

// Matches reports whether requests of a source have all the values in where.
func (s Source) Matches(where map[string]string) bool {
	return Query{Where: where}.matches(s, timing.OK)
}

// TakesInstance reports whether the query is about a proxy, among others or alone.
func (q Query) TakesInstance(instance string) bool {
	return cmp.Or(q.Where[ByInstance], instance) == instance
}

func (q Query) matches(s Source, outcome timing.Outcome) bool {
	if q.Outcome != "" && q.Outcome != cmp.Or(string(outcome), RunningKind) && (q.Outcome != Failed || !outcome.Failed()) {
		return false
	}
	for name, want := range q.Where {
		if s.Value(name) != want && (name != ByModel || !s.mayBeAnyModel(outcome)) {
			return false
		}
	}
	return true
}

// End is when a request ended, or how far a running one has got.
func End(r *timing.Record) time.Time { return offset(r, r.Duration) }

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

// Sender returns who is behind the requests: their labels, and if asked for their model.
func (s Source) Sender(byModel bool) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, s.Labels)
	if byModel && s.Model != "" {
		labels[ByModel] = s.Model
	}
	return labels
}

// SourceOf returns a request's.
func SourceOf(r *timing.Record) Source { return Source{r.Model, r.Endpoint, r.Instance, r.Labels} }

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
