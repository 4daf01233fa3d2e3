package main

import (
	"errors"

	"github.com/spf13/cobra"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

func explainCommand() *cobra.Command {
	var in input
	var phases bool
	cmd := &cobra.Command{
		Use:   "explain ID FILE... | ADMIN-URL | STORE-URL",
		Short: "Say why one request waited, and for whom",
		Long: `Say why one request waited, and for whom.

ID is its timing id or the start of that, its X-Request-Id, its trace's id, or the id in its reply.
Of several requests with that id, the latest is explained.`,
		Example: "  ttftproxy explain 4f1c9a02 requests.jsonl\n  ttftproxy explain my-request-id http://127.0.0.1:8081",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("explain needs a request's id, and a record file or the admin listener's URL, such as http://127.0.0.1:8081")
			}
			in.id, in.keep = args[0], store.HasID(args[0])
			table, err := in.load(cmd, args[1:]...)
			if err != nil {
				return err
			}
			e, err := analysis.Explain(table, table.Kept, args[0])
			if err != nil {
				return err
			}
			return in.write(cmd, report.Explanation{Explanation: e, Phases: phases}, e.Warnings)
		},
	}
	in.addFormatFlag(cmd, "text", "json")
	cmd.Flags().BoolVar(&phases, "phases", false, phasesUsage)
	return cmd
}
