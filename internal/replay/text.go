package replay

import (
	"io"
	"math/rand/v2"
)

// text is a recipe for a prompt. The words are made as they are sent, so a prompt of any length takes next to no memory.
type text []passage

// passage is some words that follow from a seed.
type passage struct {
	seed  uint64
	words int
}

func (t text) words() (n int) {
	for _, p := range t {
		n += p.words
	}
	return n
}

// first returns a new text of the first words.
func (t text) first(words int) (start text) {
	for _, p := range t {
		if p.words = min(p.words, words); p.words > 0 {
			start, words = append(start, p), words-p.words
		}
	}
	return start
}

// reader returns the words, each after a space.
func (t text) reader() io.Reader {
	readers := make([]io.Reader, len(t))
	for i, p := range t {
		readers[i] = &wordReader{random: rand.New(rand.NewPCG(p.seed, 0)), left: p.words}
	}
	return io.MultiReader(readers...)
}

func (t text) bytes() int64 {
	n, _ := io.Copy(io.Discard, t.reader()) // neither end can fail
	return n
}

type wordReader struct {
	random *rand.Rand
	left   int
	unread string // of the current word
}

func (r *wordReader) Read(p []byte) (n int, _ error) {
	for n < len(p) {
		if r.unread == "" {
			if r.left == 0 {
				return n, io.EOF
			}
			r.unread, r.left = Word(r.random), r.left-1
			p[n], n = ' ', n+1
		}
		copied := copy(p[n:], r.unread)
		r.unread, n = r.unread[copied:], n+copied
	}
	return n, nil
}
