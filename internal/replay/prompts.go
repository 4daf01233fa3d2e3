package replay

import (
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
)

// longestPrompt bounds what a record can make us send.
const longestPrompt = 1 << 22

// author makes up prompts of common words. Each begins with as much of an earlier one as the recorded one did.
type author struct {
	seed    uint64
	written []outline // one for each request so far

	mu     sync.Mutex
	counts map[string]wordCount // by endpoint
}

// outline is a prompt in words. The first are those of its parent, and the rest follow from its own place.
type outline struct{ parent, shared, words int32 }

// wordCount learns from the replies how many tokens some words make, since no request may be sent just to
// find out. A template adds some, and a tokenizer may split a word.
type wordCount struct{ n, words, tokens, wordsSquared, product float64 }

func (c wordCount) line() (template, perWord float64) {
	if c.n == 0 {
		return 0, 1
	}
	perWord = 1
	if spread := c.wordsSquared - c.words*c.words/c.n; spread > 100 {
		perWord = min(max((c.product-c.words*c.tokens/c.n)/spread, 0.2), 10)
	}
	return (c.tokens - perWord*c.words) / c.n, perWord
}

func (a *author) learn(endpoint string, words, tokens int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	c, w, t := a.counts[endpoint], float64(words), float64(tokens)
	a.counts[endpoint] = wordCount{c.n + 1, c.words + w, c.tokens + t, c.wordsSquared + w*w, c.product + w*t}
}

// write returns a request's prompt. It must be called for each request, in order.
func (a *author) write(r Request) (t text) {
	a.mu.Lock()
	template, perWord := a.counts[r.Endpoint].line()
	a.mu.Unlock()
	inWords := func(tokens float64) int32 { return int32(min(max(0, math.Round(tokens/perWord)), longestPrompt)) }
	own := outline{parent: int32(r.Parent), words: max(1, inWords(float64(r.Prompt)-template))}
	if r.Shared > 0 { // about half of a template comes before the text
		own.shared = min(inWords(float64(r.Shared)-template/2), own.words-1, a.written[r.Parent].words)
	}
	a.written = append(a.written, own)
	for i, upTo := int32(len(a.written)-1), own.words; upTo > 0; i = a.written[i].parent {
		if from := a.written[i].shared; upTo > from {
			t, upTo = append(t, passage{a.seed + uint64(i), int(upTo - from)}), from
		}
	}
	slices.Reverse(t)
	return t
}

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
			r.unread, r.left = word(r.random), r.left-1
			p[n], n = ' ', n+1
		}
		copied := copy(p[n:], r.unread)
		r.unread, n = r.unread[copied:], n+copied
	}
	return n, nil
}
