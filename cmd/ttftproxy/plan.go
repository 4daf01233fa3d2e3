package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

func planCommand() *cobra.Command {
	in := input{bare: true}
	var load float64
	var sets, slos, traffic []string
	var clients int
	cmd := &cobra.Command{
		Use:   "plan FILE... | ADMIN-URL...",
		Short: "Predict the recorded traffic's latency at another load, with other flags, or on other replicas",
		Long: `Predict the recorded traffic's latency at another load, with other flags, or on other replicas.

It fits the engine's costs to the records, and runs their requests through a simulation of vLLM's scheduler.
--set takes max-num-batched-tokens, long-prefill-token-threshold, max-num-seqs, max-num-active-seqs,
max-num-queued-reqs, max-num-queued-tokens, async-scheduling, data-parallel-size, kv-cache-tokens and
threshold-when-alone; and replicas, and routing: round-robin, least-requests or prefix.
The records may be of one replica, or of several that are alike, or be a benchmark's results.

Exit status: 0 a prediction, 2 an error, 3 it declines, since it cannot reproduce the recording.`,
		Example: `  ttftproxy plan requests.jsonl --load 2
  ttftproxy plan requests.jsonl --set long-prefill-token-threshold=256
  ttftproxy plan requests.jsonl --slo ttft.p99=500ms
  ttftproxy plan a.jsonl b.jsonl --set replicas=3 --set routing=prefix
  ttftproxy plan result.json --concurrency 16
  ttftproxy plan result.json --traffic trace.jsonl --set kv-cache-tokens=500000`,
		RunE: func(cmd *cobra.Command, sources []string) error {
			if len(sources) == 0 {
				return errors.New("plan needs a record file, or the admin listener's URL, such as http://127.0.0.1:8081")
			}
			q, err := planQuestion(load, sets, slos)
			if err != nil {
				return err
			}
			q.Concurrency = clients
			if err := checkConcurrency(cmd, clients); err != nil {
				return err
			}
			table, err := in.load(cmd, sources...)
			if err != nil {
				return err
			}
			if q.Traffic, err = in.loadTraffic(cmd, traffic); err != nil {
				return fmt.Errorf("--traffic: %w", err)
			}
			if err := checkTargets(q.Targets, cmp.Or(q.Traffic, table)); err != nil {
				return err
			}
			p, err := plan.Make(table, q)
			if err != nil {
				return fmt.Errorf("cannot plan: %w", err)
			}
			if err = in.write(cmd, report.Plan{Plan: p}, p.Warnings); err == nil && p.Declined != "" {
				return exitInconclusive
			}
			return err
		},
	}
	in.addFormatFlag(cmd, "text", "json")
	in.addFilterFlags(cmd)
	in.addByFlag(cmd)
	cmd.Flags().Float64Var(&load, "load", 1, "send the requests this many `times` as fast")
	cmd.Flags().IntVar(&clients, "concurrency", 0, concurrencyUsage)
	cmd.Flags().StringArrayVar(&traffic, "traffic", nil, "predict for the requests of this `file`: records, a benchmark's results, or a trace in Mooncake's or Azure's format; may be repeated for records")
	cmd.Flags().StringArrayVar(&sets, "set", nil, "change one of vLLM's flags, replicas or routing, as `FLAG=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&slos, "slo", nil, "find the highest load and the fewest replicas that meet these `targets`, as in ttft.p99=500ms or team=chat:ttft.p99=500ms; may be repeated")
	return cmd
}

// loadTraffic returns nil for no sources. The filters are for the recording, and not for these.
func (a *input) loadTraffic(cmd *cobra.Command, sources []string) (*store.Selection, error) {
	if len(sources) == 0 {
		return nil, nil
	}
	other := input{formats: a.formats, format: a.format, bare: true, traces: true, stdinUsed: a.stdinUsed}
	traffic, err := other.load(cmd, sources...)
	if err == nil && len(sources) > 1 && slices.ContainsFunc(traffic.Rows, func(r *store.Row) bool { return traffic.Kind(r).Tool != "" }) {
		return nil, errors.New("a trace or a benchmark's file has a clock of its own, so give it alone")
	}
	return traffic, err
}

const concurrencyUsage = "in place of a load, send the requests from this many `clients`, each of which waits for its reply"

func checkConcurrency(cmd *cobra.Command, clients int) error {
	if !cmd.Flags().Changed("concurrency") {
		return nil
	}
	if cmd.Flags().Changed("load") {
		return errors.New("give --load or --concurrency, not both: clients that wait for their replies set their own rate")
	}
	if clients < 1 || clients > plan.MostClients {
		return fmt.Errorf("--concurrency: %d is not from 1 to %d", clients, plan.MostClients)
	}
	return nil
}

func checkLoad(load float64) error {
	if !(load >= 0.01 && load <= 1000) {
		return fmt.Errorf("--load: %v is not from 0.01 to 1000; 2 is twice the recorded rate", load)
	}
	return nil
}

func planQuestion(load float64, sets, slos []string) (q plan.Question, err error) {
	q.Load = load
	for _, text := range sets {
		if err := q.Change(text); err != nil {
			return q, fmt.Errorf("--set: %w", err)
		}
	}
	if q.Targets, err = plan.ParseTargets(slos...); err != nil {
		return q, fmt.Errorf("--slo: %w", err)
	}
	return q, checkLoad(load)
}
