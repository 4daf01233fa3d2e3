package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/textproto"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ttftproxy/internal/config"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/replay"
	"ttftproxy/internal/store"
)

// exitSomeFailed is replay's status when the server failed some requests.
const exitSomeFailed exitStatus = 1

func replayCommand() *cobra.Command {
	in := input{bare: true, traces: true}
	var to string
	var labels []string
	o := replay.Options{Now: time.Now, Sleep: replay.Sleep}
	cmd := &cobra.Command{
		Use:   "replay FILE... --to URL",
		Short: "Send the recorded load again, with made-up prompts",
		Long: `Send the recorded load again, with made-up prompts.

It keeps the arrivals, the prompts' and outputs' lengths, the cached share, streaming, labels and cancellations.
With --concurrency it keeps only the order of the arrivals. FILE may also be a benchmark's results, or a trace.
Nothing else is sent, and nothing to anywhere but URL. An API key is read from VLLM_API_KEY, or else
from OPENAI_API_KEY, which is sent only over TLS or to loopback.

Exit status: 0 done, 1 some requests failed, 2 an error, 3 interrupted.`,
		Example: "  ttftproxy replay requests.jsonl --to http://127.0.0.1:8080 --load 2",
		RunE: func(cmd *cobra.Command, sources []string) (err error) {
			if len(sources) == 0 {
				return errors.New("replay needs a record file, and --to with the URL to send its load to")
			}
			if o.BaseURL, err = replayURL(to); err != nil {
				return err
			}
			if o.Timeout <= 0 {
				return errors.New("--timeout must be above 0")
			}
			if err := checkLoad(o.Speed); err != nil {
				return err
			}
			if err := checkConcurrency(cmd, o.Clients); err != nil {
				return err
			}
			table, err := in.load(cmd, sources...)
			if err != nil {
				return err
			}
			if o.Clients == 0 && slices.ContainsFunc(table.Rows, func(r *store.Row) bool { return table.Kind(r).Untimed }) {
				return errors.New("the file has no start times, so give --concurrency")
			}
			load := replay.NewLoad(table)
			if len(load.Requests) == 0 {
				return fmt.Errorf("none of the %d requests can be sent again: %s", len(table.Rows), load.WhySkipped())
			}
			if o.Headers, err = labelHeaders(table.LabelNames(), labels); err != nil {
				return err
			}
			o.APIKey = replayKey(o.BaseURL, cmd.ErrOrStderr())
			return playLoad(cmd, &in, load, o)
		},
	}
	in.addFormatFlag(cmd, "text", "json")
	in.addFilterFlags(cmd)
	cmd.Flags().StringVar(&to, "to", "", "the base `URL` of a proxy or of vLLM")
	cmd.Flags().Float64Var(&o.Speed, "load", 1, "send the requests this many `times` as fast")
	cmd.Flags().IntVar(&o.Clients, "concurrency", 0, concurrencyUsage)
	cmd.Flags().StringArrayVar(&labels, "label", nil, "send a label in this header, as `NAME=HEADER` (default X-Team for team, and so on); may be repeated")
	cmd.Flags().StringVar(&o.Model, "as-model", "", "ask for this `model`, in place of the recorded ones")
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 10*time.Minute, "fail a request that has been silent for this long")
	return cmd
}

func playLoad(cmd *cobra.Command, in *input, load replay.Load, o replay.Options) error {
	length := time.Duration(float64(load.Requests[len(load.Requests)-1].At) / o.Speed)
	pace := fmt.Sprint("over ", length.Round(time.Second))
	if o.Clients > 0 {
		pace = "from " + plan.ClientsText(o.Clients)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Sending %d requests %s to %s\n", len(load.Requests), pace, o.BaseURL)
	line := newProgress(cmd.ErrOrStderr())
	o.Progress = func(r *replay.Result) {
		open := r.Sent - r.OK - r.Cancelled - r.Failed
		line.show(time.Now(), fmt.Sprintf("%d of %d sent, %d open, %d failed, %d late", r.Sent, r.Requests, open, r.Failed, r.Late))
	}
	ctx, _, release := untilSignal(cmd.Context())
	defer release()
	result, err := load.Play(ctx, o)
	if line.clear(); err != nil {
		return err
	}
	switch err := in.write(cmd, result, result.Warnings); {
	case err == nil && result.Stopped != "":
		return exitInconclusive
	case err == nil && result.Failed > 0:
		return exitSomeFailed
	default:
		return err
	}
}

// replayKey keeps OPENAI_API_KEY off the network in the clear, since it is often set for OpenAI's own service.
func replayKey(baseURL string, warnings io.Writer) string {
	vllm, openAI := strings.TrimSpace(os.Getenv(vllmKeyVariable)), strings.TrimSpace(os.Getenv(openAIKeyVariable))
	u, _ := url.Parse(baseURL) // replayURL has checked it
	if vllm == "" && openAI != "" && u.Scheme != "https" && !config.IsLoopback(u.Hostname()) {
		fmt.Fprintf(warnings, "ttftproxy: warning: %s is not sent without TLS; set %s if the server wants a key\n", openAIKeyVariable, vllmKeyVariable)
		return ""
	}
	return cmp.Or(vllm, openAI)
}

// replayURL takes a client's base URL, with or without its /v1.
func replayURL(text string) (string, error) {
	if text != "" && !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", errors.New("--to must be the http or https URL to send to, such as http://127.0.0.1:8080, without a password or a query")
	}
	return strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/v1"), nil
}

func labelHeaders(names, flags []string) (map[string]string, error) {
	rules, err := config.ParseLabels(strings.Join(flags, ","))
	if err != nil {
		return nil, fmt.Errorf("--label: %w", err)
	}
	headers := map[string]string{}
	for _, name := range names {
		headers[name] = textproto.CanonicalMIMEHeaderKey("x-" + strings.ReplaceAll(name, "_", "-"))
	}
	for _, rule := range rules {
		headers[rule.Name] = rule.Header
	}
	return headers, nil
}
