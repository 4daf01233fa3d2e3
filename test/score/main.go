// Command score plays tapes through the proxy's measuring in virtual time, and prints how its records
// compare with their truth. Its arguments are tapes or folders of them; by default, the project's own.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"ttftproxy/test/tape"
)

func main() {
	keep := flag.String("keep", "", "write each tape's record file to this `folder`")
	flag.Parse()
	sources := flag.Args()
	if len(sources) == 0 {
		sources = []string{tape.Folder()}
	}
	if err := run(sources, *keep); err != nil {
		fmt.Fprintln(os.Stderr, "score:", err)
		os.Exit(1)
	}
}

func run(sources []string, keep string) error {
	fmt.Println("| Tape | TTFT | Outcome | Output tokens | Computed prompt | Spans joined | Wrongly |\n|---|---|---|---|---|---|---|")
	for _, source := range sources {
		paths, err := tape.Find(source)
		if err != nil {
			return err
		}
		for _, path := range paths {
			if err := score(path, keep); err != nil {
				return err
			}
		}
	}
	return nil
}

func score(path, keep string) error {
	t, err := tape.Load(path)
	if err != nil {
		return err
	}
	result, err := t.Play(tape.Options{Spans: true})
	if err != nil {
		return err
	}
	s := tape.ScoreReading(t.Truths(), result.Records)
	fmt.Printf("| `%s` | %v | %v | %v | %v | %v | %d |\n", t.Name, s.TTFT, s.Outcome, s.Output, s.Prompt, s.Joined, s.Mismatch)
	if keep == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(keep, t.Name+".jsonl"), result.File, 0o600)
}
