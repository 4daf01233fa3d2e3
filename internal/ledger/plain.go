package ledger

import (
	"time"

	"ttftproxy/internal/model"
)

// plainStep follows the length of a step without prompt work. It drifts as replies grow, so it is taken from the latest
// such steps, each corrected for the sequences and the context that came or went since.
type plainStep struct {
	guess  time.Duration // the clock's, until there are some
	recent []timedStep
	slopes model.Slopes
	spread float64 // of recent about the estimate
}

type timedStep struct {
	work model.Work
	ms   float64
}

const keptPlain = 15

func (p *plainStep) add(length time.Duration, work model.Work) {
	off := (length - p.at(work)).Abs()
	if off < length/4 {
		p.slopes.Add(work, millis(length))
	}
	// Steps towards the median distance, which no outlier moves.
	if float64(off) > p.spread {
		p.spread = max(p.spread*1.05, float64(length)/50)
	} else {
		p.spread /= 1.05
	}
	p.recent = keepLatest(p.recent, timedStep{work, millis(length)}, keptPlain)
}

// at is 0 if no step has been seen at all.
func (p *plainStep) at(work model.Work) time.Duration {
	if len(p.recent) < keptPlain/3 {
		return p.guess
	}
	var lengths [keptPlain]float64
	costs := p.slopes.Costs()
	for i, step := range p.recent {
		lengths[i] = step.ms + costs.Decode(work) - costs.Decode(step.work)
	}
	return max(time.Millisecond, duration(model.Median(lengths[:len(p.recent)])))
}

// noise is how much longer than usual a step can be without any prompt work.
func (p *plainStep) noise(plain time.Duration) time.Duration {
	return max(time.Duration(5*p.spread), plain/8, time.Millisecond)
}

// The cost model is in milliseconds.

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }
