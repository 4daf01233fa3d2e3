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

// slice is how long work may go on before the sockets that are ready get their turn.
const slice = 150 * time.Microsecond

var (
	begun atomic.Bool
	epoch = time.Now()
	last  atomic.Int64 // when a turn last ended, from epoch
	yield = sync.OnceValue(newYield)

	garbage = newCollector()
)

// BeginPacing turns the pauses on.
func BeginPacing() { begun.Store(true) }

// Pause lets the relay run, if a slice has passed since it last did. No lock that a request needs may be held.
func Pause() {
	if begun.Load() && time.Since(epoch)-time.Duration(last.Load()) > slice {
		yield()()
		last.Store(int64(time.Since(epoch)))
	}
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
