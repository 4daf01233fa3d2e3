//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"ttftproxy/test/rig"
)

// usage is the CPU time and the peak memory of one run.
type usage struct {
	cpu       time.Duration
	megabytes float64
}

// growth runs each workload at its usual size and at ten times that. It fails if time or memory grows more than
// the input does, with a fifth for the machine's noise.
func (l *lab) growth() error {
	var errs []error
	for _, c := range []struct {
		name  string
		usual int
		run   func(n int) (usage, error)
	}{
		{"requests a second", 200, l.atRate},
		{"models", 32, func(n int) (usage, error) { return l.withSeries(n, 1) }},
		{"label values", 32, func(n int) (usage, error) { return l.withSeries(1, n) }},
		{"records in a file", 100_000, l.reportOf}, // far fewer have too little ledger for the fit of costs, and skip it
	} {
		usual, err := c.run(c.usual)
		tenfold, errTenfold := c.run(10 * c.usual)
		if err := errors.Join(err, errTenfold); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		time, memory := tenfold.cpu.Seconds()/usual.cpu.Seconds(), tenfold.megabytes/usual.megabytes
		fmt.Printf("| %d %s, and ten times as many | %.1f times the CPU; %.0f MB and %.0f MB |\n", c.usual, c.name, time, usual.megabytes, tenfold.megabytes)
		if max(time, memory) > 12 {
			errs = append(errs, fmt.Errorf("%s: time or memory grows faster than the input", c.name))
		}
	}
	return errors.Join(errs...)
}

func (l *lab) usageOf(run func(*target) error, env ...string) (u usage, err error) {
	err = l.with("ttftproxy", proxyCore, func(t *target) error {
		before := t.cpu()
		err := run(t)
		u = usage{t.cpu() - before, t.peak()}
		return err
	}, env...)
	return u, err
}

// atRate sends streams of 20 tokens for ten seconds, while the watchers watch.
func (l *lab) atRate(perSecond int) (usage, error) {
	return l.usageOf(func(t *target) error {
		return watched(t, func() error {
			_, err := sendAtRate(t, request("tokens"), perSecond, perSecond/2, 10*time.Second)
			return err
		})
	})
}

// withSeries has 20 requests for each model or team, and is then scraped and asked for its page and summary.
func (l *lab) withSeries(models, teams int) (usage, error) {
	return l.usageOf(func(t *target) error {
		err := fill(t, 20*models*teams, models, teams)
		for _, route := range []string{"/metrics", "/api/summary", "/api/overview", "/api/timeline"} {
			_, failure := rig.Get("http://" + t.admin + route)
			err = errors.Join(err, failure)
		}
		return err
	}, "TTFTPROXY_LIMITS_MODELS="+strconv.Itoa(models), "TTFTPROXY_LIMITS_LABEL_VALUES="+strconv.Itoa(teams), "TTFTPROXY_LIMITS_MEMORY=2GB")
}

// reportOf reads the record file of that many requests.
func (l *lab) reportOf(records int) (u usage, err error) {
	err = l.with("ttftproxy", proxyCore, func(t *target) error {
		if err := errors.Join(fill(t, records, 4, 4), t.process.Stop()); err != nil {
			return err
		}
		var err error
		_, _, u, err = l.runOn("report", t.records)
		return err
	}, "TTFTPROXY_RECORD_MAX_SIZE=4GB")
	return u, err
}

// runOn runs a command on a file. It has GNU time start it, since a child of this process would inherit its peak memory.
func (l *lab) runOn(command, file string) (text string, seconds float64, u usage, err error) {
	out, err := exec.Command("taskset", "-c", bothCores, "time", "-f", "took %e %U %S %M", l.binary, command, file).CombinedOutput()
	text, figures, _ := strings.Cut(string(out), "\ntook ")
	var user, system, kb float64
	if _, bad := fmt.Sscan(figures, &seconds, &user, &system, &kb); err != nil || bad != nil {
		return text, 0, u, fmt.Errorf("%s: %w\n%s", command, errors.Join(err, bad), text)
	}
	return text, seconds, usage{time.Duration((user + system) * float64(time.Second)), kb * 1024 / 1e6}, nil
}
