package foreign

import (
	"fmt"
	"strings"
	"testing"
)

// requestsOf gives each one's seconds since the first, its prompt, its hits and its output.
func requestsOf(t *testing.T, text string) (got string) {
	s, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range s.Rows {
		got += fmt.Sprintf("%.4g %v %.0f %v; ", (r.Start-s.Rows[0].Start)/1e3, r.Prompt, s.Hits(r), r.Output)
	}
	return got
}

func TestAMooncakeTraceSaysWhatItsPromptsShare(t *testing.T) {
	// The third line is the second in time. The last has a known hash after a new one, which is no hit.
	const trace = `{"timestamp": 0, "input_length": 1400, "output_length": 5, "hash_ids": [0, 1, 2]}
{"timestamp": 2000, "input_length": 2000, "output_length": 7, "hash_ids": [0, 3, 4, 5]}
{"timestamp": 1000, "input_length": 1100, "output_length": 6, "hash_ids": [0, 3, 6]}
{"timestamp": 3000, "input_length": 1000, "output_length": 8, "hash_ids": [9, 1]}
`
	if got, want := requestsOf(t, trace), "0 1400 0 5; 1 1100 512 6; 2 2000 1024 7; 3 1000 0 8; "; got != want {
		t.Errorf("%s, want %s", got, want)
	}
	small := strings.NewReplacer("1400", "40", "2000, \"out", "60, \"out", "1100", "35", "1000, \"out", "30, \"out").Replace(trace)
	if got, want := requestsOf(t, small), "0 40 0 5; 1 35 16 6; 2 60 32 7; 3 30 0 8; "; got != want {
		t.Errorf("with blocks of 16 tokens: %s, want %s", got, want)
	}
}

func TestAnAzureTraceIsReadHoweverItWasSaved(t *testing.T) {
	const trace = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,374,44\n2023-11-16 18:15:48.1805900,396,109\n"
	for _, saved := range []string{
		trace, zipped(trace), "\ufeff" + strings.ReplaceAll(trace, "\n", "\r\n"), strings.ReplaceAll(trace, "900,", "900+00:00, "),
		strings.Replace(trace, "374,44\n", "374.0,4.4e1\n  \n", 1) + ",,\n",
		"\"GeneratedTokens\",x,\"ContextTokens\",timestamp\n109,,396,2023-11-16T18:15:48Z\n44,,374,2023-11-16T18:15:46.5Z",
	} {
		if got, want := requestsOf(t, saved), "0 374 0 44; 1.5 396 0 109; "; got != want {
			t.Errorf("%q gave %s", saved, got)
		}
	}
}

func TestABadTraceIsRefusedWithItsCause(t *testing.T) {
	const heading = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
	for text, want := range map[string]string{
		heading:                                      "has no requests",
		strings.ReplaceAll(heading, ",", ";"):        "with commas between",
		heading + "11/16/23 18:15,374,44":            "line 2: TIMESTAMP is not like",
		heading + "2023-11-16 18:15:46,3.5,44":       "no whole number",
		heading + "2023-11-16 18:15:46,-3,44":        "cannot be",
		heading + "2023-11-16 18:15:46,374":          "on line 2: ContextTokens or GeneratedTokens",
		`{"timestamp": 0, "input_length": 5}`:        "request 1: it has no input_length, or no output_length",
		`{"timestamp": 0, "input_length": 5, "outpu`: "breaks off",
	} {
		if _, err := read(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}
