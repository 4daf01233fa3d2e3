//go:build unix

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ttftproxy/internal/analysis"
	"ttftproxy/test/rig"
)

// alike is how many runs without a real difference are made. Each is compared with each later one.
const alike = 21

func (e *experiment) comparisons() error {
	run := func(knobs rig.Knobs) (string, error) {
		return e.record(scenario{cause: "compare", knobs: knobs, send: poisson(200, 20, 8, nil)}, true)
	}
	var files []string
	for range alike + 1 {
		file, err := run(nil)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	files = files[1:] // the first warmed the engine up

	typical, err := e.typical(files)
	if err != nil {
		return err
	}
	var missed []error
	fmt.Println("\n| 200 requests a side, at 20/s | Change (interval) | Verdict | Phase |\n|---|---|---|---|")
	for _, slower := range []struct {
		how, phase string
		knobs      rig.Knobs
	}{
		{"`step_ms` 25 to 30", "prefill", rig.Knobs{"step_ms": 30}},
		{"`prefill_us_per_token` 400 to 580", "prefill", rig.Knobs{"prefill_us_per_token": 580}},
	} {
		var c analysis.Comparison
		file, err := run(slower.knobs)
		if err == nil {
			err = e.analyze(&c, "compare", typical, file)
		}
		if err != nil {
			return err
		}
		m := c.Metrics[0]
		fmt.Printf("| %s | %s %+.1f%% (%+.1f to %+.1f) | %s | %s |\n", slower.how, m.Name, m.Change, *m.Low, *m.High, c.Verdict, c.Phase)
		if c.Verdict != analysis.Regression || c.Phase != slower.phase {
			missed = append(missed, fmt.Errorf("%s was not caught in %s", slower.how, slower.phase))
		}
	}

	verdicts, pairs := map[string]int{}, 0
	for i, before := range files {
		for _, after := range files[i+1:] {
			var c analysis.Comparison
			if err := e.analyze(&c, "compare", before, after); err != nil {
				return err
			}
			verdicts[c.Verdict]++
			pairs++
		}
	}
	fmt.Printf("| no difference: all %d pairs of %d runs | | %d regression, %d improvement, %d no_change, %d inconclusive | |\n",
		pairs, alike, verdicts[analysis.Regression], verdicts[analysis.Improvement], verdicts[analysis.NoChange], verdicts[analysis.Inconclusive])
	if 20*verdicts[analysis.Regression] > pairs {
		missed = append(missed, errors.New("more than 5% of alike pairs were called a regression"))
	}
	return errors.Join(missed...)
}

// typical returns the run with the median mean TTFT, which no hiccup of the machine's has made slow.
func (e *experiment) typical(files []string) (string, error) {
	means := map[string]float64{}
	for _, file := range files {
		var r analysis.Report
		if err := e.analyze(&r, "report", file); err != nil {
			return "", err
		}
		means[file] = r.TTFT.Mean
	}
	return slices.SortedFunc(slices.Values(files), func(a, b string) int { return cmp.Compare(means[a], means[b]) })[len(files)/2], nil
}
