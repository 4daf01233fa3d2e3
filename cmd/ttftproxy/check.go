package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"ttftproxy/internal/config"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/feed"
	"ttftproxy/sse"
)

func checkCommand() *cobra.Command {
	var probe bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the settings and the engine, and say which flags would sharpen the answer",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, warnings, err := loadSettings(cmd, map[string]any{})
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "ttftproxy: warning:", warning)
			}
			return (&checker{cfg: cfg, out: cmd.OutOrStdout()}).run(cmd.Context(), probe)
		},
	}
	addSettingFlags(cmd, true)
	cmd.Flags().BoolVar(&probe, "probe", false, "also send two one-token requests, with VLLM_API_KEY or engine.bearer_token as the key")
	return cmd
}

type checker struct {
	cfg    *config.Config
	out    io.Writer
	client *feed.Client
	server feed.Server
	flags  []string
}

func (c *checker) say(name, format string, args ...any) {
	fmt.Fprintf(c.out, "%-18s%s\n", name, fmt.Sprintf(format, args...))
}

func (c *checker) run(ctx context.Context, probe bool) error {
	up, err := newUpstream(c.cfg)
	_, badTLS := listenerTLS(c.cfg, zap.NewNop())
	collector, badOTLP := otlpTarget(c.cfg, func(warning string) { c.say("Warning", "%s", warning) })
	if err := errors.Join(err, badTLS, badOTLP, checkRecordPath(c.cfg.Record.Path)); err != nil {
		return err
	}
	c.say("Settings", "valid")
	if collector != nil {
		c.say("Traces", "go to %s, in %s", collector.URL, collector.Protocol)
	}
	if err := c.checkStore(ctx); err != nil {
		return err
	}
	c.client = up.client()
	defer c.client.HTTP.CloseIdleConnections()
	id, metrics, unread := c.identify(ctx)
	switch {
	case metrics != nil && metrics.OfBalancer():
		c.say("Upstream", "a balancer or another ttftproxy, at %s", c.cfg.Upstream.URL)
		fmt.Fprintln(c.out, "\nThis proxy will be a front, with only the edge's figures. For causes, put a proxy before each engine too, and read all their records together.")
		return nil
	case id.Dialect.Kind == engine.UnknownKind && id.WantsKey && (metrics == nil || !metrics.OpenMetrics):
		return errors.New("the engine is not recognised: it wants an API key, and its metrics do not name it. " +
			"Set engine.bearer_token or engine.kind; if it is vLLM, start it without --disable-log-stats")
	case id.Dialect.Kind == engine.VLLMKind, id.Dialect.Kind == engine.UnknownKind:
		return c.checkVLLM(ctx, metrics, unread, probe)
	default:
		return c.checkOther(ctx, id, metrics, unread, probe)
	}
}

// identify finds out what the upstream is, as the proxy would, and reads its metrics.
func (c *checker) identify(ctx context.Context) (id feed.Identity, metrics *feed.Metrics, unread error) {
	id, away := c.client.Identify(ctx)
	given := c.cfg.EngineKind() != engine.UnknownKind
	if given {
		id.Dialect = *engine.OfKind(c.cfg.EngineKind())
	}
	if _, silent := errors.AsType[feed.NoAnswer](away); silent {
		return id, nil, away
	}
	if metrics, unread = c.client.Metrics(ctx, &id.Dialect); unread == nil && !given {
		if d, ok := metrics.Dialect(); ok {
			id.Dialect = d
		}
	} else if errors.Is(unread, feed.ErrStatistics) && id.Dialect.Kind == engine.UnknownKind {
		id.Dialect = engine.Other()
	}
	return id, metrics, unread
}

// probe returns what a reply carries.
func (c *checker) probe(ctx context.Context, models []string) (sse.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	client := *c.client
	client.Token = cmp.Or(os.Getenv(vllmKeyVariable), client.Token)
	reply, err := client.Probe(ctx, cmp.Or(models...))
	if err != nil {
		err = fmt.Errorf("the probe of /v1/completions failed: %w", err)
	}
	return reply, err
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// unquoted writes out the control characters of what the upstream said.
func unquoted(text string) string { return strings.Trim(strconv.Quote(text), `"`) }

// checkRecordPath leaves nothing behind.
func checkRecordPath(path string) error {
	if path == "" || path == "-" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if errors.Is(err, os.ErrNotExist) {
		if file, err = os.CreateTemp(filepath.Dir(path), ".check"); err == nil {
			defer os.Remove(file.Name())
		}
	}
	if err != nil {
		return fmt.Errorf("record.path: cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file.Close()
}
