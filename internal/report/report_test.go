package report

import (
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

func TestNamesStayText(t *testing.T) {
	d, record := store.NewTable(store.Query{}), &record.Request{Time: time.Unix(1, 0), TTFT: new(5.0), Duration: new(9.0), Phases: &record.Phases{Engine: new(5.0)}}
	record.Model, record.ID, record.Outcome = "<img src=x>\x1b[2J\u202e", `"><script>`, "\x1b%d"
	d.AddRequest(record)
	var text, html strings.Builder
	r := Report{Report: analysis.Analyze(d.Finish().Select(d.Scope), analysis.Targets{})}
	if err := r.WriteText(&text); err != nil || strings.ContainsAny(text.String(), "\x1b\u202e") || !strings.Contains(text.String(), `<img src=x>\x1b[2J\u202e`) {
		t.Errorf("%v\n%s", err, text.String())
	}
	c := Comparison{&analysis.Comparison{Explanation: record.Model}, [2]string{record.Model, record.ID}}
	if err := c.WriteHTML(&html); err != nil || strings.Contains(html.String(), "<img") || strings.Contains(html.String(), "<script") {
		t.Errorf("%v\n%s", err, html.String())
	}
}

func TestAnExplanationNeedsNoPhasesAndTellsOfASilence(t *testing.T) {
	r := &record.Request{TTFT: new(50.0), Duration: new(14_300.0), LastToken: new(300.0), Causes: &record.Causes{OwnPrompt: new(50.0)}}
	var text strings.Builder
	if err := (Explanation{Explanation: &analysis.Explanation{Request: r}}).WriteText(&text); err != nil || !strings.Contains(text.String(), "no token for 14,000 ms") {
		t.Errorf("%v\n%s", err, text.String())
	}
}

func TestTheTextNamesTheOddReplicaAndWhereEachIncidentWas(t *testing.T) {
	r := Report{Report: &analysis.Report{
		Replicas: []analysis.Replica{{Instance: "b\x1b[2J", Failed: 7, Odd: &analysis.Oddity{Why: "It fails."}}, {Instance: "a"}},
		Incidents: []analysis.Incident{
			{Cause: "stuck", Instance: "a", Instances: []string{"a"}, Serving: 9, Reach: "one"},
			{Cause: "errors", Instance: "a", Instances: strings.Fields("a b c d e f g"), Serving: 9, Reach: "some"},
			{Cause: "errors", Instance: "c", Instances: strings.Fields("c a"), Serving: 2, Reach: "all"},
		},
	}}
	var out strings.Builder
	if err := r.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		`b\x1b[2J 0 – – – 7 – – 00:00:00 odd a 0`, `Odd: b\x1b[2J. It fails.`, "on a: stuck It was on one of 9 replicas.",
		"ms: errors It was on 7 of 9 replicas: a, b, c, d, e and 2 more.", "on both replicas that were serving, and worse on c.",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in %s", want, text)
		}
	}
}
