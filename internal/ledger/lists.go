package ledger

import (
	"slices"
	"sync"
)

// inbox takes items from any goroutine, which never waits while they are read. It has one reader at a time.
type inbox[T any] struct {
	mu           sync.Mutex
	items, spare []T
}

func (in *inbox[T]) put(item T) (waiting int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.items = append(in.items, item)
	return len(in.items)
}

// take returns all that is waiting. The reader clears the slice when done, and the next take uses it again.
func (in *inbox[T]) take() []T {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.items, in.spare = in.spare[:0], in.items
	return in.spare
}

// keepLatest appends to a list of at most so many items, which drops the oldest once it is full.
func keepLatest[T any](items []T, item T, most int) []T {
	if len(items) == most {
		items = slices.Delete(items, 0, 1)
	}
	return append(items, item)
}
