package tape

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// Schedule scores how well the engine's schedule was rebuilt. Errors are in milliseconds.
type Schedule struct {
	// Of the streams that arrived while another was ticking on their engine:
	Placed, WithFirstStep Share

	// Of the figures that were given:
	WaitErrors, StepErrors []float64
	Near                   Share // no figure is out by both half a step and 3 ms

	Prompts Share // of all streams: own_prompt and other_prompts are within 10 ms or 15%
	Culprit Share // of those that one other request cost 100 ms: it is first in waited_for
	AddUp   Share // of all streams: the causes add up to TTFT
}

// Merge adds another tape's score.
func (s *Schedule) Merge(o Schedule) {
	s.WaitErrors, s.StepErrors = append(s.WaitErrors, o.WaitErrors...), append(s.StepErrors, o.StepErrors...)
	for sum, part := range map[*Share]Share{
		&s.Placed: o.Placed, &s.WithFirstStep: o.WithFirstStep, &s.Near: o.Near, &s.Prompts: o.Prompts, &s.Culprit: o.Culprit, &s.AddUp: o.AddUp,
	} {
		sum.Right, sum.Of = sum.Right+part.Right, sum.Of+part.Of
	}
}

// Median is NaN for no errors.
func Median(errors []float64) float64 {
	if len(errors) == 0 {
		return math.NaN()
	}
	return stats.Quantile(slices.Sorted(slices.Values(errors)), 0.5)
}

// ScoreSchedule judges the records of a tape that has the engine's steps. Each miss is described to
// the function, which may be nil.
func (t *Tape) ScoreSchedule(truths []*Truth, records map[int]*record.Request, miss func(string)) (s Schedule) {
	engines := map[int][]Event{}
	for _, e := range t.Events {
		if e.Kind == "step" {
			engines[e.Engine] = append(engines[e.Engine], e)
		}
	}
	for _, truth := range truths {
		r := records[truth.N]
		if r == nil || r.TTFT == nil || len(engines) == 0 {
			continue
		}
		j := judge{&s, engines[truth.Engine], truth, r, miss}
		j.placement(slices.ContainsFunc(truths, func(other *Truth) bool {
			return other.Engine == truth.Engine && other.FirstToken > 0 && other.FirstToken < truth.Head && other.End > truth.Head
		}))
		j.causes(records)
	}
	return s
}

// judge scores one stream against its engine's steps.
type judge struct {
	*Schedule
	steps  []Event
	truth  *Truth
	record *record.Request
	miss   func(string)
}

func (j judge) count(share *Share, right bool, format string, args ...any) {
	share.add(right)
	if !right && j.miss != nil {
		j.miss(fmt.Sprintf("request %d at %.0f ms: ", j.truth.N, j.truth.Head) + fmt.Sprintf(format, args...))
	}
}

func (j judge) placement(ticking bool) {
	r := j.record
	if ticking {
		j.count(&j.Placed, r.Phases.StepWait != nil && r.FirstStep != nil, "not placed: %s", r.StepClock)
		j.WithFirstStep.add(r.FirstStep != nil)
	}
	if r.Phases.StepWait == nil && r.FirstStep == nil {
		return
	}
	own := j.steps[slices.IndexFunc(j.steps, func(e Event) bool { return slices.Contains(e.FirstToken, j.truth.N) })]
	running := j.steps[sort.Search(len(j.steps), func(i int) bool { return j.steps[i].Ms > j.truth.Head })]
	wait := running.Ms - j.truth.Head
	// It had no wait if the engine was idle, and so began the step for it.
	if slices.ContainsFunc(running.Prefill, func(p Prefill) bool { return p.N == j.truth.N }) {
		wait = 0
	}
	near := true
	compare := func(errors *[]float64, got *float64, want float64, step Event) {
		if got != nil {
			off := math.Abs(*got - want)
			*errors, near = append(*errors, off), near && (off <= (step.Ms-step.StartMs)/2 || off <= 3)
		}
	}
	compare(&j.WaitErrors, r.Phases.StepWait, wait, running)
	compare(&j.StepErrors, r.FirstStep, own.Ms-own.StartMs, own)
	j.count(&j.Near, near, "step_wait %.1f for %.1f, first step %.1f for %.1f",
		stats.ValueOf(r.Phases.StepWait), wait, stats.ValueOf(r.FirstStep), own.Ms-own.StartMs)
}

// promptWork is each request's, in the steps between the stream's head and its first token. A step
// that lies partly in that stretch counts in proportion.
func (j judge) promptWork() map[int]float64 {
	work := map[int]float64{}
	for _, step := range j.steps {
		within := min(step.Ms, j.truth.FirstToken) - max(step.StartMs, j.truth.Head)
		for _, p := range step.Prefill {
			work[p.N] += p.Ms * max(0, within) / (step.Ms - step.StartMs)
		}
	}
	return work
}

func (j judge) causes(records map[int]*record.Request) {
	work, c := j.promptWork(), j.record.Causes
	if c == nil {
		c = new(record.Causes)
	}
	var others float64
	culprit := -1
	for n, ms := range work {
		if n != j.truth.N {
			others += ms
			if ms >= 100 && ms > work[culprit] && records[n] != nil {
				culprit = n
			}
		}
	}
	own, other := stats.ValueOf(c.OwnPrompt), stats.ValueOf(c.OtherPrompts)
	within := func(got stats.Value, want float64) bool { return math.Abs(float64(got)-want) <= max(10, 0.15*want) }
	j.count(&j.Prompts, within(own, work[j.truth.N]) && within(other, others),
		"own_prompt %.1f for %.1f, other_prompts %.1f for %.1f; unexplained %.1f", own, work[j.truth.N], other, others, c.Unexplained)

	var sum float64
	for _, ms := range c.All {
		sum += ms
	}
	j.count(&j.AddUp, math.Abs(sum-*j.record.TTFT) < 0.0005, "the causes add up to %.3f of %.3f", sum, *j.record.TTFT)
	if culprit >= 0 {
		waits := j.record.WaitedFor
		j.count(&j.Culprit, len(waits) > 0 && waits[0].ID == records[culprit].ID,
			"waited most for request %d (%s, %.0f ms), and the record says %v", culprit, records[culprit].ID, work[culprit], waits)
	}
}
