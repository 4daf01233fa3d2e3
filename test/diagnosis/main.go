//go:build unix

// Command diagnosis produces each cause on purpose and checks that report ranks it first, then checks
// what compare catches and how often it cries wolf. It prints the figures behind docs/accuracy.md.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"ttftproxy/internal/analysis"
	"ttftproxy/test/rig"
)

func main() {
	only := flag.String("only", "", "run only the causes that match this `pattern`; the comparisons are called compare")
	keep := flag.String("keep", "", "keep the record files in this `folder`")
	async := flag.Bool("async", false, "run every scenario with async scheduling")
	flag.Parse()
	if err := run(*only, *keep, *async); err != nil {
		fmt.Fprintln(os.Stderr, "diagnosis:", err)
		os.Exit(1)
	}
}

type experiment struct {
	dir, binary string
	labs        rig.Labs
	seed        uint64 // a new one for each run, so that no prompt is cached by chance
}

func run(only, dir string, async bool) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	if dir == "" {
		if dir, err = os.MkdirTemp("", "diagnosis"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	e := &experiment{dir: dir, labs: rig.Labs{Dir: dir, Async: async}}
	defer e.labs.Close()
	if e.binary, err = rig.Build(dir); err != nil {
		return err
	}
	var missed []error
	fmt.Println("| Cause | Produced by | Findings, with no vLLM flag | With spans |\n|---|---|---|---|")
	for _, s := range scenarios() {
		if pattern.MatchString(s.cause) {
			missed = append(missed, e.check(s))
		}
	}
	if pattern.MatchString("compare") {
		missed = append(missed, e.comparisons())
	}
	return errors.Join(missed...)
}

func (e *experiment) check(s scenario) (missed error) {
	cells := []string{"–", "–"}
	for i, spans := range []bool{false, true} {
		if spans && s.fresh {
			continue
		}
		file, err := e.record(s, spans)
		var r analysis.Report
		if err == nil {
			args := []string{"report", file}
			if s.slo != "" {
				args = append(args, "--slo", s.slo)
			}
			err = e.analyze(&r, args...)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.cause, err)
		}
		cells[i] = "none"
		for j, f := range r.Findings {
			if j == 0 {
				cells[i] = fmt.Sprintf("%s %.1f s", f.Cause, f.Explained/1e3)
			} else {
				cells[i] += fmt.Sprintf(", %s %.1f s", f.Cause, f.Explained/1e3)
			}
		}
		if first := slices.IndexFunc(r.Findings, func(f analysis.Finding) bool { return f.Cause == s.cause }); first != 0 && (s.cause != healthy || len(r.Findings) > 0) {
			missed = fmt.Errorf("%s was not ranked first", s.cause)
		}
	}
	fmt.Printf("| `%s` | %s | %s | %s |\n", s.cause, s.how, cells[0], cells[1])
	return missed
}

// analyze runs report or compare, whose exit status is not its verdict's only sign.
func (e *experiment) analyze(result any, args ...string) error {
	out, err := exec.Command(e.binary, append(args, "--format", "json")...).Output()
	if json.Unmarshal(out, result) != nil {
		return fmt.Errorf("%v gave no JSON: %w", args, err)
	}
	return nil
}

func (e *experiment) file(name string) string {
	e.seed++
	return filepath.Join(e.dir, fmt.Sprintf("%02d-%s.jsonl", e.seed, name))
}
