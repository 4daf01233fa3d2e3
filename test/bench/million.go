//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/test/rig"
	"ttftproxy/test/tape"
)

// repeatSample writes a million copies of the streams in the format's sample, 50 ms apart.
func repeatSample(out io.Writer) (requests int, err error) {
	sample, err := os.ReadFile(rig.Root("internal", "store", "testdata", "format-1.jsonl"))
	var records []record.Request
	for line := range bytes.Lines(sample) {
		if r := (record.Request{}); json.Unmarshal(line, &r) == nil && r.TTFT != nil {
			records = append(records, r)
		}
	}
	for ; requests < 1_000_000 && err == nil; requests++ {
		r := records[requests%len(records)]
		r.ID, r.Time = fmt.Sprintf("%032x", requests), r.Time.Add(time.Duration(requests)*50*time.Millisecond)
		err = json.NewEncoder(out).Encode(r)
	}
	return requests, err
}

// repeatTape repeats the records of the incident tape, with its ledger and engine lines, until they
// hold a million requests. Each copy has ids of its own, and is a minute after the one before.
func repeatTape(out io.Writer) (requests int, err error) {
	recording, err := tape.Named("incident")
	if err != nil {
		return 0, err
	}
	result, err := recording.Play(tape.Options{})
	if err != nil {
		return 0, err
	}
	ids := regexp.MustCompile(`"id":"[0-9a-f]{6}`).FindAllIndex(result.File, -1)
	times := regexp.MustCompile(`"time":"[\d-]+T\d\d:\d\d`).FindAllIndex(result.File, -1)
	const layout = "2006-01-02T15:04"
	for round := 0; requests < 1_000_000; round, requests = round+1, requests+len(result.Records) {
		text := bytes.Clone(result.File)
		for _, at := range ids {
			copy(text[at[1]-6:], fmt.Sprintf("%06x", round))
		}
		for _, at := range times {
			minute, _ := time.Parse(layout, string(text[at[1]-len(layout):at[1]])) // the pattern has its form
			copy(text[at[1]-len(layout):], minute.Add(time.Duration(round)*time.Minute).Format(layout))
		}
		if _, err := out.Write(text); err != nil {
			return 0, err
		}
	}
	return requests, nil
}

func (l *lab) millionRecords() error {
	return errors.Join(
		l.timeReport("a million records", repeatSample, 10),
		l.timeReport("a million with causes, and three days of ledger", repeatTape, 30),
		l.timeReport("the same with 8 labels, one of 50,000 values", withLabels, 60),
		l.planLastFile(),
	)
}

// withLabels is repeatTape with seven more labels.
func withLabels(out io.Writer) (requests int, err error) {
	return repeatTape(&labeller{Writer: out})
}

type labeller struct {
	io.Writer
	count int
}

var labelsStart = regexp.MustCompile(`"labels":\{`)

func (l *labeller) Write(text []byte) (int, error) {
	_, err := l.Writer.Write(labelsStart.ReplaceAllFunc(text, func(start []byte) []byte {
		n := l.count
		l.count++
		return fmt.Appendf(nil, `%s"user":"user-%d","app":"app-%d","key":"key-%d","org":"org-%d","region":"r%d","tier":"t%d","env":"e%d",`,
			start, n*7919%50_000, n%41, n%997, n%211, n%5, n%3, n%2)
	}))
	return len(text), err
}

func (l *lab) planLastFile() error {
	_, seconds, used, err := l.runOn("plan", l.millionFile())
	if err != nil {
		return err
	}
	fmt.Printf("| `plan` on that | %.1f s; peak %.0f MB |\n", seconds, used.megabytes)
	if used.megabytes >= 400 {
		return errors.New("plan on a million records took 400 MB")
	}
	return nil
}

func (l *lab) millionFile() string { return filepath.Join(l.dir, "million.jsonl") }

func (l *lab) writeMillion(write func(io.Writer) (int, error)) (requests int, size int64, err error) {
	file, err := os.Create(l.millionFile())
	if err != nil {
		return 0, 0, err
	}
	out := bufio.NewWriter(file)
	requests, err = write(out)
	err = errors.Join(err, out.Flush(), file.Sync())
	size, _ = file.Seek(0, io.SeekCurrent)
	return requests, size, errors.Join(err, file.Close())
}

func (l *lab) reportMillion(requests int) (seconds float64, used usage, err error) {
	text, seconds, used, err := l.runOn("report", l.millionFile())
	if err == nil && !strings.Contains(text, fmt.Sprint(requests, ": ")) {
		err = fmt.Errorf("report did not count %d requests:\n%s", requests, text)
	}
	return seconds, used, err
}

// measureReport sets report against a program that only parses the file.
func (l *lab) measureReport(rounds int, out results) error {
	requests, _, err := l.writeMillion(repeatTape)
	if err != nil {
		return err
	}
	for range rounds {
		seconds, used, err := l.reportMillion(requests)
		begun := time.Now()
		if err := errors.Join(err, exec.Command("taskset", "-c", bothCores, "jq", "-c", ".ttft_ms", l.millionFile()).Run()); err != nil {
			return err
		}
		out.add(reportSeconds, "jq", time.Since(begun).Seconds())
		out.add(reportSeconds, "ttftproxy", seconds)
		out.add(reportMegabytes, "ttftproxy", used.megabytes)
	}
	return nil
}

func (l *lab) timeReport(what string, write func(io.Writer) (int, error), mostSeconds float64) error {
	requests, size, err := l.writeMillion(write)
	if err != nil {
		return err
	}
	seconds, used, err := l.reportMillion(requests)
	if err != nil {
		return err
	}
	fmt.Printf("| `report` on %s, %d MB | %.1f s; peak %.0f MB |\n", what, size/1e6, seconds, used.megabytes)
	if seconds >= mostSeconds || used.megabytes >= 400 {
		return fmt.Errorf("report on %s took %v s or 400 MB", what, mostSeconds)
	}
	return nil
}
