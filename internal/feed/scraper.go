package feed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/timing"
)

// Scraper fetches the engine's metrics for scrapes and for the join, one fetch at a time. Unless it was told, it
// also finds out which engine that is.
type Scraper struct {
	client *Client
	meter  *timing.Meter
	log    *zap.Logger
	now    func() time.Time

	flight  singleflight.Group
	last    atomic.Pointer[fetched]
	failure atomic.Pointer[error] // of the last fetch

	// Owned by the fetch:
	claim     budget.Claim // for the size of its metrics
	state     string       // only for logging changes
	dialect   *engine.Dialect
	fixed     bool // the dialect was given
	asked     bool // the upstream has been asked what it is, since it was last away
	drains    bool // reading the metrics empties them
	version   string
	versionOf *float64 // the start of the engine that was asked for it; nil until one has been
}

// NewScraper returns a Scraper that reports each fetch to meter. If that does not know its engine, it is told.
func NewScraper(client *Client, meter *timing.Meter, log *zap.Logger) *Scraper {
	kind := meter.Engine()
	return &Scraper{client: client, meter: meter, log: log, now: time.Now, dialect: engine.OfKind(kind), fixed: kind != engine.UnknownKind}
}

// While scrapes come fast, a fetch serves those that come this long after it began. With the time to answer, that keeps
// them under 50 ms old. The first few of a run each get their own, for a script that scrapes before and after something.
const sharedFor, unshared = 40 * time.Millisecond, 4

// fetched is the result of a fetch. Its metrics are nil if it failed.
type fetched struct {
	began time.Time
	// paid is when the fetches so far would have ended, had each taken sharedFor. It tells how fast they have come.
	paid    time.Time
	metrics *Metrics
}

// Fetch returns the metrics as of now, or nil if there are none by the end of ctx.
func (s *Scraper) Fetch(ctx context.Context) *Metrics { return s.fetchSince(ctx, s.now()) }

// Recent is Fetch for scrapes, which share one if they come fast.
func (s *Scraper) Recent(ctx context.Context) *Metrics {
	now := s.now()
	if last := s.last.Load(); last != nil && now.Sub(last.began) < sharedFor && last.paid.Sub(now) > (unshared-1)*sharedFor {
		return last.metrics
	}
	ctx, cancel := context.WithTimeout(ctx, s.client.Timeout) // for two fetches too
	defer cancel()
	return s.fetchSince(ctx, now.Add(-sharedFor))
}

// fetchSince waits for a fetch that began at a time or later. It takes the one that was under way, if that fails or ctx
// ends during the next: an engine that is slow to answer must not seem down for it.
func (s *Scraper) fetchSince(ctx context.Context, since time.Time) (metrics *Metrics) {
	for {
		select {
		case result := <-s.flight.DoChan("", func() (any, error) { return s.fetchAndKeep(context.WithoutCancel(ctx)), nil }):
			f := result.Val.(*fetched)
			if metrics = f.metrics; metrics == nil || !f.began.Before(since) {
				return metrics
			}
		case <-ctx.Done():
			return metrics
		}
	}
}

func (s *Scraper) fetchAndKeep(ctx context.Context) *fetched {
	f := &fetched{began: s.now()}
	var owed time.Duration
	if before := s.last.Swap(nil); before != nil { // the budget has room for one
		owed = max(0, before.paid.Sub(f.began))
	}
	f.paid, f.metrics = f.began.Add(min(owed+sharedFor, unshared*sharedFor)), s.fetch(ctx)
	s.last.Store(f)
	return f
}

func (s *Scraper) fetch(ctx context.Context) *Metrics {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("recovered from a panic", zap.Any("panic", p), zap.Stack("stack"))
		}
	}()
	s.meter.BeginFetch(time.Now())
	metrics, err := s.read(ctx)
	s.failure.Store(&err)
	edgeOnly := (s.dialect.EdgeOnly() || (err != nil && s.meter.Engine() == engine.BalancerKind)) && !away(err)
	if edgeOnly && s.changed("edge") {
		s.log.Info("only the edge's figures are given for this engine", zap.String("kind", s.dialect.Kind))
	}
	if err != nil {
		s.version, s.versionOf = "", nil
		s.meter.EndFetch(time.Now(), nil)
		if !edgeOnly && s.changed("down") {
			s.log.Warn("cannot read "+s.dialect.Name+"'s metrics; the gap and the step clock wait for them", zap.Error(err))
		}
		return nil
	}
	snapshot := metrics.Snapshot(s.dialect.Series)
	snapshot.Version = s.version
	s.meter.EndFetch(time.Now(), snapshot)
	s.learnVersion(ctx, snapshot.Started)
	s.claim.Set(s.client.Budget, metrics.bytes)
	if s.meter.Engine() == engine.BalancerKind {
		if s.changed("front") {
			s.log.Info("the upstream is a balancer or another proxy, so only the edge's figures are given; read its records together with those of a proxy before each replica")
		}
	} else if snapshot.Engines == 0 && !metrics.OpenMetrics && !s.dialect.EdgeOnly() && s.changed("bare") {
		s.log.Warn("the upstream's metrics have no " + s.dialect.Series.Engines[0] + "; " + s.dialect.Advice.Metrics)
	} else if snapshot.Engines > 0 && s.changed("up") {
		s.log.Info("reading "+s.dialect.Name+"'s metrics", zap.Strings("models", snapshot.Models), zap.Int("engines", snapshot.Engines))
	}
	return metrics
}

// read asks what the upstream is before it reads any metrics, since one engine's must be left alone.
func (s *Scraper) read(ctx context.Context) (*Metrics, error) {
	if s.client.MetricsURL == "" { // with one deadline for both, an engine that is slow to say is not read
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.client.Timeout)
		defer cancel()
	}
	if !s.fixed && !s.asked {
		id, err := s.client.Identify(ctx)
		// A gateway may hide the name of an engine that its series have shown.
		s.asked = err == nil
		if id.Dialect.Named() || !s.dialect.Named() {
			s.adopt(id.Dialect.Kind)
		}
	}
	if s.drains {
		return nil, ErrStatistics
	}
	metrics, err := s.client.Metrics(ctx, s.dialect)
	drains := errors.Is(err, ErrStatistics)
	if drains && s.dialect.Kind == engine.UnknownKind {
		s.adopt(engine.OtherKind)
	}
	s.asked, s.drains = s.asked && !away(err), drains
	if err != nil {
		return nil, err
	}
	if d, ok := metrics.Dialect(); ok && !s.fixed {
		s.adopt(d.Kind)
		s.asked = true
	}
	return metrics, nil
}

// learnVersion asks vLLM once for each of its starts, so that advice names only the flags that it has.
func (s *Scraper) learnVersion(ctx context.Context, started float64) {
	const longest = 64
	if s.dialect.Kind == engine.VLLMKind && (s.versionOf == nil || math.Abs(started-*s.versionOf) > 0) {
		server, _ := s.client.Server(ctx) // without it the version is unknown
		s.version, s.versionOf = fmt.Sprintf("%.*s", longest, server.Version), &started
	}
}

func (s *Scraper) adopt(kind string) {
	if kind == s.dialect.Kind {
		return
	}
	s.dialect, s.drains = engine.OfKind(kind), false
	s.meter.SetEngine(kind)
}

// Failure returns why the last fetch failed, or nil.
func (s *Scraper) Failure() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// changed notes a state, and reports whether it is a new one.
func (s *Scraper) changed(state string) bool {
	before := s.state
	s.state = state
	return state != before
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
