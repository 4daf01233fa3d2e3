package main

import (
	"fmt"
	"math"
	"strings"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

const predictingHead = "| Tape | Decode step | Prefill | Simulated TTFT | Simulated TPOT | `/api/predict`'s median error | Under its p90 |\n|---|---|---|---|---|---|---|\n"

// predicting scores the costs, the simulation of the tape as it was, and the forecasts.
func predicting(t *tape.Tape) (string, error) {
	table, err := t.Select(store.Query{})
	if err != nil {
		return "", err
	}
	p, err := plan.Make(table, plan.Question{Load: 1})
	if err != nil {
		return fmt.Sprintf("| `%s` | %v | | | | | |\n", t.Name, err), nil
	}
	forecasts, err := t.ScorePredictions()
	decode, prefill := t.TrueCosts()
	return fmt.Sprintf("| `%s` | %s | %s | %s | %s | %s | %v |\n", t.Name,
		percent(100*(p.Costs.DecodeStep.Value/decode-1)), percent(100*(p.Costs.PrefillPerToken.Value/prefill-1)),
		percent(p.Error.TTFT), percent(float64(stats.ValueOf(p.Error.TPOT))), strings.TrimPrefix(percent(100*tape.Median(forecasts.Errors)), "+"), forecasts.Covered), err
}

func percent(v float64) string {
	if math.IsNaN(v) {
		return "–"
	}
	return fmt.Sprintf("%+.1f%%", v)
}
