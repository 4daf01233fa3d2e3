package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/config"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/record"
)

func (s *service) newRoutes() *admin.Routes {
	accept := func(spans []record.Span) { s.meter.AddSpans(time.Now(), spans) }
	var earlier *export.Earlier
	if r := s.cfg.Record; s.admin != nil && r.Path != "" && r.Path != "-" {
		earlier = export.OpenEarlier(r.Path, r.MaxFiles) // nothing has been written yet
	}
	return admin.Live(admin.Proxy{
		Now: time.Now, Started: time.Now(), TTFTTarget: s.cfg.Metrics.TTFTTarget,
		Instance: s.instance(), Labels: config.LabelNames(s.cfg.LabelRules()), Budget: s.budget, Log: s.log,
		Meter: s.meter, Memory: s.memory, Exporter: s.exporter, File: s.file, Earlier: earlier,
		Spans: otlp.NewReceiver(int(s.cfg.Limits.SpanBatchSize), s.budget, accept, s.traces, s.log),
		Fetch: s.scraper.Recent, IncludeSeries: s.cfg.Engine.IncludeSeries, Engine: s.engineState, BaseURL: s.baseURL,
	})
}

// serveAdmin runs the admin listener until ctx ends, and takes back the history that it shows.
func (s *service) serveAdmin(ctx context.Context) {
	var restoring sync.WaitGroup
	defer restoring.Wait()
	restoring.Go(func() { s.surviving(func() { s.routes.Restore(ctx) }) })
	server := admin.NewServer(admin.Guard(s.cfg.Admin.BearerToken, s.routes.Admin()), s.log)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(s.admin); !errors.Is(err, http.ErrServerClosed) {
		s.log.Error("the admin listener stopped", zap.Error(err))
	}
}

func (s *service) engineState() admin.Engine {
	e, last := admin.Engine{State: admin.EngineUnasked, Address: s.cfg.Upstream.URL}, s.exporter.LastFetch()
	if s.meter.Engine() == engine.BalancerKind {
		e.State = admin.EngineBalancer
		return e
	}
	if last == nil || time.Since(last.Time) > s.cfg.Engine.PollInterval+s.cfg.Engine.Timeout+10*time.Second {
		return e
	}
	e.State, e.Models = admin.EngineUp, last.Models
	e.Tokens = s.exporter.RecentTokens(time.Now())
	if err := s.scraper.Failure(); err != nil {
		e.State, e.Error = admin.EngineUnreadable, err.Error()
		if _, silent := errors.AsType[feed.NoAnswer](err); silent && s.cfg.Engine.MetricsURL == "" {
			e.State = admin.EngineDown
		} else if engine.OfKind(last.Dialect).EdgeOnly() { // it need have no metrics
			e.State, e.Error = admin.EngineUp, ""
		}
	}
	return e
}

// baseURL is the main listener's address for someone who reached the admin listener by that Host.
func (s *service) baseURL(adminHost string) string {
	base := localURL(s.main)
	if address := s.main.Addr().(*net.TCPAddr); address.IP.IsUnspecified() {
		if host, _, err := net.SplitHostPort(adminHost); err == nil {
			_, port, _ := net.SplitHostPort(address.String())
			base = "http://" + net.JoinHostPort(host, port)
		}
	}
	if s.cfg.TLS.CertFile != "" {
		base = strings.Replace(base, "http", "https", 1)
	}
	return base
}

// listenForPage opens the address of report --serve, under the admin listener's rule for tokens.
func listenForPage(address string) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--serve: %q is not an address, such as 127.0.0.1:8082", address)
	}
	if !config.IsLoopback(host) && os.Getenv(tokenVariable) == "" {
		return nil, fmt.Errorf("--serve: %s is beyond loopback, where anyone could read the records; write 127.0.0.1:PORT, or set %s", address, tokenVariable)
	}
	ln, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--serve: %w", err)
	}
	return ln, nil
}

// servePage serves a command's page until a signal comes.
func servePage(cmd *cobra.Command, ln net.Listener, p *admin.Routes) error {
	server := admin.NewServer(admin.Guard(os.Getenv(tokenVariable), p.Admin()), zap.NewNop())
	serving, _, release := untilSignal(cmd.Context())
	defer release()
	defer context.AfterFunc(serving, func() { server.Close() })()
	fmt.Fprintf(cmd.OutOrStdout(), "Open %s/ in a browser. Ctrl-C stops this.\n", localURL(ln))
	if err := server.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
