package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// collectNearBudget is for the commands that read records. It collects seldom while the heap is far under a budget, and
// keeps to that budget until the records outgrow it.
var collectNearBudget = sync.OnceFunc(setHeapGoal)

func setHeapGoal() {
	const budget, leastPercent, mostPercent = 350e6, 2, 400
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	bytes := float64(live[0].Value.Uint64() + 1)
	debug.SetGCPercent(int(min(max(100*(budget/bytes-1), leastPercent), mostPercent)))
	// The limit only has free memory given back. Within a tenth of it, Go would collect without a pause.
	debug.SetMemoryLimit(int64(max(1.06*budget, 1.12*bytes)))
	runtime.AddCleanup(new(*int), func(struct{}) { setHeapGoal() }, struct{}{}) // after the next collection
}
