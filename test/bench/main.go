//go:build linux

// Command bench compares ttftproxy with a direct connection, nginx, HAProxy and httputil.ReverseProxy,
// or with -soak shows that it holds at scale. It prints the figures behind docs/accuracy.md, and exits 1
// if a required figure is missed.
// It needs Linux, two cores, taskset, nginx and haproxy, and stays on loopback.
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
	"time"

	"ttftproxy/test/rig"
)

const (
	loadCore  = "0"
	proxyCore = "1"
)

func main() {
	rounds := flag.Int("rounds", 7, "repeat this often, in shuffled order")
	window := flag.Duration("window", 2*time.Second, "measure each workload for this long")
	only := flag.String("only", "", "run only the proxies that match this `pattern`, beside the direct connection")
	work := flag.String("work", "", "run only the workloads that match this `pattern`: 200, 2000, short, watched; or those in soak.go")
	soak := flag.Duration("soak", 0, "in place of the benchmark, run the scale checks, with abuses and with faults for this long each")
	prompts := flag.Bool("prompts", false, "in place of the benchmark, measure what reading prompts costs")
	binary := flag.String("binary", "", "use this build of ttftproxy")
	httputil := flag.Bool("httputil", false, "be the httputil.ReverseProxy under test: LISTEN UPSTREAM")
	flag.Parse()
	var err error
	if *httputil {
		err = serveHTTPUtil(flag.Arg(0), flag.Arg(1))
	} else {
		err = withLab(*binary, func(l *lab) error {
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
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// lab is what every run shares.
type lab struct {
	dir, binary string
	upstream    *upstream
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

func (l *lab) benchmark(rounds int, window time.Duration, only, work string) error {
	pattern, badOnly := regexp.Compile("direct|" + only)
	chosen, badWork := regexp.Compile(work)
	if err := errors.Join(badOnly, badWork); err != nil {
		return err
	}
	results := results{}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, i := range rand.Perm(len(targets)) {
			if name := targets[i]; pattern.MatchString(name) {
				if err := l.measure(name, chosen, window, results); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
	}
	return results.print()
}

// measure runs each of the chosen workloads on a fresh process.
func (l *lab) measure(name string, chosen *regexp.Regexp, window time.Duration, out results) error {
	runs := map[string]func(*target) error{"short": func(t *target) error { return measureShort(t, window, out) }}
	for _, w := range workloads {
		runs[strconv.Itoa(w.streams)] = func(t *target) error { return l.measureStreams(t, w, window, out) }
	}
	if name == "ttftproxy" {
		runs["watched"] = func(t *target) error { return l.measureWatched(t, 3*window, out) }
	}
	for work, run := range runs {
		if !chosen.MatchString(work) {
			continue
		}
		if err := l.with(name, proxyCore, run); err != nil {
			return err
		}
	}
	return nil
}
