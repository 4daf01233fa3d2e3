package foreign

import (
	"cmp"
	"fmt"
	"strings"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// guideStage has what a stage of GuideLLM's says of itself, under the names of 2025 and of later.
type guideStage struct {
	Config, Args struct {
		Strategy struct {
			Type    string `json:"type_"`
			Rate    float64
			Streams int
		}
		Backend struct{ Model string }
	}
	Worker struct {
		Model string `json:"backend_model"`
	}
	Metrics struct {
		Totals guideTotals                                 `json:"request_totals"`
		TTFT   struct{ Successful struct{ Mean float64 } } `json:"time_to_first_token_ms"`
	}
	Totals guideTotals
}

type guideTotals struct{ Total int }

// guideRequest has Unix seconds.
type guideRequest struct {
	Type       string   `json:"request_type"`
	RequestID  string   `json:"request_id"`
	ResponseID string   `json:"response_id"`
	Prompt     *float64 `json:"prompt_tokens"`
	Output     *float64 `json:"output_tokens"`
	Info       struct {
		Timings struct {
			Start    float64 `json:"request_start"`
			First    float64 `json:"first_token_iteration"`
			Last     float64 `json:"last_token_iteration"`
			End      float64 `json:"request_end"`
			Resolved float64 `json:"resolve_end"`
		}
	}
	Start float64 `json:"start_time"`
	First float64 `json:"first_token_time"`
	Last  float64 `json:"last_token_time"`
	End   float64 `json:"end_time"`
}

// guideOutcomes has the lists of a stage's requests. Those that are incomplete were cut off at its end.
var guideOutcomes = map[string]record.Outcome{"successful": record.OK, "errored": record.StreamError, "incomplete": record.ClientGone}

func readGuideLLM(d *document, add func(*run)) error {
	number := 0
	return d.each(func() error {
		return d.members(func(key string) error {
			if key != "benchmarks" {
				return d.skip()
			}
			return d.elements(func() error {
				number++
				r, err := readStage(d, number)
				if err == nil {
					add(r)
				}
				return err
			})
		})
	})
}

func readStage(d *document, number int) (*run, error) {
	var s guideStage
	r := &run{endpoint: "completions"}
	parts := map[string]any{"config": &s.Config, "args": &s.Args, "worker": &s.Worker, "metrics": &s.Metrics, "request_totals": &s.Totals}
	err := d.members(func(key string) error {
		if key == "requests" {
			return d.members(func(list string) error { return r.readGuideList(d, guideOutcomes[list]) })
		}
		if part := parts[key]; part != nil {
			return d.value(part)
		}
		return d.skip()
	})
	strategy := cmp.Or(s.Config.Strategy, s.Args.Strategy)
	r.labels = map[string]string{"stage": record.Text(fmt.Append(nil, number, " ", strategy.Type), 64)}
	if strategy.Rate > 0 {
		r.labels["rate"] = fmt.Sprintf("%.3g", strategy.Rate)
	}
	if strategy.Streams > 0 {
		r.labels["concurrency"] = fmt.Sprint(strategy.Streams)
	}
	r.model = record.Text([]byte(cmp.Or(s.Config.Backend.Model, s.Worker.Model)), 128)
	r.stated, r.statedTTFT = cmp.Or(s.Metrics.Totals.Total, s.Totals.Total), s.Metrics.TTFT.Successful.Mean
	return r, err
}

func (r *run) readGuideList(d *document, outcome record.Outcome) error {
	if outcome == "" {
		return d.skip()
	}
	return d.elements(func() error {
		var g guideRequest
		if err := d.value(&g); err != nil {
			return err
		}
		if strings.Contains(g.Type, "chat") {
			r.endpoint = "chat"
		}
		t := &g.Info.Timings
		start := cmp.Or(t.Start, g.Start, t.Resolved)
		since := func(at float64) stats.Value {
			if at == 0 {
				return stats.Unknown
			}
			return stats.Value(1e3 * (at - start))
		}
		q := request{
			start: 1e3 * start, headers: stats.Unknown, ttft: stats.Unknown, last: stats.Unknown, duration: since(cmp.Or(t.End, g.End, t.Resolved)),
			prompt: stats.ValueOf(g.Prompt), output: stats.ValueOf(g.Output), outcome: outcome,
			requestID: record.Text([]byte(g.RequestID), 128), responseID: record.Text([]byte(g.ResponseID), 128),
		}
		if outcome == record.OK { // the tool's own means are of these alone
			q.ttft, q.last = since(cmp.Or(t.First, g.First)), since(cmp.Or(t.Last, g.Last))
		}
		if start > 0 { // else it was never sent
			r.requests = append(r.requests, q)
		}
		return q.check()
	})
}
