package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/report"
)

func reportCommand() *cobra.Command {
	var a input
	var targets string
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
			slo, err := analysis.ParseSLO(targets)
			if err != nil {
				return fmt.Errorf("--slo: %w", err)
			}
			data, err := a.load(cmd, sources...)
			if err != nil {
				return err
			}
			r := analysis.Analyze(data, slo)
			return a.write(cmd, report.Report{Report: r}, r.Warnings)
		},
	}
	a.addFormatFlag(cmd, "text", "json", "html")
	a.addFilterFlags(cmd)
	cmd.Flags().StringVar(&targets, "slo", "", "`targets` for goodput, as in ttft=2s,tpot=200ms,e2e=30s")
	return cmd
}

type result interface {
	WriteText(io.Writer) error
	WriteHTML(io.Writer) error
}

// write prints a result in the chosen format. Its warnings also go to standard error, since the
// result may be going to a file.
func (a *input) write(cmd *cobra.Command, r result, warnings []string) error {
	out := cmd.OutOrStdout()
	if a.format != "text" || !isTerminal(out) {
		for _, warning := range warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "ttftproxy: warning:", warning)
		}
	}
	switch a.format {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	case "html":
		return r.WriteHTML(out)
	default:
		return r.WriteText(out)
	}
}
