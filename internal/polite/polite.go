// Package polite makes long work give way to the relay. Go lets a goroutine run for 10 ms before it looks
// at the network again, and runtime.Gosched does not make it look sooner. So whatever serves a watcher, or
// writes the ledger, calls Pause or Rest between its pieces.
//
// Like the scheduler it is one for the process. Until Begin is called it does nothing, so the commands and
// the tests pay nothing and stay free of clocks.
package polite

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// slice is how long work may go on before the sockets that are ready get their turn.
const slice = 150 * time.Microsecond

var (
	begun atomic.Bool
	epoch = time.Now()
	last  atomic.Int64 // when a turn last ended, from epoch
	yield = sync.OnceValue(newYield)

	garbage = newCollector()
)

// Begin turns the package on.
func Begin() { begun.Store(true) }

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

// Each is Rest for the i-th round of a loop whose rounds take under a microsecond.
func Each(i int) {
	if i%64 == 63 {
		Rest()
	}
}

// PauseEach is Each for a loop that must not wait for the collector: one that keeps time, or frees memory.
func PauseEach(i int) {
	if i%64 == 63 {
		Pause()
	}
}

// Compare makes a sort rest.
func Compare[T any](compare func(a, b T) int) func(a, b T) int {
	calls := 0
	return func(a, b T) int {
		if calls++; calls%1024 == 0 {
			Rest()
		}
		return compare(a, b)
	}
}

// Reader makes a library's parser pause.
type Reader struct{ io.Reader }

func (r Reader) Read(p []byte) (int, error) {
	Pause()
	return r.Reader.Read(p[:min(len(p), 16<<10)])
}

// Writer makes a library's encoder pause, or its compressor.
type Writer struct{ io.Writer }

func (w Writer) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		var n int
		Pause()
		n, err = w.Writer.Write(p[:min(len(p), 16<<10)])
		written, p = written+n, p[n:]
	}
	return written, err
}
