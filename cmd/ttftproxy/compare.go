package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

const (
	exitRegression   exitStatus = 1
	exitInconclusive exitStatus = 3
)

func compareCommand() *cobra.Command {
	var a input
	var threshold string
	var byCosts bool
	var slos []string
	cmd := &cobra.Command{
		Use:   "compare BEFORE AFTER",
		Short: "Say whether one run is worse than another",
		Long: `Say whether one run is worse than another. Each side is a record file, -, or the URL of an admin listener or a store.

Exit status: 0 no regression, 1 a regression beyond --threshold or a missed target, 2 an error, 3 it cannot tell.`,
		Example: "  ttftproxy compare yesterday.jsonl.gz tonight.jsonl",
		RunE: func(cmd *cobra.Command, sides []string) error {
			if len(sides) != 2 {
				return errors.New("compare needs two sets of records: BEFORE and AFTER")
			}
			percent, err := parseThreshold(threshold)
			if err != nil {
				return err
			}
			targets, err := plan.ParseTargets(slos...)
			if err != nil {
				return fmt.Errorf("--slo: %w", err)
			}
			var data [2]*store.Selection
			for i, side := range sides {
				if data[i], err = a.load(cmd, side); err != nil {
					return err
				}
			}
			compare := analysis.Compare
			if byCosts {
				compare = analysis.CompareCosts
			}
			c := compare(data[0], data[1], percent)
			if err := cmp.Or(checkTargets(targets, data[1]), c.HoldTo(data[1], analysis.NewTargets(targets))); err != nil {
				return err
			}
			switch err := a.write(cmd, report.Comparison{Comparison: c, Names: [2]string{sourceName(sides[0]), sourceName(sides[1])}}, c.Warnings); {
			case err == nil && (c.Verdict == analysis.Regression || c.Verdict == analysis.MissesSLO):
				return exitRegression
			case err == nil && c.Verdict == analysis.Inconclusive:
				return exitInconclusive
			default:
				return err
			}
		},
	}
	a.addFormatFlag(cmd, "text", "json", "html")
	a.addFilterFlags(cmd)
	cmd.Flags().StringVar(&threshold, "threshold", "5%", "the `change` that counts as a regression")
	cmd.Flags().StringArrayVar(&slos, "slo", nil, "pass the second run if it meets these `targets`, and only then, as in team=chat:ttft.p99=500ms; may be repeated")
	cmd.Flags().BoolVar(&byCosts, "costs", false, "judge the engine's step costs and not the latencies, so that the runs need not share a load")
	return cmd
}

func parseThreshold(text string) (float64, error) {
	number, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(number, 64)
	switch {
	case err != nil || !(percent >= 0 && percent <= 1e6):
		return 0, fmt.Errorf("--threshold: %q is not a percentage, such as 5%%", text)
	case !marked && percent > 0 && percent < 1:
		return 0, fmt.Errorf("--threshold: %s could mean %s%% or %.4g%%; write the %% sign", number, number, 100*percent)
	}
	return percent, nil
}
