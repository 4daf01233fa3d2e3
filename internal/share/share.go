// Package share lets any number of watchers cost as much as one. It imports only the standard library.
package share

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Results works out one result at a time, and gives it to all who ask the same for a while.
type Results struct {
	now      func() time.Time
	maxBytes int
	turn     chan struct{}

	mu    sync.Mutex
	kept  map[string]result
	bytes int
}

type result struct {
	body    []byte
	expires time.Time
}

// New returns Results that keep at most that many bytes.
func New(now func() time.Time, maxBytes int) *Results {
	return &Results{now: now, maxBytes: maxBytes, turn: make(chan struct{}, 1), kept: map[string]result{}}
}

// Get returns the result for a key, which must not be changed. If there is none younger than lasting, it
// waits for its turn and calls work. An error is not kept.
func (r *Results) Get(ctx context.Context, key string, lasting time.Duration, work func() ([]byte, error)) ([]byte, error) {
	if body, ok := r.find(key); ok {
		return body, nil
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if body, ok := r.find(key); ok {
		return body, nil
	}
	body, err := work()
	if err == nil {
		r.keep(key, result{body, r.now().Add(lasting)})
	}
	return body, err
}

func (r *Results) find(key string) ([]byte, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, ok := r.kept[key]
	return found.body, ok && r.now().Before(found.expires)
}

func (r *Results) keep(key string, fresh result) {
	const overhead = 1024 // also bounds the number of results
	size := func(key string, of result) int { return overhead + len(key) + cap(of.body) }
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	maps.DeleteFunc(r.kept, func(old string, of result) bool {
		drop := old == key || !now.Before(of.expires) || r.bytes+size(key, fresh) > r.maxBytes
		if drop {
			r.bytes -= size(old, of)
		}
		return drop
	})
	if size(key, fresh) <= r.maxBytes {
		r.kept[key], r.bytes = fresh, r.bytes+size(key, fresh)
	}
}
