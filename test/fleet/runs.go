//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

// setup is one way from the agents to the labs.
type setup struct {
	name     string
	labs     int
	requests int    // of each agent
	upstream string // nginx's directives
	buffers  bool
	front    bool // a proxy stands before nginx
	picked   bool // the guide's client chooses, in nginx's place
}

const bySession = "hash $http_x_session consistent;"

var (
	inTurn   = setup{name: "in-turn", labs: 2, requests: 20}
	together = setup{name: "together", labs: 2, requests: 20, upstream: bySession}
	oneLab   = setup{name: "one-lab", labs: 1, requests: 20}
	picked   = setup{name: "picked", labs: 2, requests: 20, picked: true}
	fronted  = setup{name: "front", labs: 2, requests: 6, upstream: bySession, front: true}
	buffered = setup{name: "front-buffered", labs: 2, requests: 6, upstream: bySession, front: true, buffers: true}
)

var knobs = rig.Knobs{"step_ms": 30, "prefill_us_per_token": 200, "decode_us_per_seq": 200}

// run is what a setup gave.
type run struct {
	setup
	dir string
	truth
}

// truth owes nothing to the proxies: the clients timed it, and the labs counted it.
type truth struct {
	Requests    int     `json:"requests"`
	MeanTTFT    float64 `json:"mean_ttft_ms"`
	P95TTFT     float64 `json:"p95_ttft_ms"`
	CachedShare float64 `json:"cached_share"`
}

func (r run) replicaFiles() (files []string) {
	for i := range r.labs {
		files = append(files, filepath.Join(r.dir, fmt.Sprintf("replica-%d.jsonl", i+1)))
	}
	return files
}

func (r run) frontFile() string { return filepath.Join(r.dir, "front.jsonl") }

// run makes a setup's run, unless the experiment's folder has it.
func (e *experiment) run(s setup) run {
	r := run{setup: s, dir: filepath.Join(e.dir, s.name)}
	file := filepath.Join(r.dir, "truth.json")
	if text, err := os.ReadFile(file); err == nil {
		e.fail(json.Unmarshal(text, &r.truth))
		return r
	}
	for e.err == nil && len(e.labs) < s.labs {
		e.fail(e.addLab())
	}
	if e.err == nil {
		e.fail(errors.Join(os.RemoveAll(r.dir), os.MkdirAll(r.dir, 0o750), e.record(&r)))
	}
	if e.err == nil {
		text, _ := json.Marshal(r.truth) // it holds only numbers
		fmt.Fprintf(os.Stderr, "%s: %s\n", s.name, text)
		e.fail(os.WriteFile(file, text, 0o600))
	}
	return r
}

func (e *experiment) addLab() error {
	lab, err := rig.StartLab(e.scratch, rig.AsyncFlag)
	if err != nil {
		return err
	}
	e.labs = append(e.labs, lab)
	if err := lab.Turn(knobs); err != nil {
		return err
	}
	_, err = traffic{requests: 1, salt: "warm-up", route: to(lab.URL)}.send() // so that no run has the first step
	return err
}

func to(baseURL string) func([]byte) (string, error) {
	return func([]byte) (string, error) { return baseURL, nil }
}

func (e *experiment) record(r *run) (err error) {
	var stops []func() error
	defer func() {
		for _, stop := range slices.Backward(stops) {
			err = errors.Join(err, stop())
		}
	}()
	startProxy := func(upstream, file string) (*rig.Proxy, error) {
		name := filepath.Base(file[:len(file)-len(".jsonl")])
		p, err := rig.StartProxy(e.binary, upstream, file, "TTFTPROXY_INSTANCE="+name, "TTFTPROXY_LABELS=team=X-Team", "TTFTPROXY_LABEL_KEY=one key for the whole fleet")
		if err == nil {
			stops = append(stops, p.Stop)
		}
		return p, err
	}
	replicas := make([]*rig.Proxy, r.labs)
	for i, file := range r.replicaFiles() {
		if replicas[i], err = startProxy(e.labs[i].URL, file); err != nil {
			return err
		}
	}
	t := traffic{seed: e.seed, requests: r.requests, salt: r.name}
	if r.picked {
		p, err := startPicker(replicas)
		if err != nil {
			return err
		}
		t.route, stops = p.pick, append(stops, p.stop)
		return e.measure(r, t)
	}
	location := `proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection "";`
	if r.buffers {
		location = "" // by default it asks in HTTP/1.0, and holds a reply until it has 4 KB
	}
	nginx, err := rig.StartNginx(e.scratch, replicas, r.upstream, location)
	if err != nil {
		return err
	}
	t.route, stops = to(nginx.URL), append(stops, nginx.Stop)
	if r.front {
		front, err := startProxy(nginx.URL, r.frontFile())
		if err != nil {
			return err
		}
		t.route = to(front.URL)
	}
	return e.measure(r, t)
}

func (e *experiment) measure(r *run, t traffic) error {
	hitsBefore, queriesBefore, failedBefore := e.cacheCounters()
	ttfts, err := t.send()
	time.Sleep(3 * time.Second) // the proxies read the engines' last counts
	hits, queries, failed := e.cacheCounters()
	slices.Sort(ttfts)
	r.truth = truth{len(ttfts), stats.Sum(ttfts) / float64(len(ttfts)), stats.Quantile(ttfts, 0.95), (hits - hitsBefore) / (queries - queriesBefore)}
	return errors.Join(err, failedBefore, failed)
}

func (e *experiment) cacheCounters() (hits, queries float64, err error) {
	for _, lab := range e.labs {
		series, failure := rig.Scrape(lab.URL)
		hits, queries = hits+series.Sum("vllm:prefix_cache_hits_total", ""), queries+series.Sum("vllm:prefix_cache_queries_total", "")
		err = errors.Join(err, failure)
	}
	return hits, queries, err
}
