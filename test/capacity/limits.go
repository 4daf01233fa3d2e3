//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"

	"ttftproxy/internal/replay"
	"ttftproxy/internal/store"
)

// limits checks the highest load that goes on for good, from a run at about half of it. That run reaches neither limit for long.
func (e *experiment) limits(seed uint64) {
	for _, c := range []struct {
		name      string
		flags     []string
		told      []string // since no metric shows it
		perSecond float64
	}{
		{"16 sequences", []string{"--max-num-seqs", "16"}, []string{"--set", "max-num-seqs=16"}, 3.6},
		{"a KV cache of 8,000 tokens", []string{"--num-gpu-blocks-override", "500", "--max-model-len", "4096"}, nil, 3.6},
	} {
		send := func(seed uint64, count int) func(string) error {
			return func(url string) error {
				return replay.SendChats(context.Background(), seed, count, c.perSecond, func(_ int, random *rand.Rand) replay.Chat {
					return replay.Chat{BaseURL: url, Prompt: replay.Words(random, 100+random.IntN(600)), MaxTokens: 30 + random.IntN(60), Extra: map[string]any{"ignore_eos": true}}
				})
			}
		}
		e.record(c.flags, send(seed+1000, 5))
		half := e.record(c.flags, send(seed, 200))
		var a answer
		e.ask(&a, append([]string{"plan", half}, c.told...)...)
		full := e.record(c.flags, func(url string) error {
			return exec.Command(e.binary, "replay", half, "--to", url, "--concurrency", "40").Run()
		})
		e.row(fmt.Sprintf("highest sustained rate with %s, from %g/s", c.name, c.perSecond), a.Rate, e.fullRate(full), 10)
	}
}

// fullRate is how fast requests began to get tokens while others were waiting, once the first had made room.
func (e *experiment) fullRate(path string) float64 {
	if e.err != nil {
		return 0
	}
	file, err := os.Open(path)
	if e.err = err; err != nil {
		return 0
	}
	defer file.Close()
	table := store.NewTable(store.Query{})
	if e.err = table.Read(path, file); e.err != nil {
		return 0
	}
	var firsts []float64
	for _, r := range table.Finish().All {
		firsts = append(firsts, r.Chunk())
	}
	slices.Sort(firsts)
	firsts = firsts[len(firsts)/8:]
	return 1e3 * float64(len(firsts)-1) / (firsts[len(firsts)-1] - firsts[0])
}
