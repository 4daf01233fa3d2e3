package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress keeps one line up to date on a terminal, and elsewhere writes one now and then. Work that
// is done within a moment gets none.
type progress struct {
	out      io.Writer
	terminal bool
	last     time.Time
}

func newProgress(out io.Writer) *progress { return &progress{out, isTerminal(out), time.Now()} }

func (p *progress) show(now time.Time, text string) {
	period, format := 10*time.Second, "%s\n"
	if p.terminal {
		period, format = 200*time.Millisecond, "\r%s\x1b[K"
	}
	if now.Sub(p.last) >= period {
		p.last = now
		fmt.Fprintf(p.out, format, text)
	}
}

func (p *progress) clear() {
	if p.terminal {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

// readingBar shows how much of its Reader has been read.
type readingBar struct {
	io.Reader
	line       *progress
	size, read int64 // size is 0 if unknown
}

func (r *readingBar) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	r.read += int64(n)
	r.line.show(time.Now(), r.String())
	return n, err
}

func (r *readingBar) String() string {
	const width = 30
	if r.size == 0 {
		return fmt.Sprintf("reading %d MB", r.read/1e6)
	}
	done := min(1, float64(r.read)/float64(r.size))
	return fmt.Sprintf("reading [%-*s] %3.0f%%", width, strings.Repeat("#", int(done*width)), 100*done)
}
