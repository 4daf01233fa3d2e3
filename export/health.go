package export

import (
	"net/http"
	"sync"
	"time"

	"ttftproxy/internal/record"
)

// healthMemory is how long a failure counts. After that a replica that gets no traffic is worth another try.
const healthMemory = 30 * time.Second

// health is the sink that knows whether the latest requests failed, by the server's fault.
type health struct {
	record.Discard

	mu       sync.Mutex
	failures [8]time.Time // a ring of the latest requests: when each failed, or zero
	count    int
}

func (h *health) Ended(r *record.Request) {
	byClient := r.Outcome == record.ClientGone || (r.Status >= 400 && r.Status < 500 && r.Status != http.StatusTooManyRequests)
	if r.ID == "" || byClient {
		return
	}
	var failed time.Time
	if r.Outcome.Failed() {
		failed = r.End()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures[h.count%len(h.failures)], h.count = failed, h.count+1
}

// Failing reports whether most of the latest requests failed.
func (e *Exporter) Failing(now time.Time) bool {
	h := e.health
	h.mu.Lock()
	defer h.mu.Unlock()
	recent := 0
	for _, at := range h.failures {
		if now.Sub(at) < healthMemory {
			recent++
		}
	}
	return 2*recent > min(h.count, len(h.failures))
}
