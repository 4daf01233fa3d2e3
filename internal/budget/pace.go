package budget

import (
	"cmp"
	"io"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Long work gives way to the relay. Go lets a goroutine run for 10 ms before it looks at the network again, and
// runtime.Gosched does not make it look sooner. So whatever serves a watcher, or writes the ledger, pauses between its
// pieces: through the iterators, sorts, readers and writers here, or where it has none, by Pause and Rest.
//
// Like the scheduler this is one for the process. Until BeginPacing is called it does nothing, so the commands and the
// tests pay nothing and stay free of clocks.

// Work may go on for a slice before the sockets that are ready get their turn. If their last turn was long, the core is
// full, and each token waits that long anyway. The slice is then a part of that turn, or work would never get done.
const (
	shortestSlice, longestSlice = 150 * time.Microsecond, 10 * time.Millisecond
	turnPerSlice                = 4
	// The core is taken to stay full for this many such turns.
	turnsAhead = 8
)

var (
	begun atomic.Bool
	epoch = time.Now()
	clock = func() time.Duration { return time.Since(epoch) }
	yield = sync.OnceValue(newYield)

	slice, sliceEnd, fullUntil atomic.Int64
	relayed                    atomic.Bool // since the slice began
	pausing                    sync.Mutex  // so that one piece of work goes on after each turn

	garbage = newCollector()
)

// BeginPacing turns the pauses on.
func BeginPacing() { begun.Store(true) }

// Relaying is called by the relay for each read. Work that has waited meanwhile, or has another core, owes it no turn.
func Relaying() {
	if !relayed.Load() { // a store each time would pass the cache line from core to core
		relayed.Store(true)
	}
}

// Pause lets the relay run, if a slice has passed since it last did. No lock that a request needs may be held.
func Pause() {
	if !begun.Load() || clock() < time.Duration(sliceEnd.Load()) {
		return
	}
	if !relayed.Load() {
		pausing.Lock()
		defer pausing.Unlock()
		before := clock()
		yield()()
		turn := clock() - before
		slice.Store(int64(min(turn/turnPerSlice, longestSlice)))
		fullUntil.Store(int64(clock() + turnsAhead*turn))
	} else if clock() > time.Duration(fullUntil.Load()) {
		slice.Store(0)
	}
	relayed.Store(false)
	sliceEnd.Store(int64(clock() + max(time.Duration(slice.Load()), shortestSlice)))
}

// Rest is Pause for long work that no request waits for. On one core it also waits while garbage is collected.
func Rest() {
	if begun.Load() && oneCore() {
		garbage.await()
	}
	Pause()
}

// Paced is slices.All with rests, for a loop whose rounds take about a microsecond.
func Paced[S ~[]E, E any](items S) iter.Seq2[int, E] {
	return func(yield func(int, E) bool) {
		for i, item := range items {
			if i%64 == 63 {
				Rest()
			}
			if !yield(i, item) {
				return
			}
		}
	}
}

// SortFunc is slices.SortFunc with rests.
func SortFunc[S ~[]E, E any](items S, compare func(a, b E) int) {
	calls := 0
	slices.SortFunc(items, func(a, b E) int {
		if calls++; calls%1024 == 0 {
			Rest()
		}
		return compare(a, b)
	})
}

// Sort is slices.Sort with rests.
func Sort[S ~[]E, E cmp.Ordered](items S) {
	if begun.Load() {
		SortFunc(items, cmp.Compare)
	} else {
		slices.Sort(items) // several times as fast
	}
}

// PacedReader makes a library's parser pause.
type PacedReader struct{ io.Reader }

func (r PacedReader) Read(p []byte) (int, error) {
	Pause()
	return r.Reader.Read(p[:min(len(p), 16<<10)])
}

// PacedWriter makes a library's encoder pause, or its compressor.
type PacedWriter struct{ io.Writer }

func (w PacedWriter) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		var n int
		Pause()
		n, err = w.Writer.Write(p[:min(len(p), 16<<10)])
		written, p = written+n, p[n:]
	}
	return written, err
}
