package admin

import (
	"context"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/budget"
)

// Restoring takes a fifth of a core at most. At full speed it would use up a container's CPU limit, and the relay would be stopped with it.
const restoreWork, restoreSleep = 500 * time.Microsecond, 2 * time.Millisecond

// Restore takes the history back from the record file. It returns when that is done, or ctx ends.
func (p *Routes) Restore(ctx context.Context) {
	earlier := p.proxy.Earlier
	if earlier == nil || len(earlier.Contents) == 0 {
		return
	}
	defer earlier.Close()
	began, woke := time.Now(), time.Now()
	done, err := p.proxy.Memory.Restore(ctx, earlier.Contents, p.proxy.Now(), p.proxy.Budget, func() {
		if budget.Rest(); time.Since(woke) > restoreWork {
			time.Sleep(restoreSleep)
			woke = time.Now()
		}
	})
	fields := []zap.Field{zap.Int("requests", done.Requests), zap.Int("skipped_lines", done.Skipped), zap.Duration("took", time.Since(began).Round(time.Millisecond))}
	if err == nil {
		p.proxy.Log.Info("took the history back from the record file", fields...)
	} else if ctx.Err() == nil {
		p.proxy.Log.Warn("took only part of the history back from the record file", append(fields, zap.Error(err))...)
	}
}
