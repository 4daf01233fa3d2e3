package analysis

import (
	"cmp"

	"ttftproxy/internal/record"
)

// FindingCauses lists the causes that a finding or an incident can have.
func FindingCauses() []string {
	return append(causeNames[:len(causeNames):len(causeNames)], unknownCause)
}

const unknownCause = "unknown"

// ClockReason says why the step clock has no figure for a request.
func ClockReason(code string) string {
	return cmp.Or(map[string]string{
		record.Unchecked:      "the engine's metrics could not be read, so it is not known how many engines there are",
		record.SeveralEngines: "it could not be told which engine it ran on",
		record.Mismatch:       "the engine counted other steps than the streams showed",
		record.IdleEngine:     "the engine was idle, with no step to wait for",
		record.Blurred:        "the API server was too busy for the steps to be told apart",
		record.NoTicks:        "no other stream was there to show the steps",
		record.NearBoundary:   "it came too near the end of a step to tell which one it caught",
		record.ProxyLate:      "the proxy itself was behind",
		record.OtherEngine:    "steps are read only from the streams of vLLM and llama.cpp",
	}[code], "its steps were not seen")
}

// FailureText says what became of requests, as in "3 timed out".
func FailureText(o record.Outcome) string {
	return cmp.Or(map[record.Outcome]string{
		record.HTTPError:   "got an error status",
		record.StreamError: "ended in an error",
		record.Truncated:   "broke off",
		record.ClientGone:  "lost their client",
		record.Unreachable: "could not reach the engine",
		record.Timeout:     "timed out",
		record.Refused:     "were refused by the proxy",
		record.Shutdown:    "were cut by a shutdown",
	}[o], string(o))
}

// UnreadReason says why a reply was not read, and how to have it read.
func UnreadReason(code string) Missing {
	return cmp.Or(map[string]Missing{
		"compressed":       {"it was compressed in a way that the proxy cannot undo", "have the upstream send it plain, or in gzip"},
		"memory":           {"the proxy was short of memory", "raise limits.memory"},
		"event_too_large":  {"an event was too large", "raise limits.event_size"},
		"bad_event":        {"an event was not JSON", "see what the upstream sends"},
		"too_many_choices": {"it had over 4,096 choices", "ask for fewer"},
	}[code], Missing{"measuring it failed", "see the proxy's log"})
}
