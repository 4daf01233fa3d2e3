//go:build !linux

package budget

import "time"

// newYield sleeps, which leaves the scheduler nothing to do but look at the network.
func newYield() func() { return func() { time.Sleep(shortestSlice) } }
