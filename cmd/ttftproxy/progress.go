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

// progress draws a bar while its Reader is read. What is read within a moment gets none.
type progress struct {
	io.Reader
	out        io.Writer
	size, read int64 // size is 0 if unknown
	now        func() time.Time
	next       time.Time
	drawn      bool
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	p.read += int64(n)
	if now := p.now(); !now.Before(p.next) {
		if !p.next.IsZero() {
			p.draw()
		}
		p.next = now.Add(200 * time.Millisecond)
	}
	return n, err
}

func (p *progress) draw() {
	const width = 30
	p.drawn = true
	if p.size == 0 {
		fmt.Fprintf(p.out, "\rreading %d MB", p.read/1e6)
		return
	}
	done := min(1, float64(p.read)/float64(p.size))
	fmt.Fprintf(p.out, "\rreading [%-*s] %3.0f%%", width, strings.Repeat("#", int(done*width)), 100*done)
}

func (p *progress) clear() {
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
