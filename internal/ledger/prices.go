package ledger

import (
	"math"
	"time"

	"ttftproxy/internal/model"
)

const (
	keptSamples = 256
	// enoughSamples is how many make a fit that a stray one cannot spoil.
	enoughSamples = 6
	// What is assumed until this server has shown its own.
	bytesPerToken = 4
	tokenPrice    = 100 * time.Microsecond
)

// size is how large a prompt is, and what it cost if that was seen clearly. It outlives its request
// as a sample.
type size struct {
	bytes          float64
	prompt, cached int // or negative
	cost           time.Duration
	sampled        bool
}

// prices is the cost model that the ledger fits as it runs: what a prompt takes, by its size.
type prices struct {
	timed   []*size // the latest whose cost was seen
	counted []*size // the latest whose tokens were reported
	stale   int     // changes since the last fit
	prompts model.Curve
	bytes   model.Curve // tokens, by a request's bytes
}

// measure takes what is known by now of a prompt's size.
func (p *prices) measure(s *size, f Facts) {
	newCount := f.Prompt > 0 && s.prompt <= 0
	s.bytes, s.prompt, s.cached = float64(f.Bytes), f.Prompt, f.Cached
	if newCount {
		p.counted = keepLatest(p.counted, s, keptSamples)
		p.changed()
	}
}

func (p *prices) add(s *size, cost time.Duration) {
	s.cost = cost
	if !s.sampled {
		s.sampled, p.timed = true, keepLatest(p.timed, s, keptSamples)
		p.changed()
	}
}

func (p *prices) forgetCosts() {
	for _, s := range p.timed {
		s.sampled = false
	}
	p.timed, p.prompts = nil, model.Curve{}
}

func (p *prices) settled() bool { return len(p.timed) >= enoughSamples }

// changed fits again once an eighth of the samples are new.
func (p *prices) changed() {
	p.stale++
	if 8*p.stale < max(len(p.timed), len(p.counted)) && len(p.timed) > enoughSamples {
		return
	}
	p.stale = 0
	var points []model.Point
	for _, s := range p.counted {
		points = append(points, model.Point{X: s.bytes, Y: float64(s.prompt)})
	}
	p.bytes = model.FitCurve(points)
	points = points[:0]
	for _, s := range p.timed {
		points = append(points, model.Point{X: p.tokens(s), Y: float64(s.cost)})
	}
	p.prompts = model.FitCurve(points)
}

// guessedTokens is a prompt's length by its request's bytes, or 0 if it was reported.
func (p *prices) guessedTokens(s *size) int {
	if s.prompt > 0 {
		return 0
	}
	return int(math.Round(tokensIn(p.bytes, s.bytes)))
}

func tokensIn(byBytes model.Curve, bytes float64) float64 {
	if !byBytes.Known() {
		return math.Floor(bytes / bytesPerToken)
	}
	return byBytes.At(bytes)
}

// tokens is how many of a prompt's tokens had to be computed. It is at least 1.
func (p *prices) tokens(s *size) float64 {
	return float64(max(1, p.guessedTokens(s), s.prompt-max(0, s.cached)))
}

func (p *prices) of(s *size) time.Duration {
	if !p.prompts.Known() {
		return time.Duration(p.tokens(s)) * tokenPrice
	}
	return time.Duration(p.prompts.At(p.tokens(s)))
}

func (p *prices) high(s *size) time.Duration { return time.Duration(p.prompts.High(p.tokens(s))) }

// covers reports whether prompts of about that size have been timed, so that its price can be relied on.
func (p *prices) covers(s *size) bool {
	return len(p.timed) >= enoughSamples/2 && p.prompts.Covers(p.tokens(s))
}

// seedPrices looks ahead for samples that need no prices to be read: a stream's gap in which just one
// prompt was done. They give the first steps prices to be written with. Under --stream-interval they
// are the only samples, since no step is seen whole.
func (l *Ledger) seedPrices() {
	for _, b := range l.books {
		if b.end == Never && len(b.marks) < keptPlain {
			continue // the usual gap is not yet known
		}
		for ; b.seeded < len(b.marks); b.seeded++ {
			m := b.marks[b.seeded]
			if m.Gap == 0 || (l.prices.settled() && l.stride == 1) {
				continue
			}
			if r := l.onlyPromptIn(b, m); r != nil {
				l.prices.add(r.size, max(0, m.Gap-time.Duration(l.stride)*b.plain.guess))
			}
		}
	}
}

// onlyPromptIn returns the request whose prompt was all the prompt work in a mark's gap, or nil.
func (l *Ledger) onlyPromptIn(b *book, m Mark) (only *Request) {
	step := b.plain.guess
	from := m.End - m.Gap
	for r := range l.present(b, m.End-step) {
		switch {
		case r.Chunk < from+step/2, r.startsUnseen() && r.arrival() < from-3*step: // done before
		case r.Chunk > m.Last && r.arrival() > m.End-2*step: // too late for it
		case only != nil || r.Chunk > m.Last || r.arrival() < from-4*step: // that one may have begun earlier
			return nil
		default:
			only = r
		}
	}
	return only
}

// plainStep follows the length of a step without prompt work. It grows with the sequences and their
// context, so it is taken from the latest such steps, with a slope for sequences that came or went since.
type plainStep struct {
	guess  time.Duration // the clock's, until there are some
	recent []model.Point // lengths, by sequences
	slope  model.Slope
	spread float64 // of recent about the estimate
}

const keptPlain = 15

func (p *plainStep) add(length time.Duration, sequences int) {
	point := model.Point{X: float64(sequences), Y: float64(length)}
	off := (length - p.at(sequences)).Abs()
	if off < length/4 {
		p.slope.Add(point)
	}
	// Steps towards the median distance, which no outlier moves.
	if float64(off) > p.spread {
		p.spread = max(p.spread*1.05, float64(length)/50)
	} else {
		p.spread /= 1.05
	}
	p.recent = keepLatest(p.recent, point, keptPlain)
}

// at is 0 if no step has been seen at all.
func (p *plainStep) at(sequences int) time.Duration {
	if len(p.recent) < keptPlain/3 {
		return p.guess
	}
	var lengths [keptPlain]float64
	slope := p.slope.Value()
	for i, point := range p.recent {
		lengths[i] = point.Y + slope*(float64(sequences)-point.X)
	}
	return max(time.Millisecond, time.Duration(model.Median(lengths[:len(p.recent)])))
}

// noise is how much longer than usual a step can be without any prompt work.
func (p *plainStep) noise(plain time.Duration) time.Duration {
	return max(time.Duration(5*p.spread), plain/8, time.Millisecond)
}
