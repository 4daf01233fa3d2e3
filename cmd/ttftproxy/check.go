package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"ttftproxy/internal/config"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/engine/feed"
	"ttftproxy/timing"
)

func checkCommand() *cobra.Command {
	var probe bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the settings and vLLM, and say which flags would sharpen the answer",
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
	if err := errors.Join(err, badTLS, checkRecordPath(c.cfg.Record.Path)); err != nil {
		return err
	}
	c.say("Settings", "valid")
	c.client = up.client()
	defer c.client.HTTP.CloseIdleConnections()
	snapshot, err := c.reach(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(c.out, "\nTiming sources")
	c.say("  edge", "on")
	if snapshot.Engines > 1 {
		c.say("  step clock", "on, for each of %d engines", snapshot.Engines)
	} else {
		c.say("  step clock", "on")
	}
	c.checkSpans(ctx)
	if err := c.checkReplies(ctx, snapshot, probe); err != nil {
		return err
	}
	c.advise()
	return nil
}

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

func (c *checker) reach(ctx context.Context) (*timing.Snapshot, error) {
	if _, err := c.client.Get(ctx, c.cfg.Target.URL("/health")); err != nil {
		return nil, fmt.Errorf("vLLM does not answer /health at %s: %w", c.cfg.Upstream.URL, err)
	}
	var err error
	c.server, err = c.client.Server(ctx, c.cfg.Target.URL("/version"))
	if err != nil {
		c.say("vLLM", "at %s; its version is unknown (%v), so it is taken to be recent", c.cfg.Upstream.URL, err)
	} else {
		c.say("vLLM", "%s at %s", unquoted(string(c.server.Version)), c.cfg.Upstream.URL)
	}
	if c.rust() {
		c.say("Frontend", "Rust, %s", unquoted(c.server.RustFrontend))
	}
	metrics, err := c.client.Metrics(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read vLLM's metrics (see engine.metrics_url and engine.bearer_token): %w", err)
	}
	snapshot := metrics.Snapshot(engine.VLLM().Series)
	switch {
	case bytes.Contains(metrics.Text, []byte("\nttftproxy_build_info")):
		return nil, errors.New("the upstream is a ttftproxy: point upstream.url at vLLM itself")
	case snapshot.Engines == 0 && c.rust():
		c.say("Models", "unknown until its first request, when the Rust frontend creates its series")
		return snapshot, nil
	case snapshot.Engines == 0:
		return nil, errors.New("the metrics have no vllm:time_to_first_token_seconds: start vLLM without --disable-log-stats")
	}
	c.say("Models", "%q", snapshot.Models)
	return snapshot, nil
}

func (c *checker) rust() bool { return c.server.RustFrontend != "" }

// unquoted writes out the control characters of what the upstream said.
func unquoted(text string) string { return strings.Trim(strconv.Quote(text), `"`) }

// adminURL is how a process on the same host or in the same pod reaches the admin listener.
func (c *checker) adminURL() string {
	host, port, _ := net.SplitHostPort(c.cfg.Admin.Listen)
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

// checkSpans asks the running proxy, since vLLM does not say where it sends them.
func (c *checker) checkSpans(ctx context.Context) {
	switch {
	case c.rust():
		c.say("  spans", "off: the Rust frontend sends none")
		return
	case !c.server.Version.AtLeast(10, 2):
		c.say("  spans", "off: they need vLLM 0.10.2")
		return
	case c.cfg.Admin.Listen == "" || c.cfg.Spans.Wait == 0:
		c.say("  spans", "off: they need admin.listen, and spans.wait above 0")
		return
	}
	admin := *c.client
	admin.HTTP, admin.Token = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, c.cfg.Admin.BearerToken
	var summary struct{ Spans bool }
	switch body, err := admin.Get(ctx, c.adminURL()+"/api/summary?window=1s"); {
	case err != nil || json.Unmarshal(body, &summary) != nil:
		c.say("  spans", "unknown: no proxy answers at %s", c.adminURL())
	case summary.Spans:
		c.say("  spans", "on")
		return
	default:
		c.say("  spans", "none has reached the running proxy lately")
	}
	c.flags = append(c.flags, "--otlp-traces-endpoint "+c.adminURL()+"/v1/traces")
}

func (c *checker) checkReplies(ctx context.Context, snapshot *timing.Snapshot, probe bool) error {
	timings, cached := "unknown without --probe", "unknown without --probe"
	if probe {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		client := *c.client
		client.Token = cmp.Or(os.Getenv("VLLM_API_KEY"), client.Token)
		reply, err := client.Probe(ctx, c.cfg.Target.URL("/v1/completions"), cmp.Or(snapshot.Models...))
		if err != nil {
			return fmt.Errorf("the probe of /v1/completions failed: %w", err)
		}
		state := map[bool]string{false: "off", true: "on"}
		timings, cached = state[reply.PrefillMs >= 0], state[reply.CachedTokens >= 0]
	}
	if !c.server.Version.AtLeast(25, 0) {
		timings = "off: they need vLLM 0.25.0"
	} else if timings != "on" {
		c.flags = append(c.flags, "--enable-per-request-metrics")
	}
	if cached != "on" {
		c.flags = append(c.flags, "--enable-prompt-tokens-details")
	}
	c.say("  body timings", "%s", timings)
	c.say("  cached tokens", "%s", cached)
	return nil
}

func (c *checker) advise() {
	if c.rust() {
		fmt.Fprintln(c.out, "\nNo flag is advised: the Rust frontend does not start with one that it lacks.")
		return
	}
	if len(c.flags) == 0 {
		fmt.Fprintln(c.out, "\nNo vLLM flag would sharpen the answer.")
		return
	}
	fmt.Fprintln(c.out, "\nTo sharpen the answer, start vLLM with these, if it lacks them:")
	fmt.Fprintln(c.out, "  "+strings.Join(c.flags, " "))
	if strings.HasPrefix(c.flags[0], "--otlp") {
		fmt.Fprintln(c.out, "and in its environment:\n  "+"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf")
		if c.cfg.Admin.BearerToken != "" {
			fmt.Fprintln(c.out, "  OTEL_EXPORTER_OTLP_TRACES_HEADERS=Authorization=Bearer%20<admin.bearer_token>")
		}
		fmt.Fprintln(c.out, "For spans vLLM needs the opentelemetry-sdk and opentelemetry-exporter-otlp packages.")
		if !c.cfg.Spans.Expected {
			fmt.Fprintln(c.out, "Start the proxy with TTFTPROXY_SPANS_EXPECTED=true, so that its first records wait for them too.")
		}
	}
}
