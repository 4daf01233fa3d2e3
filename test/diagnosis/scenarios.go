//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

const healthy = "none"

type scenario struct {
	cause, how string
	flags      []string
	knobs      rig.Knobs
	fresh      bool // needs an engine that has served nothing
	send       traffic
	meddle     func(lab *rig.Lab) error // runs beside the traffic
	slo        string
}

type traffic func(p *rig.Proxy, seed uint64) error

// poisson sends short chat requests, each changed by vary.
func poisson(count int, rate float64, output int, vary func(i int, random *rand.Rand, r *replay.Chat)) traffic {
	return func(p *rig.Proxy, seed uint64) error {
		return replay.SendChats(context.Background(), seed, count, rate, func(i int, random *rand.Rand) replay.Chat {
			r := replay.Chat{BaseURL: p.URL, Prompt: replay.Words(random, 12), MaxTokens: output}
			if vary != nil {
				vary(i, random, &r)
			}
			return r
		})
	}
}

func scenarios() []scenario {
	tools := []string{"--enable-auto-tool-choice", "--tool-call-parser", "hermes"}
	return []scenario{
		{cause: "cold_start", how: "`cold_ms` 330 on a new engine", flags: tools, knobs: rig.Knobs{"cold_ms": 330}, fresh: true, send: poisson(20, 3, 20, nil)},
		{cause: healthy, how: "3 short requests/s", flags: tools, send: poisson(45, 3, 60, nil)},
		{cause: "cold_prefix_cache", how: "ten prompts of 335 tokens, twice", flags: tools, send: func(p *rig.Proxy, seed uint64) error {
			once := poisson(10, 2, 120, func(_ int, random *rand.Rand, r *replay.Chat) { r.Prompt = replay.Words(random, 335) })
			return errors.Join(once(p, seed), once(p, seed))
		}},
		{cause: "long_prompts", how: "2,000-token prompts at 0.4/s", flags: tools, send: poisson(8, 0.4, 10, func(_ int, random *rand.Rand, r *replay.Chat) {
			r.Prompt = replay.Words(random, 2000)
		})},
		{cause: "prefill_stalls", how: "8/s, one in 25 with 3,000 tokens", flags: tools, send: poisson(100, 8, 20, func(i int, random *rand.Rand, r *replay.Chat) {
			if i%25 == 10 {
				r.Prompt = replay.Words(random, 3000)
			}
		})},
		{cause: "slow_decode", how: "`step_ms` 120, with `--slo tpot=50ms`", flags: tools, slo: "tpot=50ms", knobs: rig.Knobs{"step_ms": 120}, send: poisson(20, 3, 30, nil)},
		{
			cause: "api_server", how: "3 ms steps at 400/s", flags: tools, send: poisson(1600, 400, 80, nil),
			knobs: rig.Knobs{"step_ms": 3, "prefill_us_per_token": 5, "decode_us_per_seq": 0},
		},
		{cause: "api_server", how: "the API server stopped for 0.8 s in every 4", flags: tools, send: poisson(80, 4, 80, nil), meddle: stopAPIServer},
		{cause: "low_throughput", how: "`step_ms` 80 after 10 s", flags: tools, send: poisson(80, 4, 60, nil), meddle: func(lab *rig.Lab) error {
			time.Sleep(10 * time.Second)
			return lab.Turn(rig.Knobs{"step_ms": 80})
		}},
		{cause: "unexplained", how: "2,000-token prompts that go around the proxy", flags: tools, send: poisson(80, 4, 60, nil), meddle: bypass},
		{cause: "withheld_output", how: "tool calls, with the hermes parser", flags: tools, send: poisson(20, 3, 60, func(_ int, _ *rand.Rand, r *replay.Chat) {
			r.Prompt = "SAY[[<tool_call>\n{\"name\": \"get_weather\", \"arguments\": {}}\n</tool_call>]]"
			r.Extra = map[string]any{"tools": []any{map[string]any{"type": "function", "function": map[string]any{"name": "get_weather"}}}}
		})},
		{cause: "slow_clients", how: "clients that pause for 6 s without reading", flags: tools, knobs: rig.Knobs{"step_ms": 1}, send: slowReaders},
		{cause: "proxy_overload", how: "the proxy stopped for 60 ms in every 100, as a CPU limit does", flags: tools, send: throttled(poisson(40, 4, 30, nil))},
		{cause: "errors", how: "one request in four for an unknown model", flags: tools, send: func(p *rig.Proxy, seed uint64) error {
			_ = poisson(20, 4, 20, func(i int, _ *rand.Rand, r *replay.Chat) { // some are meant to fail
				if i%4 == 0 {
					r.Extra = map[string]any{"model": "unknown"}
				}
			})(p, seed)
			return nil
		}},
		{cause: "kv_pressure", how: "a KV cache of 2,048 tokens", flags: []string{"--num-gpu-blocks-override", "128", "--max-model-len", "1024"}, send: poisson(40, 8, 150, nil)},
		{cause: "queueing", how: "`--max-num-seqs 24` at 20/s", flags: []string{"--max-num-seqs", "24"}, send: poisson(200, 20, 45, nil)},
	}
}

func (e *experiment) record(s scenario, spans bool) (file string, err error) {
	if s.fresh {
		e.labs.Close()
	}
	lab, err := e.labs.With(s.flags, s.knobs)
	if err != nil {
		return "", err
	}
	file = e.file(s.cause)
	p, err := rig.StartProxy(e.binary, lab.URL, file, fmt.Sprint("TTFTPROXY_SPANS_EXPECTED=", spans))
	if err != nil {
		return "", err
	}
	if spans {
		lab.SendSpans(p)
		defer lab.SendSpans(nil)
	}
	var meddling sync.WaitGroup
	if s.meddle != nil {
		meddling.Go(func() { err = s.meddle(lab) })
	}
	sent := s.send(p, e.seed)
	meddling.Wait()
	return file, errors.Join(err, sent, p.Stop())
}

// stopAPIServer leaves the engine's own process running.
func stopAPIServer(lab *rig.Lab) (err error) {
	for range 4 {
		time.Sleep(3200 * time.Millisecond)
		err = errors.Join(err, lab.Cmd.Process.Signal(syscall.SIGSTOP))
		time.Sleep(800 * time.Millisecond)
		err = errors.Join(err, lab.Cmd.Process.Signal(syscall.SIGCONT))
	}
	return err
}

func bypass(lab *rig.Lab) error {
	time.Sleep(6 * time.Second)
	return replay.SendChats(context.Background(), rand.Uint64(), 8, 0.8, func(_ int, random *rand.Rand) replay.Chat {
		return replay.Chat{BaseURL: lab.URL, Prompt: replay.Words(random, 2000), MaxTokens: 10}
	})
}

func throttled(send traffic) traffic {
	return func(p *rig.Proxy, seed uint64) error {
		done := make(chan error, 1)
		go func() { done <- send(p, seed) }()
		for len(done) == 0 {
			_ = p.Cmd.Process.Signal(syscall.SIGSTOP)
			time.Sleep(60 * time.Millisecond)
			_ = p.Cmd.Process.Signal(syscall.SIGCONT)
			time.Sleep(40 * time.Millisecond)
		}
		return <-done
	}
}

func slowReaders(p *rig.Proxy, _ uint64) error {
	const body = `{"stream":true,"max_tokens":1500,"prompt":"hello"}`
	errs := make([]error, 4)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() {
			c, err := net.Dial("tcp", strings.TrimPrefix(p.URL, "http://"))
			if errs[i] = err; err != nil {
				return
			}
			defer c.Close()
			_ = c.SetDeadline(time.Now().Add(time.Minute))
			fmt.Fprintf(c, "POST /v1/completions HTTP/1.1\r\nHost: lab\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			time.Sleep(6 * time.Second)
			_, errs[i] = io.Copy(io.Discard, c)
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
