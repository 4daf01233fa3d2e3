package main

import (
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/config"
)

// memoryBudget is limits.memory, or else the default as far as it fits the container.
func memoryBudget(cfg *config.Config) *budget.Budget {
	if cfg.Limits.Memory > 0 {
		return budget.New(int(cfg.Limits.Memory))
	}
	total := uint64(budget.Default)
	if limit, err := memlimit.FromCgroup(); err == nil && limit > 0 {
		total = max(budget.Least, min(total, limit/4*3)) // the kernel's buffers for the sockets count against it too
	}
	return budget.New(int(total))
}

// tuneProcess does what is one for the whole process, and so no part of a service.
func tuneProcess(b *budget.Budget) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(b.Heap()))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200) // each collection delays tokens, and the limit bounds the garbage
	}
	budget.BeginPacing()
}
