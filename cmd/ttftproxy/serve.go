package main

import (
	"github.com/spf13/cobra"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ttftproxy",
		Short: "A transparent proxy for vLLM that measures and explains time to first token",
		Long: `ttftproxy is a transparent proxy for vLLM that measures and explains time to first token.

Without a command it serves: point a client's base_url at it, and scrape its /metrics.
SIGTERM lets open streams finish, for up to drain_timeout; a second one cuts them.`,
		Example: "  ttftproxy demo\n  ttftproxy --upstream http://127.0.0.1:8000 --record requests.jsonl",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, warnings, err := loadSettings(cmd, map[string]any{})
			if err != nil {
				return err
			}
			log, flush := newLogger(cfg, cmd.ErrOrStderr())
			defer flush()
			for _, warning := range warnings {
				log.Warn(warning)
			}
			serving, draining, release := untilSignal(cmd.Context())
			defer release()
			s, err := newService(cfg, log, cmd.OutOrStdout())
			if err != nil {
				return err
			}
			return s.run(serving, draining)
		},
	}
	addSettingFlags(cmd, true)
	return cmd
}
