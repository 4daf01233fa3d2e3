package store

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/record"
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

// Other stands for the values beyond a bound.
const Other = "other"

// Query chooses requests. Its zero value takes all.
type Query struct {
	// Since and Until bound the window; zero is no bound. A request is in it if it started in it.
	Since, Until time.Time
	// WhileOpen is for what goes on at a time, which a long stream is a part of. The window then has every request
	// that was open in it, and the TTFTs that ended in it.
	WhileOpen bool
	// AndRunning adds the requests that are still running, whenever they started, so that none that hangs drops out of view.
	AndRunning bool
	// Where holds the value that a request must have for each name.
	Where map[string]string
	// Outcome is the one that a request must have had, or "running", or Failed for any failure.
	Outcome string
	// By holds the names to group by, each on its own. Without any, it is every label.
	By []string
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

// Narrows reports whether the query may leave a request out.
func (q Query) Narrows() bool {
	return len(q.Where) > 0 || !q.Since.IsZero() || !q.Until.IsZero() || q.Outcome != ""
}

// Text is as in "team chat, since 2026-01-31T09:00:00Z", and empty if neither labels nor times are given.
func (q Query) Text() string {
	parts := []string{LabelText(q.Where)}
	if !q.Since.IsZero() {
		parts = append(parts, "since "+q.Since.UTC().Format(time.RFC3339))
	}
	if !q.Until.IsZero() {
		parts = append(parts, "until "+q.Until.UTC().Format(time.RFC3339))
	}
	return strings.TrimPrefix(strings.Join(parts, ", "), ", ")
}

// Takes reports whether the query selects a request.
func (q Query) Takes(r *record.Request) bool {
	kind := kindOf(r)
	return q.inWindow(Millis(r.Time), Millis(r.End()), r.Outcome) && q.matches(r.Outcome, func(name string) string {
		if value, builtIn := kind.value(name); builtIn {
			return value
		}
		return r.Labels[name]
	})
}

func (q Query) inWindow(start, end float64, outcome record.Outcome) bool {
	switch {
	case outcome == "" && (q.WhileOpen || q.AndRunning):
		return q.Overlaps(start, math.Inf(1))
	case q.WhileOpen:
		return q.Overlaps(start, end)
	default:
		return q.Overlaps(start, start)
	}
}

// Overlaps reports whether some of a stretch, on the rows' scale, is in the window.
func (q Query) Overlaps(from, to float64) bool {
	return to >= Millis(q.Since) && (q.Until.IsZero() || from < Millis(q.Until))
}

// TakesInstance reports whether the query is about a proxy, among others or alone.
func (q Query) TakesInstance(instance string) bool {
	return cmp.Or(q.Where[ByInstance], instance) == instance
}

func (q Query) matches(outcome record.Outcome, value func(name string) string) bool {
	if q.Outcome != "" && q.Outcome != cmp.Or(string(outcome), record.RunningKind) && (q.Outcome != Failed || !outcome.Failed()) {
		return false
	}
	for name, want := range q.Where {
		// A request that failed before a reply named its model may be of any. Leaving it out would hide the failure.
		got := value(name)
		if anyModel := name == ByModel && got == "" && outcome != record.OK && outcome != ""; got != want && !anyModel {
			return false
		}
	}
	return true
}

func (k *Kind) value(name string) (value string, builtIn bool) {
	switch name {
	case ByModel:
		return k.Model, true
	case ByEndpoint:
		return k.Endpoint, true
	case ByInstance:
		return k.Instance, true
	default:
		return "", false
	}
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
