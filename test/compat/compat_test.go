// Package compat checks that a program written against the release still works. It drives the built
// binary as a black box, notes every name that it offers, and looks for each line of
// testdata/offered.txt among them.
//
// The files in testdata are frozen. To widen the scenarios, write the list anew from a build of the latest release:
//
//	go test ./test/compat -binary /path/to/the/release -write
package compat

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ttftproxy/test/rig"
)

const offeredFile = "testdata/offered.txt"

var (
	binary = flag.String("binary", "", "test the program at this absolute `path`, in place of a build of the checkout")
	write  = flag.Bool("write", false, "write "+offeredFile+" from what -binary offers")
)

// unsteady matches what a run offers only on some systems, or with some timing. It is kept out of the
// list, and TestEveryFieldOfTheReleaseSurvivesARoundTrip covers its fields.
var unsteady = regexp.MustCompile(`\.(client_blocked_ms|client_rtt_ms|proxy_delay_ms|stall\.cause)\b|step_clock_requests_total result=|` +
	`(requests/mine|\.labels\.\w+\.chat)\b.*(step_wait|first_step|gap_ms|step_clock)`)

// withdrawn is what is no longer offered on purpose. CHANGELOG.md has the upgrade step for each.
var withdrawn = []string{"json /_ttft/requests/{id} .tokens.prompt_estimate number"}

func TestAllThatTheReleaseOfferedIsStillOffered(t *testing.T) {
	if *write && *binary == "" {
		t.Fatal("-write needs the release's -binary")
	}
	program := *binary
	if program == "" {
		program = build(t)
	}
	offered := map[string]bool{}
	for _, scenario := range []struct {
		name string
		play func(*survey)
	}{
		{"flags", flags}, {"exit codes", exitCodes}, {"the release's records", releasesRecords}, {"analyses", analyses},
		{"a file with a ledger", withLedger}, {"the page of a file", servedFile}, {"senders", senders},
		{"routes", routes}, {"replies", replies}, {"endpoints", endpoints}, {"spans", spans}, {"steady steps", steadySteps},
		{"engine down", engineDown}, {"failures", failures}, {"timeout", timeout}, {"shutdown", shutdown},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.play(&survey{t, program, offered}) })
	}
	if t.Failed() {
		return
	}
	if *write {
		lines := slices.DeleteFunc(slices.Sorted(maps.Keys(offered)), unsteady.MatchString)
		check(t, os.WriteFile(offeredFile, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	}
	for _, line := range readLines(t, offeredFile) {
		if !offered[line] && !slices.Contains(withdrawn, line) {
			t.Errorf("no longer offered: %s", line)
		}
	}
}

func build(t *testing.T) string {
	rig.DependOnSource()
	program, err := rig.Build(t.TempDir())
	check(t, err)
	return program
}

// survey is what a scenario needs: the program, and the list of what it has been seen to offer.
type survey struct {
	t       *testing.T
	program string
	offered map[string]bool
}

func (s *survey) note(format string, args ...any) { s.offered[fmt.Sprintf(format, args...)] = true }

// noteJSON notes the path and type of every value in a JSON text.
func (s *survey) noteJSON(source string, text []byte) {
	s.t.Helper()
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		s.t.Fatalf("%s: %v in %s", source, err, text)
	}
	s.noteValue("json "+source+" ", value)
}

var keyedByData = regexp.MustCompile(`\.(buckets|evidence)$`)

func (s *survey) noteValue(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			if keyedByData.MatchString(path) {
				key = "*"
			}
			s.noteValue(path+"."+key, member)
		}
	case []any:
		for _, element := range value {
			s.noteValue(path+"[]", element)
		}
	case float64:
		s.note("%s number", path)
	case nil:
		s.note("%s null", path)
	default:
		s.note("%s %T", path, value)
	}
}

// noteRecords notes the fields of each line, under the line's kind.
func (s *survey) noteRecords(source string, text []byte) {
	s.t.Helper()
	for line := range strings.Lines(string(text)) {
		var record struct {
			V    int
			Kind string
		}
		check(s.t, json.Unmarshal([]byte(line), &record))
		s.note("format %s:%s v=%d", source, record.Kind, record.V)
		s.noteJSON(source+":"+record.Kind, []byte(line))
	}
}

func readLines(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	check(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
