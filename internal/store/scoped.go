package store

import (
	"cmp"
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
	all.hide(s.scope)
	return all.Select(all.Query), lines.Joined(all.Table).within(s.scope), nil
}

// hide gives a finished table a scope.
func (t *Table) hide(scope Query) {
	t.Scope = scope
	for _, r := range slices.Concat(t.Worked, t.Open).Each() {
		whole := cmp.Or(t.hops.into[r.number], r)
		outcome := t.Kind(whole).Outcome
		r.hidden = !scope.inWindow(whole.Start, whole.End(), outcome) || !scope.matches(outcome, func(name string) string { return t.Value(whole, name) })
	}
}

// within drops the requests and steps that are outside a scope, in place.
func (l Lines) within(scope Query) Lines {
	for _, records := range []*[]*record.Request{&l.Requests, &l.Slow, &l.Running} {
		*records = slices.DeleteFunc(*records, func(r *record.Request) bool { return !scope.Takes(r) })
	}
	l.Ledger = slices.DeleteFunc(l.Ledger, func(r *record.Ledger) bool { return !scope.TakesLedger(r) })
	return l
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
