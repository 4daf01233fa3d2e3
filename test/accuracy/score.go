package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/test/tape"
)

const tableHead = `| Situation | Spans | Streams | TTFT | Largest phase | With both figures | step_wait error | first_step error | Out by half a step | Prompt work right | Joined | Why absent |
|---|---|---|---|---|---|---|---|---|---|---|---|`

// truth is what the engine logged of itself.
type truth struct {
	steps   []demo.Step
	spans   []record.Span
	tokenMs float64 // what a prompt token costs
}

type score struct {
	streams, both, placed, far, joined, misjoined, broken, unexplained int
	caused, rightWork                                                  int // streams with causes, and those whose prompt work is within 10 ms or 15%
	ttft, waitErrors, stepErrors                                       []float64
	phases                                                             map[string]float64 // their sums
	reasons                                                            map[string]int
}

func (t truth) score(records []*record.Request, verbose bool) *score {
	own, spans := map[string]demo.Step{}, map[string]record.Span{}
	for _, step := range t.steps {
		for _, id := range step.FirstToken {
			own[id] = step
		}
	}
	for _, span := range t.spans {
		spans[span.RequestID] = span
	}
	s := &score{reasons: map[string]int{}, phases: map[string]float64{}}
	for _, r := range records {
		if s.streams++; r.TTFT == nil || !addsUp(r) {
			s.broken++
			continue
		}
		s.ttft = append(s.ttft, *r.TTFT)
		for name, ms := range r.Phases.All {
			s.phases[name] += ms
		}
		span, step := spans[r.ResponseID], own[r.ResponseID]
		if r.Engine != nil && r.Engine.Source == "span" {
			if s.joined++; math.Abs(*r.Engine.TTFT-span.TTFT.Seconds()*1e3) > 0.002 {
				s.misjoined++
			}
		}
		wait, running := t.wait(r, step, span)
		length := (step.End - step.Start) * 1e3
		s.compare(r, wait, running, length)
		s.compareWork(r, t.promptWork(r, step.Engine))
		if verbose {
			fmt.Printf("in flight %3d  wait %8s true %8.2f of %7.2f  first step %8s true %7.2f  %s\n",
				r.InFlight, show(r.Phases.StepWait), wait, running, show(r.FirstStep), length, r.StepClock)
		}
	}
	return s
}

func show(ms *float64) string {
	if ms == nil {
		return "-"
	}
	return fmt.Sprintf("%.2f", *ms)
}

func addsUp(r *record.Request) bool {
	var sum float64
	for _, ms := range r.Phases.All {
		if sum += ms; ms < 0 {
			return false
		}
	}
	return math.Abs(sum-*r.TTFT) <= 0.01
}

func unixSeconds(r *record.Request, ms float64) float64 {
	return float64(r.Time.UnixMicro())/1e6 + ms/1e3
}

func headersAt(r *record.Request) float64 {
	return unixSeconds(r, *r.Phases.Receive+*r.Phases.Forward+*r.Phases.Frontend)
}

// wait returns how long a request truly waited for a running step after its headers, and that
// step's length. The engine took the request in its span's queue and prefill time before its own
// step ended, and it does that only at the end of a step, or at once when idle. Without a span, it
// is taken to have done so at the first end after the headers.
func (t truth) wait(r *record.Request, own demo.Step, span record.Span) (wait, length float64) {
	headers := headersAt(r)
	steps := slices.DeleteFunc(slices.Clone(t.steps), func(s demo.Step) bool { return s.Engine != own.Engine })
	after := func(at float64) int { return sort.Search(len(steps), func(i int) bool { return steps[i].End >= at }) }
	i := after(headers)
	if span.RequestID != "" {
		taken := own.End - span.Prefill.Seconds() - span.Queue.Seconds()
		i = after(taken)
		if i > 0 && (i == len(steps) || taken-steps[i-1].End < steps[i].End-taken) {
			i--
		}
	}
	step := steps[i]
	if step.End <= own.Start {
		wait = max(0, step.End-headers) * 1e3
	}
	return wait, (step.End - step.Start) * 1e3
}

// promptWork is all that the engine did for prompts between a request's headers and its first token.
func (t truth) promptWork(r *record.Request, engine int) (ms float64) {
	for _, step := range t.steps {
		if within := min(step.End, unixSeconds(r, *r.TTFT)) - max(step.Start, headersAt(r)); within > 0 && step.Engine == engine {
			ms += float64(step.PrefillTokens) * t.tokenMs * within / (step.End - step.Start)
		}
	}
	return ms
}

func (s *score) compareWork(r *record.Request, want float64) {
	if c := r.Causes; c != nil && c.OwnPrompt != nil {
		s.caused++
		if math.Abs(*c.OwnPrompt+*c.OtherPrompts-want) <= max(10, 0.15*want) {
			s.rightWork++
		}
	}
}

func (s *score) compare(r *record.Request, wait, running, length float64) {
	var far bool
	if r.Phases.StepWait != nil {
		off := math.Abs(*r.Phases.StepWait - wait)
		s.waitErrors, far = append(s.waitErrors, off), off > running/2
	}
	if r.FirstStep != nil {
		off := math.Abs(*r.FirstStep - length)
		s.stepErrors, far = append(s.stepErrors, off), far || off > length/2
	}
	if far {
		s.far++
	}
	if r.Phases.StepWait != nil || r.FirstStep != nil {
		s.placed++
	}
	switch {
	case r.Phases.StepWait != nil && r.FirstStep != nil:
		s.both++
	case r.StepClock == "":
		s.unexplained++
	default:
		s.reasons[r.StepClock]++
	}
}

func (s *score) largestPhase() string {
	return slices.MaxFunc(slices.Sorted(maps.Keys(s.phases)), func(a, b string) int { return cmp.Compare(s.phases[a], s.phases[b]) })
}

func (s *score) row(name string, spans bool) string {
	median := func(errors []float64) string {
		if len(errors) > 0 {
			return fmt.Sprintf("%.1f ms", tape.Median(errors))
		}
		return "–"
	}
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(s.reasons)) {
		reasons = append(reasons, fmt.Sprintf("%s %d", reason, s.reasons[reason]))
	}
	joined := "–"
	if spans {
		joined = fmt.Sprint(s.joined)
	}
	return fmt.Sprintf("| %s | %s | %d | %.0f ms | %s | %.0f%% | %s | %s | %d of %d | %d of %d | %s | %s |",
		name, onOff(spans), s.streams, stats.Mean(s.ttft), s.largestPhase(), 100*float64(s.both)/float64(s.streams),
		median(s.waitErrors), median(s.stepErrors), s.far, s.placed, s.rightWork, s.caused, joined, strings.Join(reasons, ", "))
}

func (s *score) check(want situation, spans bool) error {
	var missed []error
	expect := func(ok bool, problem string) {
		if !ok {
			missed = append(missed, errors.New(problem))
		}
	}
	expect(s.streams > 0 && s.broken == 0, "some phases are negative or do not add up to TTFT")
	expect(s.unexplained == 0, "a figure is absent without a reason")
	expect(!want.covered || 10*s.both >= 9*s.streams, "fewer than 90% of streams have both figures")
	expect(!want.covered || 10*s.rightWork >= 9*s.streams, "fewer than 90% of streams have the right prompt work")
	expect(len(s.waitErrors) == 0 || tape.Median(s.waitErrors) <= 2.5, "the median error of step_wait is above 2.5 ms")
	expect(len(s.stepErrors) == 0 || tape.Median(s.stepErrors) <= 2, "the median error of first_step_ms is above 2 ms")
	expect(20*s.far <= s.placed, "more than 5% are out by half a step")
	expect(!spans || (100*s.joined >= 99*s.streams && s.misjoined == 0), "fewer than 99% are joined, or one is joined to the wrong span")
	expect(want.dominant == "" || s.largestPhase() == want.dominant, want.dominant+" is not the largest phase")
	return errors.Join(missed...)
}
