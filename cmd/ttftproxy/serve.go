package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"ttftproxy/internal/config"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ttftproxy",
		Short: "A transparent proxy for vLLM that measures and explains time to first token",
		Long: `ttftproxy is a transparent proxy for vLLM that measures and explains time to first token.

Without a command it serves: point a client's base_url at it, and scrape its /metrics.
SIGTERM lets open streams finish, for up to drain_timeout; a second one cuts them. SIGHUP reopens the record file.`,
		Example: "  ttftproxy demo\n  ttftproxy --upstream http://127.0.0.1:8000 --record requests.jsonl",
		RunE:    serve,
	}
	addSettingFlags(cmd, true)
	return cmd
}

func serve(cmd *cobra.Command, _ []string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	cfg, warnings, err := loadSettings(cmd, map[string]any{})
	log, dropped, flush := newLogger(cfg, cmd.ErrOrStderr())
	defer flush()
	if err == nil {
		for _, warning := range warnings {
			log.Warn(warning)
		}
		err = runService(cmd, cfg, log, dropped, hangups)
	}
	if err != nil && cfg.Log.Format == "json" {
		log.Error("cannot serve", zap.Error(err))
		return exitStatus(exitFailure)
	}
	return err
}

func runService(cmd *cobra.Command, cfg *config.Config, log *zap.Logger, droppedLines prometheus.Collector, hangups <-chan os.Signal) error {
	serving, draining, release := untilSignal(cmd.Context())
	defer release()
	s, err := newService(cfg, log, cmd.OutOrStdout())
	if err != nil {
		return err
	}
	s.registry.MustRegister(droppedLines)
	tuneProcess(s.budget)
	go func() {
		for {
			select {
			case <-hangups:
				log.Info("SIGHUP: going on, and reopening the record file if there is one")
				if s.file != nil {
					s.file.Reopen()
				}
			case <-draining.Done():
				return
			}
		}
	}()
	return s.run(serving, draining)
}
