package replay

import (
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	keptPrompts = 256
	blockTokens = 16 // of vLLM's prefix cache, by default
	// longestPrompt bounds what a record can make us send.
	longestPrompt = 1 << 22
)

// author makes up prompts of common words. One that was partly cached begins as an earlier one did.
type author struct {
	random  *rand.Rand
	earlier []prompt

	mu     sync.Mutex
	counts map[string]wordCount // by endpoint
}

type prompt struct {
	text            text
	endpoint, model string
	ready           time.Duration
}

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

// write returns a request's prompt. Calls must be in the order of the requests.
func (a *author) write(r Request) (t text) {
	a.mu.Lock()
	template, perWord := a.counts[r.Endpoint].line()
	a.mu.Unlock()
	count := min(max(1, int(math.Round((float64(r.Prompt)-template)/perWord))), longestPrompt)
	// About half of a template comes before the text. The cache serves whole blocks, so this aims at the middle of one.
	if shared := int((float64(r.Cached) + blockTokens/2 - template/2) / perWord); r.Cached >= blockTokens && shared > 0 {
		t = a.start(r, min(shared, count-1))
	}
	t = append(t, passage{a.random.Uint64(), count - t.words()})
	if len(a.earlier) == keptPrompts {
		a.earlier = slices.Delete(a.earlier, 0, 1)
	}
	a.earlier = append(a.earlier, prompt{t, r.Endpoint, r.Model, r.Ready})
	return t
}

// start returns the first words of the latest prompt that has as many and has been computed, or else the nearest to that.
func (a *author) start(r Request, count int) text {
	var best text
	have := 0
	for _, computed := range []bool{true, false} {
		for _, p := range slices.Backward(a.earlier) {
			if words := min(count, p.text.words()); p.endpoint == r.Endpoint && p.model == r.Model && (p.ready <= r.At) == computed && words > have {
				best, have = p.text, words
			}
		}
	}
	return best.first(have)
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

// first returns a new text of the first words.
func (t text) first(words int) (start text) {
	for _, p := range t {
		p.words = min(p.words, words)
		if p.words > 0 {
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
			r.unread, r.left = word(r.random), r.left-1
			p[n], n = ' ', n+1
		}
		copied := copy(p[n:], r.unread)
		r.unread, n = r.unread[copied:], n+copied
	}
	return n, nil
}
