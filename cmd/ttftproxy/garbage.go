package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// collectNearBudget is for the commands that read records, which make much garbage beside what they keep.
// It collects seldom while memory is far under a budget, and keeps to that budget until the records outgrow it.
var collectNearBudget = sync.OnceFunc(func() {
	debug.SetGCPercent(400)
	limitMemory()
})

func limitMemory() {
	const budget = 350e6
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(int64(max(budget, 1.05*float64(live[0].Value.Uint64()))))
	runtime.AddCleanup(new(*int), func(struct{}) { limitMemory() }, struct{}{}) // after the next collection
}
