//go:build unix

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// ask returns the JSON that a command prints. A plan that declines is an answer too.
func (e *experiment) ask(args ...string) []byte {
	if e.err != nil {
		return nil
	}
	var complaint bytes.Buffer
	cmd := exec.Command(e.binary, append(args, "--format", "json")...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if !json.Valid(out) {
		e.fail(fmt.Errorf("%v: %w: %s", args, err, &complaint))
	}
	return out
}

// report is what is needed of one.
type report struct {
	Requests  int
	Findings  []struct{ Cause string }
	Waterfall struct {
		Mean struct {
			Phases map[string]float64 `json:"phases_ms"`
		}
	}
}

func (e *experiment) report(files ...string) (r report) {
	e.fail(json.Unmarshal(e.ask(append([]string{"report"}, files...)...), &r))
	return r
}

func (e *experiment) finding(what string, r report, cause string, wanted bool) {
	var causes []string
	for _, f := range r.Findings {
		causes = append(causes, "`"+f.Cause+"`")
	}
	bound := "`" + cause + "`"
	if !wanted {
		bound = "no " + bound
	}
	e.row(what, cmp.Or(strings.Join(causes, ", "), "none"), bound, slices.Contains(causes, "`"+cause+"`") == wanted)
}

func checkCause(e *experiment) {
	e.finding("findings, with requests sent in turn", e.report(e.run(inTurn).replicaFiles()...), "wrong_replica", true)
	e.finding("findings, with conversations kept together", e.report(e.run(together).replicaFiles()...), "wrong_replica", false)
}

func checkPlan(e *experiment) {
	for _, c := range []struct {
		from, to setup
		set      string
	}{
		{inTurn, together, "routing=prefix"},
		{inTurn, oneLab, "replicas=1"},
		{together, inTurn, "routing=round-robin"},
		{oneLab, inTurn, "replicas=2 routing=round-robin"},
	} {
		args := append([]string{"plan"}, e.run(c.from).replicaFiles()...)
		for setting := range strings.FieldsSeq(c.set) {
			args = append(args, "--set", setting)
		}
		var p struct {
			Declined  string
			Predicted struct {
				TTFT        struct{ Mean float64 } `json:"ttft_ms"`
				CachedShare float64                `json:"cached_share"`
			}
		}
		actual := e.run(c.to)
		e.fail(json.Unmarshal(e.ask(args...), &p))
		what := fmt.Sprintf("`%s` on the run `%s`, against `%s`", c.set, c.from.name, c.to.name)
		if p.Declined != "" {
			e.row(what, "declined: "+p.Declined, "a prediction", false)
			continue
		}
		predicted, found := 100*p.Predicted.CachedShare, 100*actual.CachedShare
		e.row(what+": hit rate", fmt.Sprintf("%.1f%% against %.1f%%", predicted, found), "5 points", math.Abs(predicted-found) <= 5)
		off := 100 * (p.Predicted.TTFT.Mean/actual.MeanTTFT - 1)
		e.row("the same: mean TTFT", fmt.Sprintf("%.0f against %.0f ms, %+.1f%%", p.Predicted.TTFT.Mean, actual.MeanTTFT, off), "25%", math.Abs(off) <= 25)
	}
}

func checkFront(e *experiment) {
	plain, held := e.run(fronted), e.run(buffered)
	all := func(r run) []string { return append(r.replicaFiles(), r.frontFile()) }
	r := e.report(all(plain)...)
	router, known := r.Waterfall.Mean.Phases["router"]
	e.row("mean `router` phase, with a proxy before nginx", fmt.Sprintf("%.2f ms", router), "3 ms", known && router < 3)
	e.finding("findings of that run", r, "buffering", false)
	e.finding("findings, when nginx buffers", e.report(all(held)...), "buffering", true)
	for _, run := range []run{plain, held} {
		counted := e.report(all(run)...).Requests
		e.row(fmt.Sprintf("requests counted in the run `%s`", run.name), fmt.Sprint(counted), fmt.Sprintf("the %d sent", run.Requests), counted == run.Requests)

		for _, ahead := range []struct {
			whose    string
			from, to int
		}{{"the front's", 2, 3}, {"both replicas'", 0, 2}, {"one replica's", 0, 1}} {
			files := all(run)
			copy(files[ahead.from:], e.moved(5*time.Second, files[ahead.from:ahead.to]...))
			changed, count := e.changedFigures(all(run), files)
			found := fmt.Sprintf("%d of %d", len(changed), count)
			if len(changed) > 0 {
				found += ", such as " + strings.Join(changed[:min(len(changed), 3)], ", ")
			}
			e.row("its report's figures that change with "+ahead.whose+" times 5 s later", found, "none", count > 0 && len(changed) == 0)
		}
	}
}

func checkClient(e *experiment) {
	client, hash := e.run(picked), e.run(together)
	ratio := client.P95TTFT / hash.P95TTFT
	e.row("p95 TTFT with the guide's client, against nginx's `hash` by session",
		fmt.Sprintf("%.0f against %.0f ms, %.2f times", client.P95TTFT, hash.P95TTFT, ratio), "1.2 times", ratio <= 1.2)
}
