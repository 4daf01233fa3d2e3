//go:build unix

package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"ttftproxy/internal/analysis"
	"ttftproxy/test/rig"
)

// benchmarks checks what is made of vllm bench serve's own files, with no proxy.
func (e *experiment) benchmarks(seed uint64) {
	e.benchmark("warm-up", seed+1000, 2, knobs)
	four, eight := e.benchmark("4-clients", seed, 4, knobs), e.benchmark("8-clients", seed+1, 8, knobs)
	var a answer
	e.ask(&a, "plan", four, "--concurrency", "8")
	e.row("mean TTFT of 8 clients, ms: `plan` on a benchmark's file of 4", a.Predicted.TTFT.Mean, e.report(eight).Mean, 15)

	slower := maps.Clone(knobs)
	slower["prefill_us_per_token"] *= 1.2
	var c analysis.Comparison
	if e.ask(&c, "compare", eight, e.benchmark("8-clients-slower", seed+2, 8, slower)); e.err == nil {
		fmt.Printf("| `compare` on two such files, with prefill 20%% slower | regression in prefill | %s in %s | | |\n", c.Verdict, c.Phase)
		if c.Verdict != analysis.Regression || c.Phase != "prefill" {
			e.missed = errors.Join(e.missed, errors.New("a slower prefill was not named"))
		}
	}
}

// benchmark returns the result file. Each seed has other prompts, so that none is cached. Their lengths vary, or the clients
// would lock into one of several patterns, by the chance of their first requests.
func (e *experiment) benchmark(name string, seed uint64, clients int, knobs rig.Knobs) string {
	file := filepath.Join(e.dir, name+".json")
	var lab *rig.Lab
	if e.err == nil {
		lab, e.err = e.labs.With(nil, knobs)
	}
	if e.err == nil {
		_, e.err = rig.LabCommand("bench", "--base-url", lab.URL, "--dataset-name", "random", "--random-input-len", "2000", "--random-output-len", "40", "--random-range-ratio", "0.3",
			"--ignore-eos", "--num-prompts", fmt.Sprint(min(8*clients, 48)), "--max-concurrency", fmt.Sprint(clients), "--seed", fmt.Sprint(seed),
			"--save-result", "--save-detailed", "--result-filename", file)
	}
	return file
}
