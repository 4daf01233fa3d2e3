//go:build unix

// Command capacity checks replay and plan against the lab with async scheduling: it records a load, replays
// it at other rates and with another flag, and compares. It prints the figures behind docs/accuracy.md, and fails if a target is missed.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

const (
	requests, perSecond = 160, 4
	threshold           = "256"
	targetMs            = 700
)

var knobs = rig.Knobs{"step_ms": 22, "prefill_us_per_token": 110, "decode_us_per_seq": 200}

func main() {
	keep := flag.String("keep", "", "keep the record files in this `folder`")
	seed := flag.Uint64("seed", 1, "of the recorded load")
	only := flag.String("only", "load,limits,benchmark", "make only these `checks`")
	flag.Parse()
	if err := run(*keep, *seed, strings.Split(*only, ",")); err != nil {
		fmt.Fprintln(os.Stderr, "capacity:", err)
		os.Exit(1)
	}
}

// experiment keeps its first error, after which its methods do nothing.
type experiment struct {
	dir, binary, original string
	labs                  rig.Labs
	runs                  int
	err, missed           error
}

func run(dir string, seed uint64, checks []string) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "capacity"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	e := &experiment{dir: dir, labs: rig.Labs{Dir: dir, Async: true}}
	defer e.labs.Close()
	e.binary, e.err = rig.Build(dir)
	fmt.Println("| Figure | Expected | In the lab | Error | Target |\n|---|---|---|---|---|")
	for _, name := range checks {
		check := map[string]func(uint64){"load": e.otherLoads, "limits": e.limits, "benchmark": e.benchmarks}[name]
		if check == nil {
			return fmt.Errorf("-only: there is no check %q", name)
		}
		check(seed)
	}
	return errors.Join(e.err, e.missed)
}

func (e *experiment) otherLoads(seed uint64) {
	e.record(nil, func(url string) error { return traffic(url, seed+1000, 10) }) // so that no run has the first step
	e.original = e.record(nil, func(url string) error { return traffic(url, seed, requests) })
	e.row("mean TTFT of a replay, ms: the original's", e.report(e.original).Mean, e.report(e.replay(1)).Mean, 10)
	e.row("mean TTFT at twice the load, ms: `plan`", e.predicted("--load", "2").Mean, e.report(e.replay(2)).Mean, 15)
	e.maxLoad()
	changed := e.replay(1, "--long-prefill-token-threshold", threshold)
	for _, team := range []string{"chat", "rag"} {
		where := "--where=team=" + team
		e.row(fmt.Sprintf("%s's p99 TTFT with a threshold of %s, ms: `plan`", team, threshold),
			e.predicted(where, "--set", plan.LongPrefill+"="+threshold).P99, e.report(changed, where).P99, 25)
	}
}

func traffic(url string, seed uint64, count int) error {
	shared := replay.Words(rand.New(rand.NewPCG(seed, 1)), 200)
	return replay.SendChats(context.Background(), seed, count, perSecond, func(i int, random *rand.Rand) replay.Chat {
		r := replay.Chat{BaseURL: url, Team: "chat", Prompt: replay.Words(random, 20+random.IntN(200)), MaxTokens: 20 + random.IntN(60)}
		r.Extra = map[string]any{"ignore_eos": true}
		switch {
		case i%14 == 7:
			r.Team, r.Prompt = "rag", replay.Words(random, 2000+random.IntN(2000))
		case i%7 == 3:
			r.Team, r.Whole = "batch", true
		case i%3 == 0:
			r.Prompt = shared + r.Prompt
		}
		return r
	})
}

// record returns the record file of what is sent to a lab with some further flags.
func (e *experiment) record(flags []string, send func(url string) error) string {
	e.runs++
	file := filepath.Join(e.dir, fmt.Sprintf("%02d.jsonl", e.runs))
	var lab *rig.Lab
	var proxy *rig.Proxy
	if e.err == nil {
		lab, e.err = e.labs.With(append(flags, "--enable-prompt-tokens-details"), knobs)
	}
	if e.err == nil {
		proxy, e.err = rig.StartProxy(e.binary, lab.URL, file, "TTFTPROXY_LABELS=team=X-Team")
	}
	if e.err == nil {
		e.err = errors.Join(send(proxy.URL), proxy.Stop())
	}
	return file
}

func (e *experiment) replay(load float64, flags ...string) string {
	return e.replayFile(e.original, load, flags...)
}

func (e *experiment) replayFile(file string, load float64, flags ...string) string {
	return e.record(flags, func(url string) error {
		out, err := exec.Command(e.binary, "replay", file, "--to", url, "--load", fmt.Sprint(load)).Output()
		fmt.Fprintf(os.Stderr, "%.2f times: %s", load, out)
		return err
	})
}

func (e *experiment) ask(result any, args ...string) {
	if e.err != nil {
		return
	}
	out, err := exec.Command(e.binary, append(args, "--format", "json")...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 { // a regression
		err = nil
	}
	if e.err = errors.Join(err, json.Unmarshal(out, result)); e.err != nil {
		e.err = fmt.Errorf("%v: %w", args, e.err)
	}
}

func (e *experiment) report(args ...string) analysis.Latency {
	r := analysis.Report{TTFT: new(analysis.Latency)}
	e.ask(&r, append([]string{"report"}, args...)...)
	return *r.TTFT
}

// answer is what is needed of a plan.
type answer struct {
	Predicted struct {
		TTFT analysis.Latency `json:"ttft_ms"`
	}
	MaxLoad float64 `json:"max_load"`
	Rate    float64 `json:"max_sustained_requests_per_s"`
}

func (e *experiment) predicted(args ...string) analysis.Latency {
	var a answer
	e.ask(&a, append([]string{"plan", e.original}, args...)...)
	return a.Predicted.TTFT
}

// maxLoad bisects with replays, to within 7%.
func (e *experiment) maxLoad() {
	var a answer
	e.ask(&a, "plan", e.original, "--slo", fmt.Sprintf("ttft.p90=%dms", targetMs))
	good, bad := a.MaxLoad/1.6, a.MaxLoad*1.6
	for e.err == nil && bad > 1.07*good {
		if middle := math.Sqrt(good * bad); e.report(e.replayFile(e.lasting(middle), middle)).P90 <= targetMs {
			good = middle
		} else {
			bad = middle
		}
	}
	e.row(fmt.Sprintf("highest load with a p90 TTFT of %d ms: `max_load`", targetMs), a.MaxLoad, math.Sqrt(good*bad), 15)
}

// lasting returns a file in which the original's requests come again and again, for a minute at some load.
func (e *experiment) lasting(load float64) string {
	const period = requests / perSecond * time.Second
	original, err := os.ReadFile(e.original)
	var repeated bytes.Buffer
	for round := range int(math.Ceil(load * time.Minute.Seconds() / period.Seconds())) {
		for line := range bytes.Lines(original) {
			var r record.Request
			if json.Unmarshal(line, &r) == nil && r.Kind == "request" {
				r.ID, r.Time = fmt.Sprint(r.ID, round), r.Time.Add(time.Duration(round)*period)
				err = errors.Join(err, json.NewEncoder(&repeated).Encode(r))
			}
		}
	}
	file := filepath.Join(e.dir, "repeated.jsonl")
	e.err = errors.Join(e.err, err, os.WriteFile(file, repeated.Bytes(), 0o600))
	return file
}

func (e *experiment) row(what string, expected, found, target float64) {
	if e.err != nil {
		return
	}
	off := 100 * (expected/found - 1)
	fmt.Printf("| %s | %.4g | %.4g | %+.1f%% | %.0f%% |\n", what, expected, found, off, target)
	if !(math.Abs(off) <= target) {
		e.missed = errors.Join(e.missed, fmt.Errorf("%s is %.1f%% off", what, off))
	}
}
