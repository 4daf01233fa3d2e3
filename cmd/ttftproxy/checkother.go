package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/record"
)

// checkOther checks an engine that is not vLLM. It leaves /health alone, at which SGLang generates a token.
func (c *checker) checkOther(ctx context.Context, id feed.Identity, metrics *feed.Metrics, unread error, probe bool) error {
	d := &id.Dialect
	if _, silent := errors.AsType[feed.NoAnswer](unread); silent && id.Models == nil {
		return fmt.Errorf("%s does not answer at %s: %w", d.Name, c.cfg.Upstream.URL, unread)
	}
	if d.Named() {
		c.say("Engine", "%s at %s", d.Name, c.cfg.Upstream.URL)
	} else {
		c.say("Engine", "an OpenAI-compatible server at %s; it is not vLLM, llama.cpp or SGLang (owned_by %q)", c.cfg.Upstream.URL, id.Owner)
	}
	if id.Models != nil {
		c.say("Models", "%q", id.Models)
	}
	fmt.Fprintln(c.out, "\nTiming sources")
	c.say("  edge", "on")
	if d.EdgeOnly() {
		fmt.Fprintln(c.out, "\nOnly the edge's figures are given: TTFT, ITL, tokens and outcomes, and no cause inside the engine.")
		if d.MetricsPath != engine.Other().MetricsPath {
			fmt.Fprintf(c.out, "Its series are read at %s, and never at /metrics, which would empty its statistics.\n", d.MetricsPath)
		}
		return nil
	}
	advice := c.checkSeries(d, metrics, unread)
	if probe {
		reply, err := c.probe(ctx, id.Models)
		if err != nil {
			return err
		}
		c.say("  body timings", "%s", onOrOff(reply.PrefillMs >= 0))
		c.say("  cached tokens", "%s", onOrOff(reply.CachedTokens >= 0))
		if reply.CachedTokens < 0 && d.Advice.CachedTokenCounts != "" {
			advice = append(advice, d.Advice.CachedTokenCounts)
		}
	} else {
		c.say("  body timings", "unknown without --probe")
	}
	if len(advice) > 0 {
		fmt.Fprintf(c.out, "\nTo sharpen the answer, %s.\n", strings.Join(advice, "; and "))
	}
	return nil
}

func (c *checker) checkSeries(d *engine.Dialect, metrics *feed.Metrics, unread error) (advice []string) {
	if unread == nil && metrics.Snapshot(d.Series).Engines == 0 {
		unread = errors.New("they have no " + d.Series.Engines[0])
	}
	if unread != nil {
		c.say("  metrics", "off: %v", unread)
		advice = append(advice, d.Advice.Metrics)
	} else {
		c.say("  metrics", "on")
	}
	switch {
	case !d.Ledger:
		c.say("  step clock", "off: %s", analysis.ClockReason(record.OtherEngine))
	case unread != nil:
		c.say("  step clock", "off: it needs the metrics")
	default:
		c.say("  step clock", "on")
	}
	return advice
}
