package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"time"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

type situation struct {
	name      string
	flags     []string
	knobs     rig.Knobs
	count     int
	rate      float64 // 0 is one request at a time
	output    int
	long      float64 // the share of long prompts
	longWords [2]int
	bypass    float64 // the share that goes around the proxy
	simulated bool    // two simulated engines, in place of the lab
	covered   bool    // most streams must get both figures
	dominant  string  // the phase that must be the largest
}

func situations() []situation {
	return []situation{
		{name: "3 short requests/s", count: 120, rate: 3, output: 80, covered: true},
		{name: "long prompts mixed in", count: 100, rate: 2.5, output: 80, long: 0.3, longWords: [2]int{1000, 3000}, covered: true},
		{name: "idle engine", count: 20, output: 8},
		{name: "chunked prefill", count: 24, rate: 1, output: 120, long: 0.2, longWords: [2]int{6000, 7000}},
		{name: "half around the proxy", count: 120, rate: 3, output: 40, bypass: 0.5},
		{
			name: "API server saturated", count: 1500, rate: 150, output: 80, dominant: "frontend",
			knobs: rig.Knobs{"step_ms": 3, "prefill_us_per_token": 5, "decode_us_per_seq": 0},
		},
		{name: "async scheduling", flags: []string{rig.AsyncFlag}, count: 120, rate: 3, output: 80, covered: true},
		{name: "24 sequences at 20/s", flags: []string{"--max-num-seqs", "24"}, count: 400, rate: 20, output: 36, covered: true},
		{name: "two simulated engines", count: 80, rate: 6, output: 40, simulated: true, covered: true},
	}
}

type experiment struct {
	dir, binary string
	scale       float64
	runs        uint64
	labs        rig.Labs
}

func (e *experiment) measure(s situation, spans, verbose bool) (*score, error) {
	t := truth{tokenMs: cmp.Or(s.knobs["prefill_us_per_token"], 400) / 1e3}
	var upstream string
	var lab *rig.Lab
	if s.simulated {
		var mu sync.Mutex
		options := demo.Defaults()
		options.Engines, options.OnStep = 2, func(step demo.Step) {
			mu.Lock()
			defer mu.Unlock()
			t.steps = append(t.steps, step)
		}
		engine := demo.New(options)
		server := httptest.NewServer(engine)
		defer server.Close()
		defer engine.Close()
		upstream = server.URL
	} else {
		var err error
		if lab, err = e.labs.With(s.flags, s.knobs); err != nil {
			return nil, err
		}
		upstream = lab.URL
	}
	e.runs++
	proxy, err := rig.StartProxy(e.binary, upstream, filepath.Join(e.dir, fmt.Sprint(e.runs, ".jsonl")), "TTFTPROXY_SPANS_EXPECTED="+onOff(spans))
	if err != nil {
		return nil, err
	}
	defer proxy.Stop() //nolint:errcheck // Records reports how it ended
	if spans {
		lab.SendSpans(proxy)
		defer lab.SendSpans(nil)
	}
	if err := e.send(s, proxy.URL, upstream); err != nil {
		return nil, err
	}
	time.Sleep(1500 * time.Millisecond) // for the last spans
	records, err := proxy.Records()
	if err == nil && !s.simulated {
		t.spans = lab.Spans()
		t.steps, err = lab.Steps()
	}
	return t.score(records, verbose), err
}

func (e *experiment) send(s situation, proxyURL, directURL string) error {
	next := func(_ int, random *rand.Rand) replay.Chat {
		r := replay.Chat{BaseURL: proxyURL, Prompt: replay.Words(random, 12), MaxTokens: s.output}
		if random.Float64() < s.long {
			r.Prompt = replay.Words(random, s.longWords[0]+random.IntN(s.longWords[1]-s.longWords[0]))
		}
		if random.Float64() < s.bypass {
			r.BaseURL = directURL
		}
		return r
	}
	count := int(float64(s.count) * e.scale)
	if s.rate > 0 {
		return replay.SendChats(context.Background(), e.runs, count, s.rate, next)
	}
	random := rand.New(rand.NewPCG(e.runs, 0))
	for i := range count {
		if err := replay.SendChat(context.Background(), http.DefaultClient, next(i, random)); err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}
