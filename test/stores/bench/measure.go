//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

// The targets.
const (
	overviewSeconds, explainSeconds = 3, 1
	readerMegabytes                 = 400
)

// question is asked once more than it is timed, so that the server's files are in memory.
type question struct {
	what        string
	mostSeconds float64 // or 0
	want        string  // in the answer
	ask         func(attempt int) (answer []byte, megabytes float64, err error)
}

func measure(ctx context.Context, server *stores.Server, work string) error {
	binary, err := rig.Build(work)
	if err != nil {
		return err
	}
	if err := describe(ctx, server); err != nil {
		return err
	}
	total, badTotal := server.Ask("SELECT count() FROM bench.lines_v1 WHERE kind = 'request'")
	// It is of the day before the last, so both days are searched.
	slow, badSlow := server.Ask(fmt.Sprintf("SELECT id FROM bench.lines_v1 WHERE kind = 'request' AND time < %d ORDER BY ttft_ms DESC, time DESC LIMIT 1", start.Add(day/2).UnixMicro()))
	address := rig.FreeAddress()
	page, badPage := rig.Start(nil, binary, "report", server.URL("bench"), "--serve", address)
	if badPage == nil {
		defer page.Stop() //nolint:errcheck // it has answered by then
		badPage = page.Ready("http://"+address+"/", time.Minute)
	}
	if err := errors.Join(badTotal, badSlow, badPage); err != nil {
		return err
	}
	command := func(args ...string) func(int) ([]byte, float64, error) {
		return func(int) ([]byte, float64, error) {
			return runCommand(ctx, binary, append(args, server.URL("bench"))...)
		}
	}
	get := func(route string, length time.Duration, more string) func(int) ([]byte, float64, error) {
		return func(attempt int) ([]byte, float64, error) { // each has another window, or the page would repeat its answer
			window := url.Values{"since": {start.Add(-time.Duration(attempt) * time.Second).Format(time.RFC3339)}, "until": {start.Add(length).Format(time.RFC3339)}}
			answer, err := rig.Get("http://" + address + route + "?" + window.Encode() + more)
			return answer, peakOf(page.Cmd.Process.Pid), err
		}
	}
	wholeDay := day + 10*time.Minute
	fmt.Println("| Question | Median | Slowest | Reader's peak |\n|---|---|---|---|")
	for _, q := range []question{
		{"the page's overview of the day", overviewSeconds, `"requests":` + total, get("/api/overview", wholeDay, "")},
		{"of one team", overviewSeconds, `"ttft_ms"`, get("/api/overview", wholeDay, "&team=chat")},
		{"of one replica", overviewSeconds, `"ttft_ms"`, get("/api/overview", wholeDay, "&instance="+stores.Replica(1))},
		{"of an hour", overviewSeconds, `"ttft_ms"`, get("/api/overview", time.Hour, "")},
		{"the page's list of the day's slowest", 0, `"total":` + total + `,"offset":0,"requests":[{`, get("/api/list", wholeDay, "&sort=ttft")},
		{"`report` of the day", 0, total, command("report")},
		{"`explain`", explainSeconds, slow[:8], command("explain", slow)},
	} {
		err = errors.Join(err, q.time())
	}
	return err
}

// describe waits until the server has merged the totals, and says what it holds.
func describe(ctx context.Context, server *stores.Server) error {
	for idle := 0; idle < 3 && ctx.Err() == nil; idle++ {
		if merges, err := server.Ask("SELECT count() FROM system.merges"); err != nil {
			return err
		} else if time.Sleep(time.Second); merges != "0" {
			idle = 0
		}
	}
	kinds, badKinds := server.Ask("SELECT kind, count() FROM bench.lines_v1 GROUP BY kind ORDER BY kind")
	tables, badTables := server.Ask("SELECT table, sum(rows), round(sum(data_uncompressed_bytes) / 1e6), round(sum(bytes_on_disk) / 1e6) " +
		"FROM system.parts WHERE active AND database = 'bench' GROUP BY table ORDER BY table")
	fmt.Printf("Lines:\n%s\nTables, with their rows, and their MB before and after compression:\n%s\n\n", kinds, tables)
	return errors.Join(ctx.Err(), badKinds, badTables)
}

func (q question) time() error {
	var seconds []float64
	var peak float64
	for attempt := range *repeats + 1 {
		began := time.Now()
		answer, megabytes, err := q.ask(attempt)
		if err != nil || !strings.Contains(string(answer), q.want) {
			return fmt.Errorf("%s: %w", q.what, errors.Join(err, fmt.Errorf("want %s in %.500s", q.want, answer)))
		}
		seconds, peak = append(seconds, time.Since(began).Seconds()), max(peak, megabytes)
	}
	seconds = slices.Sorted(slices.Values(seconds[1:]))
	median := seconds[len(seconds)/2]
	fmt.Printf("| %s | %.2f s | %.2f s | %.0f MB |\n", q.what, median, slices.Max(seconds), peak)
	if (q.mostSeconds > 0 && median > q.mostSeconds) || peak > readerMegabytes {
		return fmt.Errorf("%s misses its target", q.what)
	}
	return nil
}

// runCommand has GNU time measure the peak, since Linux would count that of this process for its child.
func runCommand(ctx context.Context, binary string, args ...string) (answer []byte, megabytes float64, _ error) {
	out, err := exec.CommandContext(ctx, "time", append([]string{"-f", "VmHWM: %M", binary}, args...)...).CombinedOutput()
	return out, megabytesIn(out), err
}

func peakOf(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // if it has gone, its answer is an error too
	return megabytesIn(status)
}

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+)`)

func megabytesIn(text []byte) (megabytes float64) {
	if found := highWater.FindSubmatch(text); found != nil {
		kilobytes, _ := strconv.ParseFloat(string(found[1]), 64)
		megabytes = kilobytes * 1024 / 1e6
	}
	return megabytes
}
