// Package timing turns what passes the proxy into records: a stopwatch for each request, and the joins with the
// engine's own figures. It is pure: it is told every instant, and imports no network, metrics or logging package.
package timing

import (
	"math"
	"time"

	"ttftproxy/internal/ledger"
)

// never marks an offset or a length that is not known, and forever an instant that has not come.
const (
	never   = ledger.Never
	forever = ledger.Forever
)

// millis converts to milliseconds, to the microsecond.
func millis(d time.Duration) float64 {
	return float64(d.Round(time.Microsecond).Microseconds()) / 1e3
}

func known(d time.Duration) *float64 {
	if d < 0 {
		return nil
	}
	return new(millis(d))
}

func fromMillis(ms float64) time.Duration {
	return time.Duration(math.Round(ms*1e3)) * time.Microsecond
}

// hundredths converts to milliseconds with two decimals, which is finer than anything inferred is known.
func hundredths(d time.Duration) float64 { return math.Round(float64(d)/1e4) / 100 }
