package admin

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file finds what is wrong before any finding can: from the requests that are open, and the latest that ended.

// sinceOutput is how long ago, in milliseconds, any request last had output. It is unknown if none has.
func sinceOutput(held store.Lines, now time.Time) stats.Value {
	least := stats.Unknown
	for _, r := range budget.Paced(held.Records()) {
		quiet := analysis.Silence(r)
		if r.Outcome == record.OK || r.Outcome == record.Unread {
			quiet = stats.Value(store.Millis(now) - store.Millis(r.End()))
		} else if r.Outcome != "" {
			continue
		}
		if quiet < least || !least.Known() {
			least = quiet
		}
	}
	return least
}

func engineProblem(e Engine, quiet stats.Value) *problem {
	check := "ttftproxy check --upstream " + shellWord(e.Address)
	switch {
	case e.State == EngineDown && !(quiet < leastSilence):
		return &problem{Cause: "engine_down", Severe: true, Text: fmt.Sprintf("The engine at %s does not answer: %s.", e.Address, e.Error), Command: check}
	case e.State == EngineDown, e.State == EngineUnreadable:
		return &problem{Cause: "no_metrics", Text: fmt.Sprintf("The metrics of the engine at %s cannot be read: %s.", e.Address, e.Error), Command: check}
	default:
		return nil
	}
}

// failureRun looks at the latest requests, but for those whose clients left.
func failureRun(held store.Lines, now time.Time) *problem {
	var latest *record.Request
	run := 0
	for _, r := range slices.Backward(held.Requests) {
		if r.Outcome == record.OK || r.Outcome == record.Unread || now.Sub(r.End()) > present {
			break
		}
		if r.Outcome != record.ClientGone {
			latest, run = cmp.Or(latest, r), run+1
		}
	}
	if run < failuresInARow {
		return nil
	}
	text := fmt.Sprintf("The last %d requests all failed. The latest %s", run, strings.Replace(analysis.FailureText(latest.Outcome), "were", "was", 1))
	if latest.Status >= 400 {
		text += fmt.Sprintf(" (%d)", latest.Status)
	}
	return &problem{Cause: "errors", Severe: true, Text: text + "."}
}

// unserved returns how many requests have gone without output since any had some, and for how long that has been
// so. Those whose clients gave up count. One that does not stream counts only if the engine's own tokens are known.
func unserved(held store.Lines, e Engine, quiet stats.Value, now time.Time) (requests int, lasted float64) {
	age := func(at time.Time) float64 { return store.Millis(now) - store.Millis(at) }
	from := time.Time{} // when the earliest of them began
	for _, r := range slices.Backward(slices.Concat(held.Requests, held.Running)) {
		// A pause between the requests ends the search: the engine may have been well meanwhile.
		if r.Outcome != "" && (age(r.End()) > quiet.Or(math.Inf(1)) || r.End().Before(cmp.Or(from, now).Add(-leastSilence*time.Millisecond))) {
			break
		}
		if waits := r.Outcome == "" || (r.Outcome == record.ClientGone && r.FirstChunk == nil); waits && !r.Opaque() && (r.Stream || e.Tokens != nil) {
			requests++
			if from.IsZero() || r.Time.Before(from) {
				from = r.Time
			}
		}
	}
	if requests == 0 {
		return 0, 0
	}
	return requests, min(age(from), quiet.Or(age(from)))
}

// silence tells of an engine that has stopped, before its requests have waited long enough to be stuck.
func silence(held store.Lines, e Engine, quiet stats.Value, now time.Time) *problem {
	var ttfts record.Histogram
	for _, r := range budget.Paced(held.Requests) {
		if r.TTFT != nil {
			ttfts.Add(*r.TTFT)
		}
	}
	requests, lasted := unserved(held, e, quiet, now)
	if stats.ValueOf(e.Tokens) > 0 || lasted < max(leastSilence, 5*ttfts.Quantile(0.5)) {
		return nil
	}
	waited := "1 request has"
	if requests > 1 {
		waited = fmt.Sprint(requests, " requests have")
	}
	return &problem{Cause: "silence", Severe: requests > 1, Text: fmt.Sprintf("No token has come for %.0f s, and %s waited for one.", lasted/1e3, waited)}
}

// slowNow tells of a burst in the seconds before its causes are known: several streams are, or just were, waiting as an
// incident's victims do, and longer than nearly all did before.
func slowNow(held store.Lines, q store.Query, now time.Time) []problem {
	const lately, leastStreams, leastUsual = 10 * time.Second, 3, 10
	var before record.Histogram
	var waits []float64
	q.Since = now.Add(-usual)
	for _, r := range budget.Paced(slices.Concat(held.Requests, held.Running)) {
		switch waited := store.Waited(r); {
		case !waited.Known() || !q.Takes(r):
		case now.Sub(r.After(new(float64(waited)))) < lately:
			waits = append(waits, float64(waited))
		default:
			before.Add(float64(waited))
		}
	}
	if before.Count < leastUsual {
		return []problem{}
	}
	limit := max(3*before.Quantile(0.5)+150, 1.5*before.Quantile(0.95))
	if waits = slices.DeleteFunc(waits, func(ms float64) bool { return !(ms > limit) }); len(waits) < leastStreams {
		return []problem{}
	}
	text := fmt.Sprintf("In the last %.0f s, %d streams have waited up to %.0f ms for a first token, where %.0f ms is usual. The cause is not known yet.",
		lately.Seconds(), len(waits), slices.Max(waits), before.Quantile(0.5))
	return []problem{{Cause: "slow_now", Text: text}}
}
