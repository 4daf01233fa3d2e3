//go:build lab

package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

var replicaNames = []string{"replica-a", "replica-b", "replica-c"}

// startReplicas puts a proxy before each of three simulated engines.
func startReplicas(t *testing.T) (fleet []*rig.Proxy) {
	for _, name := range replicaNames {
		engine := demo.New(demo.Defaults())
		server := httptest.NewServer(engine)
		t.Cleanup(server.Close)
		t.Cleanup(engine.Close)
		p, err := rig.StartProxy(binary, server.URL, "", "TTFTPROXY_INSTANCE="+name, "TTFTPROXY_LABELS=team=X-Team")
		check(t, err)
		t.Cleanup(func() { _ = p.Stop() }) // a test may have stopped it
		fleet = append(fleet, p)
	}
	return fleet
}

// sendTraffic gives each replica team chat's requests, and the second one team rag's long prompts too.
func sendTraffic(ctx context.Context, t *testing.T, fleet []*rig.Proxy) {
	var senders sync.WaitGroup
	senders.Go(func() {
		_ = replay.SendChats(ctx, 1, 1e6, 18, func(i int, random *rand.Rand) replay.Chat { // the last are cut off
			return replay.Chat{BaseURL: fleet[i%len(fleet)].URL, Team: "chat", Prompt: replay.Words(random, 20), MaxTokens: 10}
		})
	})
	senders.Go(func() {
		for seed := uint64(2); ctx.Err() == nil; seed++ {
			_ = replay.SendChats(ctx, seed, 1, 1e3, func(_ int, random *rand.Rand) replay.Chat {
				return replay.Chat{BaseURL: fleet[1].URL, Team: "rag", Prompt: replay.Words(random, 8000), MaxTokens: 5}
			})
		}
	})
	t.Cleanup(senders.Wait)
}

// startPrometheus runs the shipped rules and alerts, with the page's address set, and without the minutes that an alert must last.
func startPrometheus(t *testing.T, fleet []*rig.Proxy, page string) *rig.Prometheus {
	dir := t.TempDir()
	for _, name := range []string{"rules.yml", "alerts.yml"} {
		text, err := os.ReadFile(rig.Root("deploy", "prometheus", name))
		check(t, err)
		text = regexp.MustCompile(`for: \d+m`).ReplaceAll([]byte(strings.Replace(string(text), "127.0.0.1:8082", page, 1)), []byte("for: 0m"))
		check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	var targets []string
	for _, p := range fleet {
		targets = append(targets, `"`+strings.TrimPrefix(p.Admin, "http://")+`"`)
	}
	prometheus, err := rig.StartPrometheus(dir, "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [rules.yml, alerts.yml]\n"+
		"scrape_configs: [{job_name: vllm, static_configs: [{targets: ["+strings.Join(targets, ",")+"], labels: {ttft_preset: chat}}]}]")
	check(t, err)
	t.Cleanup(func() { _ = prometheus.Stop() })
	return prometheus
}

// linkOf waits for an alert to fire, and returns its link.
func linkOf(t *testing.T, prometheus *rig.Prometheus, name string) (link string) {
	t.Helper()
	check(t, rig.Eventually(time.Minute, func() error {
		body, _ := rig.Get(prometheus.URL + "/api/v1/alerts") // without one there is no alert
		var reply struct {
			Data struct {
				Alerts []struct{ Labels, Annotations map[string]string }
			}
		}
		_ = json.Unmarshal(body, &reply)
		for _, alert := range reply.Data.Alerts {
			if link = alert.Annotations["page_url"]; alert.Labels["alertname"] == name {
				return nil
			}
		}
		return fmt.Errorf("%s does not fire: %s", name, body)
	}))
	return link
}

// guideFor returns the commands of the guide, for a fleet and its page.
func guideFor(t *testing.T, fleet []*rig.Proxy, page string) (blocks []string) {
	text, err := os.ReadFile(rig.Root("docs", "guides", "fleet-alert.md"))
	check(t, err)
	here := []string{"ttftproxy ", binary + " ", "127.0.0.1:8082", page}
	for i, p := range fleet {
		here = append(here, "http://"+replicaNames[i]+":8081", p.Admin)
	}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, strings.NewReplacer(here...).Replace(match[1]))
	}
	return blocks
}

func TestAnAlertsLinkLeadsToTheReplicaTheSenderAndTheRequestInThreeClicks(t *testing.T) {
	fleet, page := startReplicas(t), rig.FreeAddress()
	guide := guideFor(t, fleet, page)
	server, err := rig.Start(nil, "sh", "-c", "exec "+guide[0])
	check(t, err)
	t.Cleanup(func() { check(t, server.Stop()) })
	prometheus := startPrometheus(t, fleet, page)
	traffic, stop := context.WithCancel(t.Context())
	defer stop()
	sendTraffic(traffic, t, fleet)
	check(t, rig.Eventually(90*time.Second, func() error {
		body, _ := rig.Get("http://" + page + "/api/overview")
		var o struct{ Report struct{ Requests int } }
		if _ = json.Unmarshal(body, &o); o.Report.Requests < 450 {
			return fmt.Errorf("too few requests: %.300s", body)
		}
		return nil
	}))
	stop()

	tab := Open(t, linkOf(t, prometheus, "TTFTAboveTarget"))
	tab.AwaitText("#scope", "Selected: ")
	tab.AwaitText("#replicas", "3 replicas", "replica-b: Its mean TTFT is", "Others' prompts")
	if p := tab.parameters(); p.Get("model") != "simulated" || tab.stretch("since", "until") != 20*time.Minute || strings.Contains(tab.Text("#scope"), "Ignored") {
		t.Errorf("the link has %v, and the page says %s", p, tab.Text("#scope"))
	}
	tab.Save("alert-0", "html")
	tab.Click("#replicas tr:has(.odd) a")
	tab.AwaitText("#replicas", "The rest of the page is about replica-b")
	tab.AwaitText("#findings li", "Caused by team rag")
	tab.Save("alert-1", "html")
	tab.Click("#findings li p a")
	tab.Await(`$("select[name=team]").value === "=rag"`)
	tab.Save("alert-2", "html")
	tab.Click("#list tbody a")
	tab.AwaitText("#request", "Sender team rag", "Proxy replica-b", "Its prompt held up")
	tab.Save("alert-3", "html")

	t.Run("an alert on a replica names it as the records do", func(t *testing.T) {
		tab.Go(linkOf(t, prometheus, "ReplicaUnlikeTheOthers"))
		tab.AwaitText("#replicas", "The rest of the page is about replica-b")
	})
	t.Run("the guide's commands", func(t *testing.T) {
		out, err := exec.Command("sh", "-ec", strings.Join(guide[1:], "")).CombinedOutput()
		const want = `replica-b .* odd .*Odd: replica-b\. Its mean TTFT .* 1\. prefill_stalls: .*Caused by team rag .*\(team rag, .*Its prompt held up`
		if err != nil || !regexp.MustCompile(want).MatchString(strings.Join(strings.Fields(string(out)), " ")) {
			t.Errorf("%v; it was to match %s:\n%s", err, want, out)
		}
	})
	t.Run("a proxy that stops is named, and its requests stay", func(t *testing.T) {
		check(t, fleet[1].Stop())
		tab.AwaitText("#health", "Source down", fleet[1].Admin, "Answering: 2 of 3")
		tab.AwaitText("#findings li", "Caused by team rag")
		tab.Inspect("source-down")
	})
}
