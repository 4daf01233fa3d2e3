package timing

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"iter"
)

const (
	// inflaterBytes is the memory of a decompressor: its window, its tables and its stack.
	inflaterBytes = 64 << 10
	// A body may grow to mostRatio times its size, after its first freeBytes. Streams grow about twentyfold.
	// One that grows more would keep the relay from its other streams.
	mostRatio, freeBytes = 200, 1 << 20
)

// decompressors are by Content-Encoding.
var decompressors = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
}

func openGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// inflater decompresses a body as its pieces pass. Go's decompressors pull their input, so one runs as a
// coroutine, which yields each piece of text, and nil when it wants more input.
type inflater struct {
	next    func() ([]byte, bool)
	stop    func()
	yield   func([]byte) bool
	input   []byte
	in, out int
	broken  bool
}

func newInflater(open func(io.Reader) (io.Reader, error)) *inflater {
	f := new(inflater)
	f.next, f.stop = iter.Pull(func(yield func([]byte) bool) {
		f.yield = yield
		text, err := open(f)
		for buffer := make([]byte, 2<<10); err == nil; {
			var n int
			if n, err = text.Read(buffer); n > 0 && !yield(buffer[:n]) {
				return
			}
		}
		f.broken = !errors.Is(err, io.EOF)
	})
	return f
}

// feed gives take all the text that a piece completes. It reports false if the body cannot be read on.
func (f *inflater) feed(piece []byte, take func(text []byte)) bool {
	f.input, f.in = piece, f.in+len(piece)
	for text, _ := f.next(); text != nil; text, _ = f.next() {
		if f.out += len(text); f.out > freeBytes+mostRatio*f.in {
			return false
		}
		take(text)
	}
	return !f.broken
}

// Read gives the decompressor its input.
func (f *inflater) Read(p []byte) (int, error) {
	for len(f.input) == 0 {
		if !f.yield(nil) {
			return 0, io.ErrClosedPipe
		}
	}
	n := copy(p, f.input)
	f.input = f.input[n:]
	return n, nil
}
