package analysis

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/phase"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// PhaseChange is the change in one phase's mean.
type PhaseChange struct {
	Name   string  `json:"name"`
	Before float64 `json:"before_ms"`
	After  float64 `json:"after_ms"`
	Change float64 `json:"change_ms"`
}

// comparePhases returns the phases, those that moved most first. One that the two sides know for
// different shares of their requests is merged into engine, where it would otherwise seem to move.
func comparePhases(before, after *data) []PhaseChange {
	sides, changes := [2]map[string]float64{waterfall(before.Rows, 0).Phases, waterfall(after.Rows, 0).Phases}, []PhaseChange{}
	if len(sides[0]) == 0 || len(sides[1]) == 0 {
		return changes
	}
	differs := func(p phase.Phase) bool {
		of := func(r *store.Row) stats.Value { return r.Phases[p] }
		return math.Abs(before.share(of)-after.share(of)) > 0.1
	}
	var merged []string
	if differs(phase.Prefill) {
		merged = []string{"queue", "prefill", "other"}
	}
	for _, side := range sides {
		for _, name := range merged {
			move(side, name, "engine")
		}
		if _, split := side["other"]; differs(phase.StepWait) && split {
			move(side, "step_wait", "other")
		} else if differs(phase.StepWait) {
			move(side, "step_wait", "engine")
		}
	}
	for _, name := range timing.PhaseNames() {
		a, inBefore := sides[0][name]
		if b, inAfter := sides[1][name]; inBefore || inAfter {
			changes = append(changes, PhaseChange{name, stats.Round(a), stats.Round(b), stats.Round(b - a)})
		}
	}
	slices.SortStableFunc(changes, func(a, b PhaseChange) int { return cmp.Compare(math.Abs(b.Change), math.Abs(a.Change)) })
	return changes
}

func move(phases map[string]float64, from, to string) {
	if ms, ok := phases[from]; ok {
		phases[to] += ms
		delete(phases, from)
	}
}
