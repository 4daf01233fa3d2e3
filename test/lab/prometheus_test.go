//go:build lab

package lab

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

func TestPrometheusScrapesBothSides(t *testing.T) {
	p := startProxy(t)
	mix(t, p, 20, func(int, *replay.Chat) {})
	config := fmt.Sprintf("global: {scrape_interval: 1s}\nscrape_configs: [{job_name: p, static_configs: [{targets: ['%s']}]}]",
		strings.TrimPrefix(p.URL, "http://"))
	const engine = `histogram_quantile(0.5, sum by (le) (vllm:time_to_first_token_seconds_bucket))`
	for format, c := range map[string]struct {
		flags []string
		edge  string
	}{
		"OpenMetrics": {nil, `histogram_quantile(0.5, sum by (le) (ttftproxy_time_to_first_token_seconds_bucket))`},
		"protobuf":    {[]string{"--enable-feature=native-histograms"}, `histogram_quantile(0.5, sum(ttftproxy_time_to_first_token_seconds))`},
	} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			prometheus, err := rig.StartPrometheus(t.TempDir(), config, c.flags...)
			check(t, err)
			defer prometheus.Stop() //nolint:errcheck // only its answers matter
			for _, query := range []string{c.edge, engine} {
				check(t, rig.Eventually(30*time.Second, func() error {
					median, err := prometheus.Query(query)
					if err == nil && (median[0] < 0.02 || median[0] > 0.5) {
						err = fmt.Errorf("%s is %v", query, median)
					}
					return err
				}))
			}
		})
	}
}

func TestPromtoolFindsNothingInTheProxysSeries(t *testing.T) {
	p := startProxy(t, "TTFTPROXY_ENGINE_INCLUDE_SERIES=false")
	mix(t, p, 10, everyFifthWhole)
	var text []byte
	check(t, rig.Eventually(15*time.Second, func() (err error) {
		if text, err = rig.Get(p.URL + "/metrics"); err == nil && !strings.Contains(string(text), "ttftproxy_ttft_phase_seconds") {
			return errors.New("no record is complete yet")
		}
		return err
	}))
	cmd := exec.Command("promtool", "check", "metrics")
	cmd.Stdin = strings.NewReader(string(text))
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

func TestAStrictParserReadsTheOpenMetrics(t *testing.T) {
	p := startProxy(t)
	mix(t, p, 5, func(int, *replay.Chat) {})
	out, err := rig.LabCommand("python", "-c", `
import sys, urllib.request
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
request = urllib.request.Request(sys.argv[1], headers={"Accept": "application/openmetrics-text;version=1.0.0"})
print(*{s.name for f in parse(urllib.request.urlopen(request).read().decode()) for s in f.samples})`, p.Admin+"/metrics")
	check(t, err)
	for _, name := range []string{"vllm:prompt_tokens_created", "vllm:prompt_tokens_total", "ttftproxy_gap_seconds_sum"} {
		if !strings.Contains(string(out), name) {
			t.Errorf("no %s in %s", name, out)
		}
	}
}
