package proxy

import (
	"slices"
	"sync"

	"ttftproxy/internal/budget"
)

// The hashing of a prompt may be this many pieces behind its upload, which is a megabyte. Then the upload waits.
const hashedPiece, mostUnhashed = 32 << 10, 32

var unhashed = sync.Pool{New: func() any { return new([hashedPiece]byte) }}

// hashing reads the prompt in a body that has been passed on. That takes a few times as long as passing it on, so for a
// body that comes in several reads it runs beside the upload, and the engine does not wait for it.
type hashing struct {
	queue   chan []byte // nil until it runs beside the upload
	running sync.WaitGroup
	ended   bool // the whole body has come
	gaveUp  bool // some of it was left out, for lack of memory
}

// hash takes what one read brought of the body.
func (x *exchange) hash(payloads [][]byte, last bool) {
	h := &x.hashing
	if h.queue == nil && (last || !x.measured.ReadsPrompt()) {
		x.measured.readPrompt(payloads...)
		if last {
			x.measured.endPrompt(true)
		}
		return
	}
	if h.queue == nil {
		queue := make(chan []byte, mostUnhashed)
		h.queue = queue
		h.running.Go(func() { x.hashQueued(queue) })
	}
	for part := range slices.Chunk(joined(payloads), hashedPiece) {
		if h.gaveUp = h.gaveUp || !x.server.opts.Budget.Take(hashedPiece, budget.Prompts); !h.gaveUp {
			h.queue <- append(unhashed.Get().(*[hashedPiece]byte)[:0], part...)
		}
	}
	if h.ended = last; last {
		close(h.queue)
	}
}

func (x *exchange) hashQueued(queue <-chan []byte) {
	for data := range queue {
		x.server.hashers <- struct{}{}
		budget.Pause()
		x.measured.readPrompt(data)
		<-x.server.hashers
		unhashed.Put((*[hashedPiece]byte)(data[:hashedPiece]))
		x.server.opts.Budget.Add(-hashedPiece)
	}
	if x.hashing.ended {
		x.measured.endPrompt(!x.hashing.gaveUp)
	}
}

// awaitHashing is called once the upload has stopped.
func (x *exchange) awaitHashing() {
	h := &x.hashing
	if h.queue != nil && !h.ended {
		close(h.queue)
	}
	h.running.Wait()
}

// joined copies only if a read had several chunks.
func joined(payloads [][]byte) []byte {
	if len(payloads) == 1 {
		return payloads[0]
	}
	return slices.Concat(payloads...)
}
