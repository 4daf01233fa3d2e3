//go:build lab

package stores

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

const outage = 15 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scene is two proxies that write to one store, each before a simulated engine.
type scene struct {
	binary, url string
	server      *Server
	proxies     []*rig.Proxy
}

// newScene starts the proxies while the server is away.
func newScene(t *testing.T) *scene {
	rig.DependOnSource()
	dir := t.TempDir()
	binary, err := rig.Build(dir)
	must(t, err)
	server, err := NewServer(filepath.Join(dir, "server"))
	must(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	must(t, server.Stop())
	s := &scene{binary: binary, server: server, url: "clickhouse://" + User + "@" + server.Native + "/fleet"}
	t.Setenv("TTFTPROXY_STORE_PASSWORD", Password)
	for i := range 2 {
		address := rig.FreeAddress()
		engine, err := rig.Start(nil, binary, "demo", "--engine", address)
		must(t, err)
		t.Cleanup(func() { _ = engine.Stop() })
		must(t, engine.Ready("http://"+address+"/metrics", time.Minute))
		proxy, err := rig.StartProxy(binary, address, filepath.Join(dir, fmt.Sprint(i, ".jsonl")), "TTFTPROXY_STORE_URL="+s.url,
			"TTFTPROXY_STORE_INTERVAL=500ms", "TTFTPROXY_INSTANCE="+Replica(i), "TTFTPROXY_LABELS=team=X-Team", "TTFTPROXY_LABEL_KEY=shared")
		must(t, err)
		t.Cleanup(func() { _ = proxy.Stop() })
		s.proxies = append(s.proxies, proxy)
	}
	must(t, server.Start())
	return s
}

// run returns a command's standard output, or its error with its message.
func (s *scene) run(args ...string) (string, error) {
	var message bytes.Buffer
	cmd := exec.Command(s.binary, args...)
	cmd.Stderr = &message
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &message)
	}
	return string(out), err
}

// traffic has two clients on each proxy for some time, and returns their TTFTs in order.
func (s *scene) traffic(t *testing.T, length time.Duration) (ttfts []float64) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	end := time.Now().Add(length)
	for i, proxy := range slices.Concat(s.proxies, s.proxies) {
		clients.Go(func() {
			for time.Now().Before(end) {
				ttft, err := stream(t.Context(), proxy.URL, fmt.Sprint("team's ", i))
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				ttfts = append(ttfts, ttft.Seconds()*1e3)
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	slices.Sort(ttfts)
	return ttfts
}

func stream(ctx context.Context, url, team string) (ttft time.Duration, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/completions", strings.NewReader(`{"prompt":"Hello","max_tokens":8,"stream":true}`))
	if err != nil {
		return 0, err
	}
	req.Header.Set("X-Team", team)
	began := time.Now()
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	reply := bufio.NewReader(resp.Body)
	first, _ := reply.ReadString('\n')
	ttft = time.Since(began)
	if rest, err := io.ReadAll(reply); err != nil || !bytes.Contains(rest, []byte("[DONE]")) {
		return 0, errors.Join(err, fmt.Errorf("the reply is %s%s", first, rest))
	}
	return ttft, nil
}

func (s *scene) sum(t *testing.T, metric string) (sum float64) {
	for _, proxy := range s.proxies {
		series, err := rig.Scrape(proxy.Admin)
		must(t, err)
		sum += series.Sum(metric, "")
	}
	return sum
}

func TestTwoProxiesWriteThroughAnOutage(t *testing.T) {
	s := newScene(t)
	before := s.traffic(t, 5*time.Second)
	var stopping sync.WaitGroup
	stopping.Go(func() { _ = s.server.Stop() }) // among the writes
	between := s.traffic(t, 2*time.Second)
	stopping.Wait()
	during := s.traffic(t, outage)
	if waiting := s.sum(t, "ttftproxy_store_lines_waiting"); waiting < float64(len(during))/2 || s.sum(t, "ttftproxy_store_failures_total") == 0 {
		t.Errorf("%v lines wait after %d requests", waiting, len(during))
	}
	must(t, s.server.Start())
	after := s.traffic(t, 5*time.Second)
	for i, ms := range [][]float64{before, during, after} {
		t.Logf("%s the outage: %d requests; TTFT at the client p50 %.1f ms, p99 %.1f, max %.1f",
			[]string{"before", "during", "after"}[i], len(ms), stats.Quantile(ms, 0.5), stats.Quantile(ms, 0.99), slices.Max(ms))
	}
	// A request that waited for the store would have waited for the outage's end.
	if slowest := slices.Max(slices.Concat(between, during)); slowest > float64(outage.Milliseconds())/5 {
		t.Errorf("a request waited %.0f ms", slowest)
	}
	if dropped := s.sum(t, "ttftproxy_store_lines_dropped_total"); dropped > 0 {
		t.Errorf("%v lines were dropped", dropped)
	}

	var files []string
	lines := 0
	for _, proxy := range s.proxies {
		must(t, proxy.Stop())
		text, err := os.ReadFile(proxy.RecordFile)
		must(t, err)
		files, lines = append(files, proxy.RecordFile), lines+bytes.Count(text, []byte("\n"))
		if log := proxy.Output(); strings.Contains(log, "horse") || !strings.Contains(log, "the store takes lines again") {
			t.Errorf("the log is:\n%s", log)
		}
	}
	sent := len(slices.Concat(before, between, during, after))
	stored, err := s.server.Ask("SELECT countIf(kind = 'request'), uniqExactIf(id, kind = 'request'), count(), uniqExact(kind) FROM fleet.lines_v1")
	if want := fmt.Sprintf("%d\t%d\t%d\t3", sent, sent, lines); err != nil || stored != want {
		t.Errorf("requests, their ids, lines and kinds are %q, want %q; %v", stored, want, err)
	}
	t.Logf("%d requests, %d lines", sent, lines)
	s.checkCommands(t, files)
}

func (s *scene) checkCommands(t *testing.T, files []string) {
	loaded, err := s.run(slices.Concat([]string{"load"}, files, []string{s.url})...)
	if err != nil || strings.Count(loaded, "added 0 lines") != len(files) {
		t.Errorf("loading what the proxies wrote gives %s%v", loaded, err)
	}
	id, err := s.server.Ask("SELECT id FROM fleet.lines_v1 WHERE kind = 'request' ORDER BY ttft_ms DESC LIMIT 1")
	must(t, err)
	for _, args := range [][]string{
		{"report"}, {"report", "--format", "json", "--by", "instance", "--slo", "ttft=1s"}, {"report", "--where", "team=team's 1"}, {"explain", id}, {"plan", "--load", "2"},
	} {
		got, gotErr := s.run(append(args, s.url)...)
		want, wantErr := s.run(append(args, files...)...)
		if got != want || fmt.Sprint(gotErr) != fmt.Sprint(wantErr) || (got == "" && args[0] != "plan") {
			t.Errorf("%s on the store gives\n%s%v\nand on the files\n%s%v", args, got, gotErr, want, wantErr)
		}
	}
	if out, err := s.run("compare", s.url, files[0], "--where", "instance="+Replica(0), "--format", "json"); !strings.Contains(out, `"verdict"`) || strings.Contains(out, `"verdict": "regression"`) {
		t.Errorf("compare gives %s%v", out, err)
	}
	t.Setenv("TTFTPROXY_STORE_PASSWORD", "wrong-horse")
	if _, err := s.run("report", s.url); !strings.Contains(fmt.Sprint(err), "Wrong password") || strings.Contains(fmt.Sprint(err), "horse") {
		t.Errorf("a wrong password gives %v", err)
	}
}
