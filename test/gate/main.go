// Command gate measures how often compare cries wolf, cannot tell, and catches a slowdown, on
// independent pairs of simulated runs that go through the proxy's own measuring. It prints the table in
// docs/accuracy.md, and fails if a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

const (
	requests  = 100
	perSecond = 4
	threshold = 5
)

// change is how many times as long the second run's decoding and prefill take.
type change struct {
	name            string
	decode, prefill float64
}

var changes = []change{{"none", 1, 1}, {"prefill 15% slower", 1, 1.15}, {"decode 15% slower", 1.15, 1}, {"decode 10% slower", 1.1, 1}}

// way is a way to compare.
type way struct {
	name     string
	sameLoad bool
	compare  func(before, after *store.Selection, threshold float64) *analysis.Comparison
}

var ways = []way{{"one load, in pairs", true, analysis.Compare}, {"two loads, `--costs`", false, analysis.CompareCosts}}

func main() {
	pairs := flag.Int("pairs", 200, "how many pairs for each row")
	flag.Parse()
	fmt.Println("| Compared | Change | `regression` | `inconclusive` | `no_change` | `improvement` |\n|---|---|---|---|---|---|")
	var missed error
	for _, w := range ways {
		missed = errors.Join(missed, w.measure(*pairs))
	}
	if missed != nil {
		fmt.Fprintln(os.Stderr, "gate:", missed)
		os.Exit(1)
	}
}

func run(load, noise uint64, c change) (*store.Selection, error) {
	server := tape.UsualServer()
	server.Costs = server.Costs.Scaled(c.decode, c.prefill)
	return tape.Simulate("simulated", noise, server, tape.MixedLoad(load, requests, perSecond)).Select(store.Query{})
}

func (w way) measure(pairs int) (missed error) {
	verdicts := make([]map[string]int, len(changes))
	for i := range verdicts {
		verdicts[i] = map[string]int{}
	}
	for pair := range uint64(pairs) {
		first, second := 2*pair, 2*pair+1
		before, err := run(first, first, changes[0])
		for i, c := range changes {
			after, another := run(map[bool]uint64{true: first, false: second}[w.sameLoad], second, c)
			if err != nil || another != nil {
				return errors.Join(err, another)
			}
			verdicts[i][w.compare(before, after, threshold).Verdict]++
		}
	}
	for i, c := range changes {
		v := verdicts[i]
		fmt.Printf("| %s | %s | %d | %d | %d | %d |\n", w.name, c.name, v[analysis.Regression], v[analysis.Inconclusive], v[analysis.NoChange], v[analysis.Improvement])
		if i == 0 && (20*v[analysis.Regression] > pairs || 10*v[analysis.Inconclusive] > pairs) || i > 0 && 10*v[analysis.Regression] < 9*pairs {
			missed = errors.Join(missed, fmt.Errorf("%s, with the change %q, misses its target", w.name, c.name))
		}
	}
	return missed
}
