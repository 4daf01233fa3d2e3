//go:build lab

package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/knadh/koanf/parsers/yaml"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/demo"
	"ttftproxy/internal/replay"
	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

// deployed returns the values of a key, at any depth, in a YAML or JSON file under deploy.
func deployed(t *testing.T, file, key string) (values []any) {
	text, err := os.ReadFile(rig.Root("deploy", file))
	check(t, err)
	document, err := yaml.Parser().Unmarshal(text)
	check(t, err)
	var walk func(any)
	walk = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, child := range node {
				walk(child)
			}
		case map[string]any:
			for name, child := range node {
				if walk(child); name == key {
					values = append(values, child)
				}
			}
		}
	}
	if walk(document); len(values) == 0 {
		t.Fatalf("no %s in %s", key, file)
	}
	return values
}

// fleetQueries returns all that must have data: each recorded series, each series that an alert
// reads, and the dashboard's queries.
func fleetQueries(t *testing.T) (queries []string) {
	for _, name := range deployed(t, "prometheus/rules.yml", "record") {
		queries = append(queries, name.(string))
	}
	for _, expr := range deployed(t, "prometheus/alerts.yml", "expr") {
		queries = append(queries, regexp.MustCompile(`[\w:]*(ttftproxy_|vllm:)[\w:]+`).FindAllString(expr.(string), -1)...)
	}
	// The lab's vLLM is older than this series. The alert's own test has it.
	queries = slices.DeleteFunc(queries, func(name string) bool { return name == "vllm:num_requests_waiting_by_reason" })
	variables := strings.NewReplacer("$instance", ".*", "$model", "lab", "$label", "model", "$__rate_interval", "1m")
	for _, expr := range deployed(t, "grafana/dashboard.json", "expr") {
		if !strings.Contains(expr.(string), "DCGM") {
			queries = append(queries, variables.Replace(expr.(string)))
		}
	}
	for _, variable := range deployed(t, "grafana/dashboard.json", "definition") {
		m := regexp.MustCompile(`label_values\((.*), (\w+)\)`).FindStringSubmatch(variable.(string))
		queries = append(queries, fmt.Sprintf("count by (%s) (%s)", m[2], m[1]))
	}
	return queries
}

// startFleet puts one proxy before the lab, and two before simulated engines.
func startFleet(t *testing.T) (fleet []*rig.Proxy, prometheus *rig.Prometheus) {
	fleet = append(fleet, startProxy(t))
	for range 2 {
		options := demo.Defaults()
		options.Model = "lab"
		engine := demo.New(options)
		server := httptest.NewServer(engine)
		t.Cleanup(server.Close)
		t.Cleanup(engine.Close)
		p, err := rig.StartProxy(binary, server.URL, t.TempDir()+"/records.jsonl")
		check(t, err)
		t.Cleanup(func() { _ = p.Stop() })
		fleet = append(fleet, p)
	}
	var targets []string
	for _, p := range fleet {
		targets = append(targets, strings.TrimPrefix(p.Admin, "http://"))
	}
	list, _ := json.Marshal(targets)
	prometheus, err := rig.StartPrometheus(t.TempDir(), fmt.Sprintf(
		"global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%s, %s]\nscrape_configs: [{job_name: vllm, static_configs: [{targets: %s}]}]",
		rig.Root("deploy/prometheus/rules.yml"), rig.Root("deploy/prometheus/alerts.yml"), list))
	check(t, err)
	t.Cleanup(func() { _ = prometheus.Stop() })
	return fleet, prometheus
}

func TestAFleetsRulesAndDashboardHaveDataThatMatchesItsRecords(t *testing.T) {
	fleet, prometheus := startFleet(t)
	check(t, replay.SendChats(t.Context(), rand.Uint64(), 240, 15, func(i int, random *rand.Rand) replay.Chat {
		return replay.Chat{BaseURL: fleet[i%3].URL, Prompt: replay.Words(random, 12), MaxTokens: 30}
	}))
	for _, query := range fleetQueries(t) {
		check(t, rig.Eventually(10*time.Second, func() error {
			values, err := prometheus.Query(query)
			if err == nil && math.IsNaN(stats.Mean(values)) {
				err = fmt.Errorf("%s is NaN", query)
			}
			return err
		}))
	}
	if rules, _ := rig.Get(prometheus.URL + "/api/v1/rules"); !strings.Contains(string(rules), `"health":"ok"`) || strings.Contains(string(rules), `"health":"err"`) {
		t.Errorf("the rules are not healthy: %s", rules)
	}

	mean := func(name, labels string) float64 {
		values, err := prometheus.Query(fmt.Sprintf("1e3 * sum(%[1]s_sum{%[2]s}) / sum(%[1]s_count{%[2]s})", name, labels))
		check(t, err)
		return values[0]
	}
	check(t, rig.Eventually(10*time.Second, func() error {
		_, err := prometheus.Query(`sum(ttftproxy_ttft_phase_seconds_count{phase="deliver"}) == 240 and sum(ttftproxy_gap_seconds_count{` + versusTTFT + `}) == 240`)
		return err
	}))
	got := [3]float64{mean("ttftproxy_time_to_first_token_seconds", ""), mean("ttftproxy_gap_seconds", `versus="first_step"`), mean("ttftproxy_gap_seconds", versusTTFT)}

	var ttft, gaps, chunks []float64
	args := []string{"report"}
	for _, p := range fleet {
		records, err := p.Records()
		check(t, err)
		for _, r := range records {
			if ttft, chunks = append(ttft, *r.TTFT), append(chunks, *r.FirstChunk); r.Gap != nil {
				gaps = append(gaps, *r.Gap)
			}
		}
		args = append(args, p.RecordFile)
	}
	var r analysis.Report
	analyze(t, &r, args...)
	for i, want := range [3]float64{stats.Mean(ttft), stats.Mean(gaps), stats.Mean(chunks) - *r.TTFT.EngineMean} {
		if t.Logf("%s: %.4f ms in Prometheus, %.4f from the records", []string{"TTFT", "first_step gap", "engine_ttft gap"}[i], got[i], want); !(math.Abs(got[i]-want) < 0.002) {
			t.Error("they differ")
		}
	}
}

func TestEachAlertLinksToItsLinesInTheRunbook(t *testing.T) {
	for _, link := range deployed(t, "prometheus/alerts.yml", "runbook_url") {
		file, heading, _ := strings.Cut(link.(string), "#")
		if text, _ := os.ReadFile(rig.Root(file)); !strings.Contains(strings.ToLower(string(text)), "\n### "+heading+"\n") {
			t.Errorf("%s leads nowhere", link)
		}
	}
}

func TestThePreStopHookOutlastsAnOpenStream(t *testing.T) {
	p := startProxy(t)
	command := deployed(t, "kubernetes/deployment.yaml", "preStop")[0].(map[string]any)["exec"].(map[string]any)["command"].([]any)
	script := strings.NewReplacer("http://127.0.0.1:8081", p.Admin, "sleep(10)", "sleep(1)").Replace(command[2].(string))
	streamed := make(chan error, 1)
	go func() {
		streamed <- replay.SendChat(context.Background(), http.DefaultClient, replay.Chat{BaseURL: p.URL, Prompt: "hi", MaxTokens: 160})
	}()
	_, err := rig.LabCommand("python", "-c", script)
	check(t, err)
	if open := scrape(t, p.URL)["ttftproxy_requests_in_flight"]; open != 0 {
		t.Errorf("the hook ended with %v requests open", open)
	}
	check(t, <-streamed)
}
