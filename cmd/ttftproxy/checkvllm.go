package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/feed"
	"ttftproxy/timing"
)

func (c *checker) checkVLLM(ctx context.Context, metrics *feed.Metrics, unread error, probe bool) error {
	snapshot, err := c.reach(ctx, metrics, unread)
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

func (c *checker) reach(ctx context.Context, metrics *feed.Metrics, unread error) (*timing.Snapshot, error) {
	if _, err := c.client.Get(ctx, c.cfg.Target.URL("/health")); err != nil {
		return nil, fmt.Errorf("the engine does not answer /health at %s: %w", c.cfg.Upstream.URL, err)
	}
	var err error
	c.server, err = c.client.Server(ctx)
	if err != nil && (metrics == nil || metrics.Snapshot(engine.VLLM().Series).Engines == 0) {
		c.say("Engine", "at %s; nothing says which it is", c.cfg.Upstream.URL)
	} else if err != nil {
		c.say("vLLM", "at %s; its version is unknown (%v), so it is taken to be recent", c.cfg.Upstream.URL, err)
	} else {
		c.say("vLLM", "%s at %s", unquoted(string(c.server.Version)), c.cfg.Upstream.URL)
	}
	if c.rust() {
		c.say("Frontend", "Rust, %s", unquoted(c.server.RustFrontend))
	}
	if unread != nil {
		return nil, fmt.Errorf("cannot read vLLM's metrics (see engine.metrics_url and engine.bearer_token): %w", unread)
	}
	snapshot := metrics.Snapshot(engine.VLLM().Series)
	switch {
	case snapshot.Engines == 0 && c.rust():
		c.say("Models", "unknown until its first request, when the Rust frontend creates its series")
		return snapshot, nil
	case snapshot.Engines == 0:
		return nil, errors.New("the metrics have no vllm:time_to_first_token_seconds: start vLLM without --disable-log-stats, or set engine.kind if this is another engine")
	}
	c.say("Models", "%q", snapshot.Models)
	return snapshot, nil
}

func (c *checker) rust() bool { return c.server.RustFrontend != "" }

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
		reply, err := c.probe(ctx, snapshot.Models)
		if err != nil {
			return err
		}
		timings, cached = onOrOff(reply.PrefillMs >= 0), onOrOff(reply.CachedTokens >= 0)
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
		fmt.Fprintln(c.out, "and in its environment:\n  OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf")
		if c.cfg.Admin.BearerToken != "" {
			fmt.Fprintln(c.out, "  OTEL_EXPORTER_OTLP_TRACES_HEADERS=authorization=Bearer%20<admin.bearer_token>")
		}
		fmt.Fprintln(c.out, "For gRPC, vLLM's default, leave out the protocol and /v1/traces.")
		if c.cfg.OTLP.Endpoint == "" {
			fmt.Fprintln(c.out, "If vLLM sends its spans to a collector now, set otlp.endpoint to that, and the proxy passes them on.")
		}
		fmt.Fprintln(c.out, "For spans vLLM needs the opentelemetry-sdk and opentelemetry-exporter-otlp packages.")
		if !c.cfg.Spans.Expected {
			fmt.Fprintln(c.out, "Start the proxy with TTFTPROXY_SPANS_EXPECTED=true, so that its first records wait for them too.")
		}
	}
}
