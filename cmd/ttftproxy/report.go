package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

func reportCommand() *cobra.Command {
	var a input
	var slos []string
	cmd := &cobra.Command{
		Use:   "report FILE... | ADMIN-URL",
		Short: "Say where the time went, and what to try",
		Long: `Say where the time went, and what to try.

A FILE is written by --record, and may be gzip; - is standard input. An ADMIN-URL gives the requests
that a running proxy has in memory; its token is read from ` + tokenVariable + ".",
		Example: "  ttftproxy report requests.jsonl* --slo ttft=2s,tpot=200ms\n  ttftproxy report http://127.0.0.1:8081 --since 10m",
		RunE: func(cmd *cobra.Command, sources []string) error {
			if len(sources) == 0 && isTerminal(cmd.InOrStdin()) {
				return errors.New("report needs a record file, or the admin listener's URL, such as http://127.0.0.1:8081")
			}
			if len(sources) == 0 {
				sources = []string{"-"}
			}
			targets, err := analysis.ParseTargets(slos...)
			if err != nil {
				return fmt.Errorf("--slo: %w", err)
			}
			a.byLabels, a.keepLedger = len(a.by) == 0, a.format == "trace"
			table, err := a.load(cmd, sources...)
			if err != nil {
				return err
			}
			if err := store.CheckNames(targets.Names(), table.Names()); err != nil {
				return fmt.Errorf("--slo: %w", err)
			}
			if a.format == "trace" {
				a.warn(cmd, table.Notes())
				return report.WriteTrace(cmd.OutOrStdout(), table)
			}
			r := analysis.Analyze(table, targets)
			return a.write(cmd, report.Report{Report: r}, r.Warnings)
		},
	}
	a.addFormatFlag(cmd, "text", "json", "html", "trace")
	a.addFilterFlags(cmd)
	a.addByFlag(cmd)
	cmd.Flags().StringArrayVar(&slos, "slo", nil, "`targets` for goodput, as in ttft=2s,tpot=200ms,e2e=30s, or team=chat:ttft=500ms for one label value; may be repeated")
	return cmd
}

type result interface{ WriteText(io.Writer) error }

// warn repeats warnings on standard error, since the result may be going to a file.
func (a *input) warn(cmd *cobra.Command, warnings []string) {
	if a.format != "text" || !isTerminal(cmd.OutOrStdout()) {
		for _, warning := range warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "ttftproxy: warning:", warning)
		}
	}
}

// write prints a result in the chosen format.
func (a *input) write(cmd *cobra.Command, r result, warnings []string) error {
	a.warn(cmd, warnings)
	out := cmd.OutOrStdout()
	page, hasPage := r.(interface{ WriteHTML(io.Writer) error })
	switch {
	case a.format == "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	case a.format == "html" && hasPage:
		return page.WriteHTML(out)
	default:
		return r.WriteText(out)
	}
}
