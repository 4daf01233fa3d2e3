package store

import (
	"context"
	"slices"

	"ttftproxy/internal/record"
)

// Scoped shows only what is within a scope, as a Table with that Scope does. The source must make a new table for each answer.
func Scoped(source Source, scope Query) Source {
	if !scope.Narrows() {
		return source
	}
	return scoped{source, scope}
}

type scoped struct {
	Source
	scope Query
}

func (s scoped) Select(ctx context.Context, q Query) (*Selection, Lines, error) {
	return s.confine(s.Source.Select(ctx, q))
}

func (s scoped) Around(ctx context.Context, id string) (*Selection, Lines, error) {
	return s.confine(s.Source.Around(ctx, id))
}

func (s scoped) confine(all *Selection, lines Lines, err error) (*Selection, Lines, error) {
	if err != nil {
		return nil, lines, err
	}
	t := all.Table
	t.Scope = s.scope
	for _, r := range slices.Concat(t.All, t.Open).Each() {
		r.hidden = !s.scope.inWindow(r.Start, r.End(), t.Kind(r).Outcome) || !s.scope.matches(t.Kind(r).Outcome, func(name string) string { return t.Value(r, name) })
	}
	for _, records := range []*[]*record.Request{&lines.Requests, &lines.Slow, &lines.Running} {
		*records = slices.DeleteFunc(*records, func(r *record.Request) bool { return !s.scope.Takes(r) })
	}
	lines.Ledger = slices.DeleteFunc(lines.Ledger, func(r *record.Ledger) bool { return !s.scope.TakesLedger(r) })
	return t.Select(all.Query), lines, nil
}

// List has no table to tell which of the requests that a record names are within the scope, so it names none.
func (s scoped) List(ctx context.Context, q Query, l Listing) ([]*record.Request, int, error) {
	requests, total, err := s.Source.List(ctx, q, l)
	empty := NewTable(s.scope).Finish()
	for i, r := range requests {
		requests[i] = empty.Confine(r)
	}
	return requests, total, err
}
