package admin

import (
	"context"
	"maps"
	"sync"
	"time"
)

// results lets any number of watchers cost as much as one. It is not x/sync's single flight, because it works on one
// key at a time, which bounds the memory, and never gives a watcher an answer that was begun before it asked.
type results struct {
	now      func() time.Time
	maxBytes int
	turn     chan struct{}

	mu    sync.Mutex
	kept  map[string]result
	bytes int
	begun int // how often work has been
}

type result struct {
	body    []byte
	number  int // in the order of their beginning
	expires time.Time
}

// newResults returns Results that keep at most that many bytes.
func newResults(now func() time.Time, maxBytes int) *results {
	return &results{now: now, maxBytes: maxBytes, turn: make(chan struct{}, 1), kept: map[string]result{}}
}

// Get returns the result for a key, which must not be changed. That is one that still lasts, or one that was
// begun after this call, by it or by another. An error is not kept. work says how long its result lasts.
func (r *results) Get(ctx context.Context, key string, work func() (body []byte, lasting time.Duration, err error)) ([]byte, error) {
	r.mu.Lock()
	asked := r.begun
	r.mu.Unlock()
	if body, ok := r.find(key, asked); ok {
		return body, nil
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if body, ok := r.find(key, asked); ok {
		return body, nil
	}
	r.mu.Lock()
	r.begun++
	number := r.begun
	r.mu.Unlock()
	body, lasting, err := work()
	if err == nil {
		r.keep(key, result{body, number, r.now().Add(lasting)})
	}
	return body, err
}

func (r *results) find(key string, after int) ([]byte, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, ok := r.kept[key]
	return found.body, ok && (found.number > after || r.now().Before(found.expires))
}

func (r *results) keep(key string, fresh result) {
	const overhead = 4 << 10 // also bounds the number of results
	// Those who waited for a result take it at once, so one that is this old is of no more use.
	const stale = 5 * time.Second
	size := func(key string, of result) int { return overhead + len(key) + cap(of.body) }
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	maps.DeleteFunc(r.kept, func(old string, of result) bool {
		drop := old == key || now.Sub(of.expires) > stale || r.bytes+size(key, fresh) > r.maxBytes
		if drop {
			r.bytes -= size(old, of)
		}
		return drop
	})
	r.kept[key], r.bytes = fresh, r.bytes+size(key, fresh) // even one that is too large, until the next
}
