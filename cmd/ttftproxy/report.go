package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/spf13/cobra"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/analysis"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

// report --serve holds this many requests whole, and the slow ones of any more.
const servedRequests, servedBytes = 200_000, 1 << 30

const phasesUsage = "also split TTFT by its phases: where the time passed, and not why"

// reporting holds the flags of report.
type reporting struct {
	input
	slos   []string
	serve  string
	phases bool
}

func reportCommand() *cobra.Command {
	var r reporting
	cmd := &cobra.Command{
		Use:   "report FILE... | ADMIN-URL... | STORE-URL",
		Short: "Say where the time went, and what to try",
		Long: `Say where the time went, and what to try.

A FILE is written by --record, or is a result of vllm bench serve, SGLang's benchmark, GuideLLM or AIPerf.
It may be gzip; - is standard input. An ADMIN-URL gives the requests
that a running proxy has in memory, from every address of its host; its token is read from
` + tokenVariable + `. With --serve, the page goes on reading proxies or a store.`,
		Example: `  ttftproxy report requests.jsonl* --slo ttft=2s,tpot=200ms
  ttftproxy report result.json
  ttftproxy report http://127.0.0.1:8081 --since 10m
  ttftproxy report requests.jsonl --serve 127.0.0.1:8082
  ttftproxy report http://replica-a:8081 http://replica-b:8081 --serve 127.0.0.1:8082
  ttftproxy report clickhouse://127.0.0.1:9000/ttftproxy --serve 127.0.0.1:8082`,
		RunE: r.run,
	}
	r.addFormatFlag(cmd, "text", "json", "html", "trace")
	r.addFilterFlags(cmd)
	r.addByFlag(cmd)
	cmd.Flags().StringArrayVar(&r.slos, "slo", nil, "`targets` for goodput, as in ttft=2s,tpot=200ms,e2e=30s, or team=chat:ttft=500ms for one label value; may be repeated")
	cmd.Flags().StringVar(&r.serve, "serve", "", "open the records in the page, at this `address`, such as 127.0.0.1:8082")
	cmd.Flags().BoolVar(&r.phases, "phases", false, phasesUsage)
	cmd.MarkFlagsMutuallyExclusive("serve", "format")
	return cmd
}

func (r *reporting) run(cmd *cobra.Command, sources []string) error {
	if len(sources) == 0 && isTerminal(cmd.InOrStdin()) {
		return errors.New("report needs a record file, or the admin listener's URL, such as http://127.0.0.1:8081")
	}
	if len(sources) == 0 {
		sources = []string{"-"}
	}
	given, err := plan.ParseTargets(r.slos...)
	if err != nil {
		return fmt.Errorf("--slo: %w", err)
	}
	var listener net.Listener
	if cmd.Flag("serve").Changed { // before the files are read, which can take long
		if listener, err = listenForPage(r.serve); err != nil {
			return err
		}
		defer listener.Close()
		if isLive(sources) {
			return r.serveLive(cmd, listener, sources, analysis.NewTargets(given))
		}
		r.copyTo = store.NewLines(servedRequests, servedBytes)
	} else if r.format == "html" {
		r.copyTo = admin.SavedMemory()
	}
	r.keepLedger = r.format == "trace" || listener != nil
	table, err := r.load(cmd, sources...)
	if err != nil {
		return err
	}
	if err := checkTargets(given, table); err != nil {
		return err
	}
	names, targets := sourceNames(sources), analysis.NewTargets(given)
	switch {
	case listener != nil:
		r.warn(cmd, table.Notes())
		return servePage(cmd, listener, admin.OfFiles(table, names, targets))
	case r.format == "trace":
		r.warn(cmd, table.Notes())
		return report.WriteTrace(cmd.OutOrStdout(), table)
	}
	found := analysis.Analyze(table, targets)
	if r.format == "html" {
		r.warn(cmd, found.Warnings)
		return admin.OfFiles(table, names, targets).Save(cmd.Context(), cmd.OutOrStdout(), found)
	}
	return r.write(cmd, report.Report{Report: found, Phases: r.phases}, found.Warnings)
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
