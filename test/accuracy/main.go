// Command accuracy checks the waterfall and the step clock against the lab's log of its steps and
// its spans. It prints the figures behind docs/accuracy.md, and exits 1 if a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"ttftproxy/test/rig"
)

func main() {
	only := flag.String("only", "", "run only the situations that match this `pattern`")
	modes := flag.String("spans", "off,on", "run with vLLM's spans off, on or both")
	scale := flag.Float64("scale", 1, "multiply the number of requests")
	verbose := flag.Bool("v", false, "print each request beside its truth")
	async := flag.Bool("async", false, "run every situation with async scheduling")
	flag.Parse()
	if err := run(*only, strings.Split(*modes, ","), *scale, *verbose, *async); err != nil {
		fmt.Fprintln(os.Stderr, "accuracy:", err)
		os.Exit(1)
	}
}

func run(only string, modes []string, scale float64, verbose, async bool) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "accuracy")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	e := &experiment{dir: dir, scale: scale, labs: rig.Labs{Dir: dir, Async: async}}
	defer e.labs.Close()
	if e.binary, err = rig.Build(dir); err != nil {
		return err
	}
	fmt.Println(tableHead)
	var missed []error
	for _, s := range situations() {
		for _, spans := range []bool{false, true} {
			if !pattern.MatchString(s.name) || !slices.Contains(modes, onOff(spans)) || (spans && s.simulated) {
				continue
			}
			score, err := e.measure(s, spans, verbose)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Println(score.row(s.name, spans))
			if err := score.check(s, spans); err != nil {
				missed = append(missed, fmt.Errorf("%s, spans %s: %w", s.name, onOff(spans), err))
			}
		}
	}
	return errors.Join(missed...)
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
