package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/record"
)

// A Shared's table serves for this many times as long as it took to make, so a small fleet's is always fresh.
const tableLasts = 4

// Shared is the Source of a Memory that several proxies' lines are inserted into. Joining those takes long, so
// its questions share one table.
type Shared struct {
	recent Recent
	scope  Query
	now    func() time.Time

	mu      sync.Mutex
	made    loaded
	tiers   []olderTotals // as they were then, the finest first
	expires time.Time
}

// NewShared takes a memory that is still empty. It shows only what is within a scope.
func NewShared(recent Recent, scope Query, now func() time.Time) *Shared {
	recent.Memory.ofFleet = true
	return &Shared{recent: recent, scope: scope, now: now}
}

// since returns the table with the finest totals that reach back to a time.
func (s *Shared) since(from time.Time) loaded {
	s.mu.Lock()
	defer s.mu.Unlock()
	if began := s.now(); !began.Before(s.expires) {
		s.made, s.tiers = loaded{}, nil // so that both are not held
		table, lines := s.recent.Memory.table(time.Time{}, s.recent.Running(), func(all *totals) olderTotals {
			s.tiers = all.everyTier()
			return s.tiers[0]
		})
		table.hide(s.scope)
		s.made = loaded{table, lines.Joined(table).within(s.scope)}
		s.expires = s.now().Add(tableLasts * s.now().Sub(began))
	}
	table := *s.made.table
	table.Warnings = slices.Clip(table.Warnings)
	for _, table.older = range s.tiers {
		if !table.older.begins.After(from) {
			break
		}
	}
	return loaded{&table, s.made.lines}
}

func (all *totals) everyTier() (tiers []olderTotals) {
	for _, t := range all.tiers[:len(all.tiers)-1] {
		if t.floor < 0 { // it has dropped nothing
			break
		}
		tiers = append(tiers, all.since(time.UnixMilli(t.floor*t.length.Milliseconds())))
	}
	return append(tiers, all.since(time.Time{}))
}

// Select implements Source.
func (s *Shared) Select(ctx context.Context, q Query) (*Selection, Lines, error) {
	return s.since(q.Since).Select(ctx, q)
}

// Around implements Source.
func (s *Shared) Around(ctx context.Context, _ string) (*Selection, Lines, error) {
	return s.Select(ctx, Query{Since: never})
}

// List implements Source.
func (s *Shared) List(ctx context.Context, q Query, l Listing) ([]*record.Request, int, error) {
	return s.since(never).List(ctx, q, l)
}

// Labels implements Source.
func (s *Shared) Labels(ctx context.Context) ([]string, error) { return s.recent.Labels(ctx) }
