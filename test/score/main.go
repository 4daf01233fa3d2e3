// Command score plays tapes through the proxy's measuring in virtual time, and prints how its records
// compare with their truth. Its arguments are tapes or folders of them; by default, the project's own.
package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"ttftproxy/test/tape"
)

func main() {
	s := new(scorer)
	flag.StringVar(&s.keep, "keep", "", "write each tape's record file, without spans, to this `folder`")
	flag.StringVar(&s.recorded, "records", "", "score the schedule in the record files NAME.jsonl of this `folder`, from playing in real time")
	flag.BoolVar(&s.verbose, "v", false, "describe each miss")
	flag.Parse()
	sources := flag.Args()
	if len(sources) == 0 {
		sources = []string{tape.Folder()}
	}
	if err := s.run(sources); err != nil {
		fmt.Fprintln(os.Stderr, "score:", err)
		os.Exit(1)
	}
}

type scorer struct {
	keep, recorded                       string
	verbose                              bool
	reading, schedule, reuse, predicting strings.Builder
	all                                  tape.Schedule
}

func (s *scorer) run(sources []string) error {
	for _, source := range sources {
		paths, err := tape.Find(source)
		if err != nil {
			return err
		}
		for _, path := range paths {
			t, err := tape.Load(path)
			if err == nil {
				err = s.score(t)
			}
			if err != nil {
				return err
			}
		}
	}
	s.addSchedule("all", s.all)
	fmt.Print("Reading the wire, with spans\n\n",
		"| Tape | TTFT | Outcome | Output tokens | Computed prompt | Spans joined | Wrongly |\n|---|---|---|---|---|---|---|\n", s.reading.String())
	fmt.Print("\nRebuilding the schedule, without spans\n\n",
		"| Tape | Placed | With first step | step_wait error | first_step error | Within half a step | Prompts right | Culprit right | Add up |\n",
		"|---|---|---|---|---|---|---|---|---|\n", s.schedule.String())
	fmt.Print("\nPicturing the cache\n\n| Tape | Cached tokens right | Hit rate | By the records |\n|---|---|---|---|\n", s.reuse.String())
	fmt.Print("\nPredicting: errors against the truth\n\n", predictingHead, s.predicting.String())
	return nil
}

func (s *scorer) score(t *tape.Tape) error {
	truths := t.Truths()
	joined, err := t.Play(tape.Options{Spans: true})
	if err != nil {
		return err
	}
	r := tape.ScoreReading(truths, joined.Records)
	fmt.Fprintf(&s.reading, "| `%s` | %v | %v | %v | %v | %v | %d |\n", t.Name, r.TTFT, r.Outcome, r.Output, r.Prompt, r.Joined, r.Mismatch)

	bare, err := s.withoutSpans(t)
	if err != nil {
		return err
	}
	describe := func(miss string) {
		if s.verbose {
			fmt.Printf("%s: %s\n", t.Name, miss)
		}
	}
	if reuse := tape.ScoreReuse(truths, bare.Records, describe); reuse.Cached.Of > 0 {
		fmt.Fprintf(&s.reuse, "| `%s` | %v | %.1f%% | %.1f%% |\n", t.Name, reuse.Cached, 100*reuse.HitRate, 100*reuse.Stated)
	}
	schedule := t.ScoreSchedule(truths, bare.Records, describe)
	s.addSchedule("`"+t.Name+"`", schedule)
	s.all.Merge(schedule)
	row, err := predicting(t)
	if s.predicting.WriteString(row); s.keep == "" || err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.keep, t.Name+".jsonl"), bare.File, 0o600)
}

func (s *scorer) withoutSpans(t *tape.Tape) (*tape.Result, error) {
	if s.recorded == "" {
		return t.Play(tape.Options{})
	}
	file, err := os.ReadFile(filepath.Join(s.recorded, t.Name+".jsonl"))
	if err != nil {
		return nil, err
	}
	records, err := t.Records(file)
	return &tape.Result{File: file, Records: records}, err
}

func (s *scorer) addSchedule(name string, score tape.Schedule) {
	median := func(errors []float64) string {
		if ms := tape.Median(errors); !math.IsNaN(ms) {
			return fmt.Sprintf("%.1f ms", ms)
		}
		return "–"
	}
	fmt.Fprintf(&s.schedule, "| %s | %v | %v | %s | %s | %v | %v | %v | %v |\n", name, score.Placed, score.WithFirstStep,
		median(score.WaitErrors), median(score.StepErrors), score.Near, score.Prompts, score.Culprit, score.AddUp)
}
