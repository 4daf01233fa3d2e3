package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/clickhouse"
	"ttftproxy/internal/config"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/proxy"
	"ttftproxy/timing"
)

// flushTimeout bounds the wait for a slow disk at exit, and collectorTimeout that for a slow collector or store.
const flushTimeout, collectorTimeout = 10 * time.Second, 3 * time.Second

// service is the running proxy: every package, wired together.
type service struct {
	cfg         *config.Config
	log         *zap.Logger
	main, admin net.Listener // admin is nil when it is off
	budget      *budget.Budget
	registry    *prometheus.Registry
	file        *export.File
	store       *clickhouse.Writer // nil without store.url
	memory      *store.Memory
	exporter    *export.Exporter
	traces      *otlp.Sender // nil if spans go nowhere
	meter       *timing.Meter
	engine      *feed.Client
	scraper     *feed.Scraper
	routes      *admin.Routes
	proxy       *proxy.Server
}

// newService opens the listeners and the record file, so that whatever is wrong stops the start.
func newService(cfg *config.Config, log *zap.Logger, stdout io.Writer) (*service, error) {
	up, err := newUpstream(cfg)
	if err != nil {
		return nil, err
	}
	secure, err := listenerTLS(cfg, log)
	if err != nil {
		return nil, err
	}
	collector, err := otlpTarget(cfg, func(warning string) { log.Warn(warning) })
	if err != nil {
		return nil, err
	}
	s := &service{cfg: cfg, log: log, engine: up.client(), budget: memoryBudget(cfg), registry: prometheus.NewRegistry()}
	s.engine.Budget = s.budget
	if err := s.open(stdout); err != nil {
		s.closeListeners()
		return nil, err
	}
	rules := cfg.LabelRules()
	if cfg.LabelKey == "" && slices.ContainsFunc(rules, config.LabelRule.Secret) {
		log.Warn("a label is the hash of a credential, and will differ between replicas and restarts; set label_key to keep it")
	}
	if m := cfg.Metrics; (len(rules) > 0 || cfg.EngineHasCredential()) && m.OnMainListener && m.BearerToken == "" {
		log.Info("the main listener's /metrics leaves out labels, and series that took a credential to read; set metrics.bearer_token, or scrape the admin listener")
	}
	if err := s.measure(collector); err != nil {
		s.closeListeners()
		return nil, err
	}
	s.routes = s.newRoutes()
	s.proxy = proxy.New(proxy.Options{
		Dial: up.dial, UpstreamTLS: up.tls(), Host: cfg.Target.Host, PathPrefix: cfg.Target.Prefix,
		RewriteHost: cfg.Upstream.HostHeader == "upstream" || (cfg.Upstream.HostHeader == "auto" && cfg.Target.TLS),
		TLS:         secure, Local: s.routes.Main(cfg), Labels: config.NewLabelReader(rules, cfg.LabelKey).Read,
		ConnectTimeout: cfg.Upstream.ConnectTimeout, UpstreamIdleTimeout: cfg.Upstream.IdleTimeout,
		ClientHeaderTimeout: cfg.Client.HeaderTimeout, ClientIdleTimeout: cfg.Client.IdleTimeout,
		HoldHeaders: cfg.Timing.HoldHeaders, HoldPreamble: cfg.Timing.HoldPreamble,
		MaxHeaderBytes: int(cfg.Limits.HeaderSize), MaxEventBytes: int(cfg.Limits.EventSize),
		MaxConns: cfg.Limits.Connections, MaxRequestBytes: int64(cfg.Limits.RequestSize),
		UpstreamKeepAlive: cfg.Upstream.KeepAlive, Budget: s.budget, Origins: cfg.Origins(),
	}, s.meter, log)
	return s, nil
}

func otlpTarget(cfg *config.Config, warn func(string)) (*otlp.Target, error) {
	return otlp.NewTarget(otlp.Settings{Endpoint: cfg.OTLP.Endpoint, Protocol: cfg.OTLP.Protocol, Headers: cfg.OTLP.Headers}, warn)
}

// measure builds the meter, and before it all that it hands its records to.
func (s *service) measure(collector *otlp.Target) (err error) {
	cfg := s.cfg
	s.memory = store.NewMemory(cfg.Admin.KeepRequests, s.budget.HistoryBytes())
	sinks := []record.Sink{s.memory}
	if s.file != nil {
		sinks = append(sinks, s.file)
	}
	if collector != nil {
		s.traces, err = otlp.NewSender(collector, otlp.SenderOptions{
			Version: buildVersion(), Instance: s.instance(), SlowerThan: cfg.OTLP.SlowerThan, Budget: s.budget, Registry: s.registry, Log: s.log,
		})
		if err != nil {
			return err
		}
		sinks = append(sinks, s.traces)
		s.log.Info("sending spans", zap.Stringer("to", collector.URL), zap.String("protocol", collector.Protocol))
	}
	if cfg.Store.URL != "" {
		db, err := configuredStore(cfg)
		if err != nil {
			return err
		}
		s.store = clickhouse.NewWriter(db, clickhouse.WriterOptions{
			Keep: cfg.Store.Keep, Interval: cfg.Store.Interval, Budget: s.budget, Registry: s.registry, Log: s.log,
		})
		sinks = append(sinks, s.store)
		s.log.Info("writing to the store", zap.Stringer("at", db))
	}
	s.exporter = export.New(export.Options{
		Version: buildVersion(), MaxModels: cfg.Limits.Models, Labels: config.LabelNames(cfg.LabelRules()), MaxLabelValues: cfg.Limits.LabelValues,
		EnginePeriod: cmp.Or(cfg.Engine.PollInterval, 2*time.Second), Buckets: cfg.Metrics.Buckets, Budget: s.budget,
	}, s.registry, sinks...)
	measuring := timing.Options{Instance: s.instance(), Budget: s.budget, Engine: cfg.EngineKind()}
	if cfg.Prompts.Read {
		measuring.PromptKey = prompt.NewKey(cfg.LabelKey)
	}
	if s.admin != nil {
		measuring.SpanWait, measuring.ExpectSpans = cfg.Spans.Wait, cfg.Spans.Expected
	}
	s.meter = timing.NewMeter(time.Now(), s.exporter, measuring)
	s.scraper = feed.NewScraper(s.engine, s.meter, s.log)
	return nil
}

func (s *service) instance() string {
	host, _ := os.Hostname() // the port alone still tells the proxies of one host apart
	_, port, _ := net.SplitHostPort(s.main.Addr().String())
	return cmp.Or(s.cfg.Instance, host+":"+port)
}

func (s *service) open(stdout io.Writer) (err error) {
	if s.main, err = net.Listen("tcp", s.cfg.Listen); err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	if s.cfg.Admin.Listen != "" {
		if s.admin, err = net.Listen("tcp", s.cfg.Admin.Listen); err != nil {
			return fmt.Errorf("%w; choose another address with --admin-listen, or turn it off with --admin-listen=", err)
		}
	}
	switch r := s.cfg.Record; r.Path {
	case "":
	case "-":
		s.file = export.NewFile(unclosed{stdout}, s.budget, s.log)
	default:
		file, err := export.OpenRotating(r.Path, int64(r.MaxSize), r.MaxFiles)
		if err != nil {
			return fmt.Errorf("record.path: %w", err)
		}
		s.file = export.NewFile(file, s.budget, s.log)
	}
	return nil
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func (s *service) closeListeners() {
	for _, ln := range []net.Listener{s.main, s.admin} {
		if ln != nil {
			_ = ln.Close()
		}
	}
}

// run serves until serving ends, then drains until the streams are done, the time is up or draining ends.
func (s *service) run(serving, draining context.Context) error {
	background, stop := context.WithCancel(context.WithoutCancel(serving))
	var tasks sync.WaitGroup
	tasks.Go(func() { s.keepTime(background) })
	if interval := s.cfg.Engine.PollInterval; interval > 0 {
		tasks.Go(func() { s.scraper.Poll(background, interval) })
	}
	fields := []zap.Field{zap.String("version", buildVersion()), zap.Stringer("listen", s.main.Addr()), zap.String("upstream", s.cfg.Upstream.URL)}
	if s.admin != nil {
		fields = append(fields, zap.Stringer("admin", s.admin.Addr()))
		tasks.Go(func() { s.serveAdmin(background) })
	}
	s.log.Info("serving", fields...)
	served := make(chan error, 1)
	go func() { served <- s.proxy.Serve(s.main) }()

	var err error
	select {
	case err = <-served:
	case <-serving.Done():
	}
	s.drain(draining)
	stop()
	tasks.Wait()
	s.surviving(s.meter.Flush)
	s.exporter.Flush()
	s.engine.HTTP.CloseIdleConnections()
	if s.traces != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(serving), collectorTimeout)
		defer cancel()
		s.traces.Close(ctx)
	}
	if s.store != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(serving), collectorTimeout)
		defer cancel()
		s.store.Close(ctx)
	}
	if s.file != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(serving), flushTimeout)
		defer cancel()
		err = errors.Join(err, s.file.Close(ctx))
	}
	return err
}

func (s *service) drain(draining context.Context) {
	ctx, cancel := context.WithTimeout(draining, s.cfg.DrainTimeout)
	defer cancel()
	s.log.Info("draining", zap.Int("requests", s.meter.Stats().InFlight), zap.Duration("limit", s.cfg.DrainTimeout))
	if s.proxy.Shutdown(ctx) != nil {
		s.log.Warn("cut the requests that were still open")
	}
	if s.file == nil && s.traces == nil && s.store == nil {
		return
	}
	// The file's last interval, and the spans of its last requests, are still to come. vLLM sends
	// those every 5 s, unless it has gone.
	last, cancelLast := context.WithTimeout(ctx, time.Second)
	defer cancelLast()
	if s.scraper.Fetch(last) == nil {
		return
	}
	for end := time.Now().Add(6 * time.Second); s.meter.Stats().WaitingForSpans > 0 && time.Now().Before(end) && ctx.Err() == nil; {
		time.Sleep(20 * time.Millisecond)
	}
}

// surviving keeps a panic in measuring from ending the process.
func (s *service) surviving(measure func()) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("recovered from a panic", zap.Any("panic", p), zap.Stack("stack"))
		}
	}()
	measure()
}

// expirePeriod is how often the ledger is written. Each time is a little work, so that none delays a token.
const expirePeriod = 40 * time.Millisecond

// keepTime writes the ledger, and settles the records that have waited long enough, until ctx ends.
func (s *service) keepTime(ctx context.Context) {
	ticker := time.NewTicker(expirePeriod)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			s.surviving(func() { s.meter.Expire(now) })
			s.surviving(func() { s.memory.Fit(s.budget) })
		case <-ctx.Done():
			return
		}
	}
}
