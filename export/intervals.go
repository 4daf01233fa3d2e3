package export

import (
	"cmp"
	"sync"
	"time"

	"ttftproxy/internal/record"
)

// intervals makes one engine line of all the fetches in a period, so that history and the record file
// do not depend on who scrapes. The periods are fixed to the clock.
type intervals struct {
	period time.Duration // 0 makes a line of each fetch

	mu      sync.Mutex
	last    *record.Engine // the last line that was complete
	pending *record.Engine
}

// addFetch takes a fetch, and returns the lines that it completes. One in which nothing happened is left out.
func (in *intervals) addFetch(r *record.Engine) (complete []*record.Engine) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.pending != nil && (r.Restarted || r.Up != in.pending.Up) {
		complete = in.complete(complete)
	}
	in.pending = r.After(in.pending)
	if in.last == nil || in.period == 0 || r.Restarted || !r.Time.Truncate(in.period).Equal(in.last.Time.Truncate(in.period)) {
		complete = in.complete(complete)
	}
	return complete
}

// endPeriod returns the line of a period that is not over, if anything happened in it.
func (in *intervals) endPeriod() []*record.Engine {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.complete(nil)
}

// Unfinished returns that line too, and leaves it open.
func (in *intervals) Unfinished() []*record.Engine {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.pending == nil || !busy(in.pending) {
		return nil
	}
	return []*record.Engine{in.pending}
}

// RecentTokens returns how many tokens the engine has counted since the last period but one, or nil if that is unknown.
func (in *intervals) RecentTokens(now time.Time) *float64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	recent := in.last
	if in.pending != nil {
		recent = in.pending.After(in.last)
	}
	if recent == nil || recent.OutputTokens == nil || now.Sub(recent.Time) > 2*in.period {
		return nil
	}
	return new(*recent.OutputTokens + *cmp.Or(recent.PromptTokens, new(0.0)))
}

func (in *intervals) complete(lines []*record.Engine) []*record.Engine {
	before, r := in.last, in.pending
	if r == nil {
		return lines
	}
	in.last, in.pending = r, nil
	if before == nil || before.Up != r.Up || before.Engines != r.Engines || r.Restarted || busy(r) || busy(before) {
		return append(lines, r)
	}
	return lines
}

func busy(r *record.Engine) bool {
	for _, v := range []*float64{r.Running, r.Waiting, r.Steps, r.OutputTokens} {
		if v != nil && *v > 0 {
			return true
		}
	}
	return r.TTFT != nil || r.EdgeITL != nil
}
