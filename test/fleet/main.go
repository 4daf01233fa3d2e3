//go:build unix

// Command fleet puts two labs behind nginx, each with its own proxy, and sends them agents' conversations. It checks what report
// and plan make of that, and the routing guide's client. It prints the figures behind docs/accuracy.md, and fails if a bound is missed.
//
// It needs nginx, and stays on loopback.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"ttftproxy/test/rig"
)

type check struct {
	name string
	make func(*experiment)
}

var checks = []check{{"cause", checkCause}, {"plan", checkPlan}, {"front", checkFront}, {"client", checkClient}}

func main() {
	keep := flag.String("keep", "", "keep the record files in this `folder`. A run that is there already is not made again")
	only := flag.String("only", "", "make only these `checks`, of cause,plan,front,client")
	seed := flag.Uint64("seed", 1, "of the traffic")
	flag.Parse()
	chosen, err := choose(*only)
	if err == nil {
		err = runChecks(chosen, *keep, *seed)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func choose(only string) (chosen []check, err error) {
	if only == "" {
		return checks, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(checks, func(c check) bool { return c.name == name })
		if i < 0 {
			return nil, fmt.Errorf("-only: %q is not cause, plan, front or client", name)
		}
		chosen = append(chosen, checks[i])
	}
	return chosen, nil
}

// experiment keeps its first error, after which its methods do nothing.
type experiment struct {
	dir, scratch, binary string
	seed                 uint64
	labs                 []*rig.Lab
	err, missed          error
}

func runChecks(chosen []check, keep string, seed uint64) error {
	if _, err := exec.LookPath("nginx"); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "fleet")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	e := &experiment{dir: filepath.Join(cmp.Or(keep, scratch), fmt.Sprint("seed-", seed)), scratch: scratch, seed: seed}
	defer func() {
		for _, lab := range e.labs {
			lab.Close()
		}
	}()
	e.binary, e.err = rig.Build(scratch)
	fmt.Println("| Check | Found | Bound |\n|---|---|---|")
	for _, c := range chosen {
		c.make(e)
	}
	return errors.Join(e.err, e.missed)
}

func (e *experiment) fail(err error) { e.err = cmp.Or(e.err, err) }

// row prints one line of the table.
func (e *experiment) row(what, found, bound string, met bool) {
	if e.err != nil {
		return
	}
	fmt.Printf("| %s | %s | %s |\n", what, found, bound)
	if !met {
		e.missed = errors.Join(e.missed, fmt.Errorf("missed: %s: %s", what, found))
	}
}
