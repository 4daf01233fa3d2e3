package feed

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/timing"
)

// Scraper fetches vLLM's /metrics for scrapes and for the join, one fetch at a time.
type Scraper struct {
	client *Client
	meter  *timing.Meter
	log    *zap.Logger

	mu      sync.Mutex
	current *fetch
	failure error        // of the last fetch
	claim   budget.Claim // for the size of its metrics; owned by the fetch
	state   string       // only for logging changes; owned by the fetch
}

type fetch struct {
	done    chan struct{}
	metrics *Metrics
}

// NewScraper returns a Scraper that reports each fetch to meter.
func NewScraper(client *Client, meter *timing.Meter, log *zap.Logger) *Scraper {
	return &Scraper{client: client, meter: meter, log: log}
}

// Fetch returns fresh metrics, or nil if there are none by the end of ctx. Concurrent callers share a fetch.
func (s *Scraper) Fetch(ctx context.Context) *Metrics {
	s.mu.Lock()
	f := s.current
	if f == nil {
		f = &fetch{done: make(chan struct{})}
		s.current = f
		go s.run(context.WithoutCancel(ctx), f)
	}
	s.mu.Unlock()
	select {
	case <-f.done:
		return f.metrics
	case <-ctx.Done():
		return nil
	}
}

func (s *Scraper) run(ctx context.Context, f *fetch) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("recovered from a panic", zap.Any("panic", p), zap.Stack("stack"))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.current = nil
		close(f.done)
	}()
	s.meter.BeginFetch(time.Now())
	metrics, err := s.client.Metrics(ctx)
	s.mu.Lock()
	s.failure = err
	s.mu.Unlock()
	if err != nil {
		s.meter.EndFetch(time.Now(), nil)
		if s.changed("down") {
			s.log.Warn("cannot read vLLM's metrics; the gap and the step clock wait for them", zap.Error(err))
		}
		return
	}
	snapshot := metrics.Snapshot(engine.VLLM().Series)
	s.meter.EndFetch(time.Now(), snapshot)
	f.metrics = metrics
	s.claim.Set(s.client.Budget, metrics.bytes)
	if snapshot.Engines == 0 && !metrics.OpenMetrics && s.changed("bare") {
		s.log.Warn("the upstream's metrics have no vllm:time_to_first_token_seconds; is --disable-log-stats set?")
	} else if snapshot.Engines > 0 && s.changed("up") {
		s.log.Info("reading vLLM's metrics", zap.Strings("models", snapshot.Models), zap.Int("engines", snapshot.Engines))
	}
}

// Failure returns why the last fetch failed, or nil.
func (s *Scraper) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *Scraper) changed(state string) bool {
	state, s.state = s.state, state
	return state != s.state
}

// Poll fetches at once, and then as each period of the clock begins, until ctx ends.
func (s *Scraper) Poll(ctx context.Context, period time.Duration) {
	for ctx.Err() == nil {
		s.Fetch(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(time.Now().Truncate(period).Add(period))):
		}
	}
}
