package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Check returns an error if there is no request to analyse.
func (s *Selection) Check() error {
	names := append(slices.Sorted(maps.Keys(s.Query.Where)), s.Query.By...)
	if err := CheckNames(names, s.Names()); err != nil && len(s.All) > 0 {
		return err
	}
	switch selected := len(s.Rows) + len(s.Running); {
	case s.Summed && selected+s.Older.Ended > 0:
		return nil
	case selected > s.nameless() || (selected > 0 && len(s.Rows) == len(s.All)):
		return nil
	case len(s.All) > 0:
		return fmt.Errorf("none of the %d requests matches --since, --until, --model and --where; the latest is from %s%s",
			len(s.All), Time(s.All[len(s.All)-1].Start).Format(time.RFC3339), s.unmatchedValues())
	default:
		return errors.New(strings.Join(append([]string{"there are no requests"}, s.Warnings...), "; "))
	}
}

// unmatchedValues lists some values that there are, for each filter whose own no request has.
func (s *Selection) unmatchedValues() (text string) {
	const listed = 12
	for _, name := range slices.Sorted(maps.Keys(s.Query.Where)) {
		values := map[string]bool{}
		for _, r := range s.All.Each() {
			values[s.Value(r, name)] = true
		}
		if some := slices.Sorted(maps.Keys(values)); !values[s.Query.Where[name]] {
			text += fmt.Sprintf("; values of %s include %q", name, some[:min(len(some), listed)])
		}
	}
	return text
}

// nameless counts the requests that are selected for a model without having one.
func (s *Selection) nameless() int {
	model := s.Query.Where[ByModel]
	if model == "" {
		return 0
	}
	selected := len(s.Rows) + len(s.Running)
	if s.Summed {
		selected += s.Older.Ended
	}
	return selected - s.Count(func(k *Kind) string { return k.Model })[model]
}

// Notes returns all that a reader should know of how the records were read.
func (s *Selection) Notes() []string {
	notes := append([]string{}, s.Warnings...)
	note := func(count int, format string, args ...any) {
		if count > 0 {
			notes = append(notes, fmt.Sprintf(format, append([]any{count}, args...)...))
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(s.strangers)) {
		note(s.strangers[kind], "skipped %d lines of the kind %.40q, which this release does not know", kind)
	}
	note(s.nameless(), "%d requests failed before a reply named their model, or were not read, and are counted for this one")
	note(s.twice, "%d records were there twice, and are counted once")
	note(s.unlabelled, "%d labels are left out, since the records have over %d names of labels", mostLabels)
	if gone := s.Gone(); !gone.IsZero() {
		notes = append(notes, "most requests from before "+gone.Format(time.RFC3339)+" are left out: even their totals are no longer held")
	}
	if s.older.sums != nil {
		for _, name := range s.older.blind {
			notes = append(notes, fmt.Sprintf("by %q, all requests are under other: it has too many values to be told apart in totals. A filter on it works", name))
		}
		return notes
	}
	if name := s.blindTo(); name != "" {
		all := s.Select(Query{Since: s.Query.Since, Until: s.Query.Until})
		note(all.Older.Ended, "%d older requests are left out: they are kept only in totals, and %q has too many values to be told apart in those", name)
	}
	for _, name := range s.older.blind {
		note(s.Older.Ended, "by %[2]q, %[1]d older requests are under other: it has too many values to be told apart in totals", name)
	}
	return notes
}

// Gone returns the time before which even the totals are gone, or zero if that is before the window.
func (s *Selection) Gone() time.Time {
	if !s.older.begins.After(s.Query.Since) {
		return time.Time{}
	}
	return s.older.begins
}

// Complete reports whether the figures are of every request that the query selects.
func (s *Selection) Complete() bool {
	return s.Gone().IsZero() && (s.blindTo() == "" || s.older.lost < Millis(s.Query.Since))
}
