package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Habits are what a server does with every request.
type Habits struct {
	// Lag is how long after a step's end its first tick is read.
	Lag time.Duration
	// Depth is how many steps a request takes from the end of its wait to its first token, if nothing
	// holds it up: 1, or 2 if each step is planned while the one before runs. It is 0 until known.
	Depth int
	// Steady says that most requests take just that many.
	Steady bool
}

// The lags that are considered, and what is assumed before any has shown: 3 ms, within a factor of two.
const (
	lagSpacing = 250 * time.Microsecond
	lagCount   = 48
	priorLag   = 3 * time.Millisecond
)

// Learner finds a server's habits in its requests' passages.
//
// No step's true end is ever seen. But a request whose headers came a margin before a boundary was
// seen has caught that boundary if the margin exceeds the lag, and has else taken a step more than
// usual. So each request that came near a boundary bounds the lag from one side.
type Learner struct {
	evidence [lagCount]float64 // log likelihood of each lag
	depths   [4]float64        // fading counts of the depths 0, 1, 2 and more, of requests that came far from a boundary
	lag      time.Duration     // 0 until there is evidence
}

// Learn takes a passage that has reached its first chunk.
func (l *Learner) Learn(p Passage) {
	if p.inexact || p.blurred || p.steps == 0 {
		return
	}
	h, margin := l.Habits(), p.margins[0]
	if margin > max(2*h.Lag, min(p.Step/3, lagSpacing*lagCount)) {
		for i := range l.depths {
			l.depths[i] *= 0.98
		}
		l.depths[min(p.depth(), len(l.depths)-1)]++
	}
	extra := p.depth() - h.Depth
	if h.Depth > 0 && margin < min(p.Step/2, lagSpacing*lagCount) && (extra == 0 || extra == 1) {
		l.weigh(margin, extra == 1)
	}
}

func (l *Learner) weigh(margin time.Duration, missed bool) {
	var total, weighted float64
	for i := range l.evidence {
		lag := time.Duration(i+1) * lagSpacing
		// Each step's lag varies, and a request may take a step more for other reasons, such as a queue.
		miss := 0.1 + 0.88/(1+math.Exp(float64(margin-lag)/float64(lagJitter+lag/10)))
		if !missed {
			miss = 1 - miss
		}
		l.evidence[i] = 0.995*l.evidence[i] + math.Log(miss)
	}
	best := slices.Max(l.evidence[:])
	for i, e := range l.evidence {
		lag := float64(time.Duration(i+1) * lagSpacing)
		doublings := math.Log2(lag / float64(priorLag))
		weight := math.Exp(e-best-doublings*doublings/2) / lag
		total, weighted = total+weight, weighted+weight*lag
	}
	l.lag = time.Duration(weighted / total).Round(10 * time.Microsecond)
}

// Habits returns what has been learnt.
func (l *Learner) Habits() Habits {
	h := Habits{Lag: cmp.Or(l.lag, priorLag)}
	one, two := l.depths[1], l.depths[2]
	if one+two < 2.5 {
		return h
	}
	// A queue or a long prompt only ever adds steps.
	h.Depth = 2
	if 3*one > one+two {
		h.Depth = 1
	}
	h.Steady = l.depths[h.Depth] >= 0.7*(one+two+l.depths[3])
	return h
}

// blurs reports whether a step is too short to be timed. The lag varies by about its own length, however short that was of late.
func (h Habits) blurs(step time.Duration) bool { return step < 2*max(h.Lag, priorLag) }
