//go:build linux

// Command bench compares ttftproxy with nginx and with a direct connection, or with -soak shows that it holds at scale.
// It prints the figures behind docs/accuracy.md, and exits 1 if a required figure is missed.
// It needs Linux, two cores, taskset, GNU time, jq, nginx and clickhouse-server, and stays on loopback.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

const (
	loadCore  = "0"
	proxyCore = "1"
	bothCores = loadCore + "," + proxyCore
)

func main() {
	rounds := flag.Int("rounds", 7, "repeat this often, in shuffled order")
	window := flag.Duration("window", 7*time.Second, "measure each workload for this long")
	only := flag.String("only", "", "run only the targets that match this `pattern`: "+strings.Join(targets, ", "))
	work := flag.String("work", "", "run only the workloads that match this `pattern`: see main.go, or soak.go")
	soak := flag.Duration("soak", 0, "in place of the benchmark, run the scale checks, with abuses and with faults for this long each")
	prompts := flag.Bool("prompts", false, "in place of the benchmark, measure what reading prompts costs")
	binary := flag.String("binary", "", "use this build of ttftproxy")
	flag.Parse()
	err := withLab(*binary, func(l *lab) error {
		if *soak > 0 {
			return l.soak(*soak, *work)
		}
		if err := keepToLoadCore(); err != nil {
			return err
		}
		if *prompts {
			return l.promptCosts(*rounds)
		}
		return l.benchmark(*rounds, *window, *only, *work)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// lab is what every run shares.
type lab struct {
	dir, binary string
	upstream    *upstream
	store       *stores.Server // nil until a target needs it
}

func withLab(binary string, run func(*lab) error) (err error) {
	l := &lab{binary: binary}
	if l.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(l.dir)
	if binary == "" {
		if l.binary, err = rig.Build(l.dir); err != nil {
			return err
		}
	}
	if l.upstream, err = startUpstream(); err != nil {
		return err
	}
	defer l.upstream.Close()
	defer l.stopStore()
	return run(l)
}

func keepToLoadCore() error {
	if out, err := exec.Command("taskset", "-apc", loadCore, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("taskset: %w: %s", err, out)
	}
	runtime.GOMAXPROCS(2) // the pacer sleeps in a system call, and must not hold up the others
	debug.SetGCPercent(400)
	return nil
}

// workload is run on a fresh process of each of its targets.
type workload struct {
	name    string
	targets []string
	run     func(t *target, window time.Duration, out results) error
}

func (l *lab) workloads() []workload {
	alone := []string{"ttftproxy"}
	return []workload{
		{"tokens", targets, l.measureTokens},
		{"short", targets, measureShort},
		{"agents", []string{"nginx", "ttftproxy", "stored"}, l.measureAgents},
		{"memory", []string{"nginx", "ttftproxy"}, l.measureMemory},
		{"watched", alone, l.measureWatched},
		{"scrapes", alone, measureScrapes},
		{"full", alone, measureFullCore},
	}
}

// benchmark runs a workload's targets one after another, so that the machine's speed has little time to drift.
func (l *lab) benchmark(rounds int, window time.Duration, only, work string) error {
	wanted, badOnly := regexp.Compile(only)
	chosen, badWork := regexp.Compile(work)
	if err := errors.Join(badOnly, badWork); err != nil {
		return err
	}
	out := results{}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, w := range l.workloads() {
			for _, i := range rand.Perm(len(w.targets)) {
				if name := w.targets[i]; chosen.MatchString(w.name) && wanted.MatchString(name) {
					if err := l.with(name, proxyCore, func(t *target) error { return w.run(t, window, out) }); err != nil {
						return fmt.Errorf("%s, %s: %w", w.name, name, err)
					}
				}
			}
		}
	}
	if chosen.MatchString("report") {
		if err := l.measureReport(min(rounds, 3), out); err != nil { // jq takes minutes
			return err
		}
	}
	return out.print()
}
