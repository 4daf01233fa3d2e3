// Command record makes tapes of agents' traffic in the lab. Its arguments are the tapes' names; by default, all of them.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"

	"ttftproxy/test/rig"
	"ttftproxy/test/tape"
)

func main() {
	folder := flag.String("to", tape.Folder(), "the `folder` for the tapes")
	seed := flag.Uint64("seed", 1, "decides the texts and the arrivals")
	async := flag.Bool("async", false, "schedule each step ahead")
	flag.Parse()
	if err := run(*folder, *seed, *async, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "record:", err)
		os.Exit(1)
	}
}

func run(folder string, seed uint64, async bool, names []string) error {
	dir, err := os.MkdirTemp("", "record")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	labs := rig.Labs{Dir: dir, Async: async}
	defer labs.Close()
	corpus, err := readCorpus()
	if err != nil {
		return err
	}
	for _, s := range scenes {
		if len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		lab, err := labs.With(s.flags, rig.Knobs{"prefill_us_per_token": s.tokenMicros})
		if err != nil {
			return err
		}
		t, err := record(lab, s, corpus, seed)
		if err == nil {
			err = t.Save(folder)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Println("recorded", s.name)
	}
	return nil
}
