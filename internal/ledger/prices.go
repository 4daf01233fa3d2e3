package ledger

import (
	"slices"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/prompt"
)

const (
	keptSamples = 256
	// enoughSamples is how many make a fit that a stray one cannot spoil.
	enoughSamples = 6
	// stepNoise is how well a step's time beyond a plain one is known, in milliseconds.
	stepNoise = 1.5
)

// prices fits the tariff as the ledger runs.
type prices struct {
	*tariff
	timed []*size // the latest whose cost was seen
	stale int     // changes to those since the last fit

	// pictured is the hits that the picture has expected of late, and confirmed those of them that the engine had.
	pictured, confirmed float64
}

func newPrices() prices { return prices{tariff: &tariff{counter: new(prompt.NewCounter())}} }

// change replaces the tariff by a copy, and returns that.
func (p *prices) change() *tariff {
	p.tariff = new(*p.tariff)
	return p.tariff
}

// noSight is that of a request whose body has not all been read.
var noSight = new(sight)

// measure takes what is known by now of a prompt's size.
func (p *prices) measure(r *Request) {
	s := r.size
	s.refresh()
	s.transferred = r.Transferred
	if s.by = nil; r.Prompt > 0 && s.prompt <= 0 && s.sight != noSight && !s.whole.Partial() {
		p.learn(&s.whole, float64(r.Prompt))
	}
	if s.prompt, s.cached = r.Prompt, r.Cached; s.cached > 0 && !p.zeroOmitted {
		p.change().zeroOmitted = true
	}
}

func (p *prices) learn(s *prompt.Size, tokens float64) {
	counter := *p.counter
	counter.Learn(s, tokens)
	p.change().counter = &counter
	p.stale++
}

func (p *prices) noteCache(f Fetch) {
	if f.Continues || f.HasCache {
		t := p.change()
		t.hasCache, t.cacheKnown, t.block = f.HasCache, true, f.BlockTokens
		p.judgePicture(0, 0)
	}
}

// judgePicture takes the hits that the picture expected of a prompt, and those that it had.
func (p *prices) judgePicture(expected, hits float64) {
	const fading, leastTried, leastConfirmed = 0.95, 5, 0.25
	if expected > 2*pieceTokens {
		p.pictured, p.confirmed = fading*p.pictured+1, fading*p.confirmed+min(1, hits/expected)
	}
	if works := p.hasCache && (p.pictured < leastTried || p.confirmed >= leastConfirmed*p.pictured); works != p.cacheWorks {
		p.change().cacheWorks = works
	}
}

func (p *prices) add(s *size, cost time.Duration) {
	if s.cost = cost; !s.sampled && s.regular() && !s.crowded {
		s.sampled, p.timed = true, keepLatest(p.timed, s, keptSamples)
		p.stale++
		p.refit()
	}
}

// addTogether takes prompts that shared their steps, as all do when clients keep in step, and divides their time by their tokens.
func (p *prices) addTogether(requests []*Request) {
	var cost time.Duration
	var tokens float64
	for _, r := range requests {
		e := p.estimate(r.size)
		if len(requests) < 2 || r.Chunk == Forever || !r.size.regular() || r.size.resumed || e.ceiling > e.price {
			return
		}
		cost, tokens = cost+r.measured, tokens+e.computed
	}
	for _, r := range requests {
		p.add(r.size, time.Duration(float64(cost)*p.estimate(r.size).computed/tokens))
	}
}

// Assume gives the ledger costs to begin with, until it has timed a prompt.
func (l *Ledger) Assume(costs model.Costs) { l.prices.change().costs = &costs }

func (p *prices) forgetCosts() {
	for _, s := range p.timed {
		s.sampled = false
	}
	p.timed, p.change().costs = nil, nil
}

func (p *prices) known() bool { return p.costs != nil }

func (p *prices) settled() bool { return len(p.timed) >= enoughSamples }

// refit fits again once an eighth of the samples may have changed.
func (p *prices) refit() {
	if p.stale == 0 || len(p.timed) == 0 || (8*p.stale < len(p.timed) && p.settled()) {
		return
	}
	var samples, doubtful []model.Sample
	for _, s := range p.timed {
		e := p.estimate(s)
		sample := model.Sample{Steps: []model.Work{model.PromptWork(e.computed, e.hits)}, Ms: []float64{millis(s.cost)}, SizeDoubt: e.doubt}
		if _, reported := p.reportedHits(s); s.resumed && !reported {
			doubtful = append(doubtful, sample)
		} else {
			samples = append(samples, sample)
		}
	}
	var costs model.Costs
	// A prompt that was far quicker than the costs allow was cached.
	factor := func(s model.Sample) float64 { return s.Ms[0] / max(s.Of(costs.Prefill), 1e-6) }
	cached := func(s model.Sample) bool { return factor(s) < 1/farTooMany }
	if len(doubtful) > 0 && len(samples) > 0 {
		costs = model.FitPrompts(samples, stepNoise)
		doubtful = slices.DeleteFunc(doubtful, cached)
	}
	samples = append(samples, doubtful...)
	costs = model.FitPrompts(samples, stepNoise)
	factors, most := []float64{1}, 0.0
	for _, s := range slices.DeleteFunc(samples, cached) {
		factors, most = append(factors, factor(s)), max(most, s.Tokens())
	}
	slices.Sort(factors)
	t := p.change()
	p.stale, t.costs, t.most, t.high = 0, &costs, most, max(1, factors[(len(factors)-1)*9/10])
}

func (p *prices) estimate(s *size) estimate {
	s.refresh()
	if s.by != p.tariff {
		s.estimate, s.by = p.tariff.estimate(s), p.tariff
	}
	return s.estimate
}

func (p *prices) of(s *size) time.Duration { return p.estimate(s).price }

// covers reports whether prompts of about that size have been timed, so that its price can be relied on.
func (p *prices) covers(s *size) bool {
	return len(p.timed) >= enoughSamples/2 && p.known() && p.estimate(s).computed <= 2*p.most && s.regular()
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
