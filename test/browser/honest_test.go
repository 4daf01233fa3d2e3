//go:build lab

package browser

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/test/rig"
	"ttftproxy/test/tape"
	"ttftproxy/timing"
)

// simulated returns the record file of a simulated engine, whose proxy has a name and whose tape begins after some time.
func simulated(t *testing.T, name string, after time.Duration, calls []tape.Call) string {
	server := tape.UsualServer()
	server.KVTokens = 500_000
	recording := tape.Simulate(name, uint64(len(calls)), server, calls)
	recording.Start = recording.Start.Add(after)
	result, err := recording.Play(tape.Options{})
	check(t, err)
	path := filepath.Join(t.TempDir(), name+".jsonl")
	check(t, os.WriteFile(path, result.File, 0o600))
	return path
}

// withBursts is short chats of some senders, five a second, and every 20 s a burst of one sender's long prompts.
func withBursts(seconds int, senders ...string) (calls []tape.Call) {
	for i := range 5 * seconds {
		c := tape.Call{Ms: float64(300 + 200*i), Team: senders[i%len(senders)], Stream: true, Usage: true, Prompt: 100 + i%50, Output: 40}
		if i%100 >= 60 && i%100 < 80 && i%2 == 0 {
			c.Team, c.Prompt = senders[i/100%len(senders)], 5000
		}
		calls = append(calls, c)
	}
	return calls
}

func TestNothingIsCutOffWithTenLongNamesAndEachHasItsOwnLook(t *testing.T) {
	var senders []string
	for i := range 10 {
		senders = append(senders, fmt.Sprintf("%063x%d", 0xabcdef, i))
	}
	calls := withBursts(140, senders...)
	for i := 5; i < len(calls); i += 10 { // one sender has a timestamp before its system prompt
		calls[i].Prompt, calls[i].Stamp, calls[i].Shared = 1500, true, []model.Block{{Key: 1, Length: 1400}}
	}
	address := served(t, simulated(t, "ten", 0, calls))
	tab := Open(t, address)
	tab.AwaitText("#timeline-legend", senders...)
	tab.AwaitText("#incidents", "Show 4 more")
	tab.AwaitText("#cache tbody tr", senders[5], "near the start of messages[0]")
	tab.Inspect("ten")
	tab.Emulate(paperWidth, "print", "light")
	tab.Await(`$$(".folded").length > 10 && $$(".folded").every(e => e.checkVisibility())`)
	tab.Emulate(usualWidth, "screen", "light")
	tab.Click("#incidents .unfold a")
	tab.Await(`$$("#incidents li").filter(e => e.checkVisibility()).length === 7`)

	const looks = `$$("#timeline-legend .swatch[class*=look]").map(e => getComputedStyle(e).backgroundColor + " " + e.parentNode.innerText)`
	before, colours := Eval[[]string](tab, looks), map[string]bool{}
	for _, look := range before {
		colours[look[:strings.Index(look, ")")]] = true
	}
	tab.Go(address + "?team=" + senders[7])
	tab.AwaitText("#scope", "Only team "+senders[7])
	tab.AwaitText("#timeline-legend", senders[7])
	if after := Eval[[]string](tab, looks); len(colours) != 10 || slices.ContainsFunc(after, func(look string) bool { return !slices.Contains(before, look) }) {
		t.Errorf("%d colours: %q, and then %q", len(colours), before, after)
	}
	tab.Click("#list tbody a")
	tab.AwaitText("#request", senders[7])
	tab.Inspect("ten-request")
	tab.Click("#views a:nth-child(2)")
	tab.AwaitText("#costs", "Plain step")
	tab.Inspect("ten-costs")
}

func TestARateIsOfTheTimeThatWasWatched(t *testing.T) {
	const rates = "#charts .chart:nth-child(4) .plot"
	s := newScene(t)
	for range 125 { // ten a second, which all fail
		s.end(s.open(1), record.HTTPError, http.StatusInternalServerError)
		s.wait(100)
	}
	tab := Open(t, s.URL) // in slots of 5 s
	tab.AwaitText("#scope", "125 requests")
	for at, want := range map[string]string{"09:00:10": "started: 10.0 a second failed: 10.0", "08:59:55": "started: none"} {
		if tip := tab.reading(rates, at); !strings.Contains(tip, want) {
			t.Errorf("%s, want %s", tip, want)
		}
	}
	tab.Await(`$$("` + rates + ` .line").at(-1).classList.contains("failing")`) // it is drawn on top
}

func TestNoFilterAndNoFreshBurstLeavesTheTopGreen(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(300, 60)
	tab := Open(t, s.URL+"?outcome=failed")
	tab.AwaitText("#health", "Nothing stands out", "Of all requests")
	flowing := s.open(2)
	s.step(60, flowing)
	s.open(6)
	for range 3 {
		s.step(500, flowing)
	}
	tab.AwaitText("#health", "Worth a look", "6 streams have waited up to 1500 ms for a first token")
}

func TestAStreamThatFailedIsDescribedAsItWas(t *testing.T) {
	s := newScene(t)
	unanswered := s.meter.Start(s.now(), "chat", true, s.sender)
	unanswered.Finish(timing.Ending{At: s.now(), Outcome: record.Unreachable})
	hung := s.open(1)
	for range 5 {
		s.step(27, hung)
	}
	s.wait(8000)
	s.end(hung, record.Truncated, 0)
	tab := Open(t, s.URL+"?request="+unanswered.ID())
	if tab.AwaitText("#request", "Engine unreachable"); strings.Contains(tab.Text("#request"), "not streaming") {
		t.Error(tab.Text("#request"))
	}
	tab.Go(s.URL + "?request=" + hung[0].ID())
	if tab.AwaitText("#request", "After its last token it had none for 8,000 ms"); strings.Contains(tab.Text("#request"), "longest gap") {
		t.Error(tab.Text("#request"))
	}
}

func TestAStepsPromptsAreSortedAndCountedAndACulpritKeepsItsVictims(t *testing.T) {
	calls := withBursts(20, "chat")
	for i := range 16 {
		calls = append(calls, tape.Call{Ms: 20_400, Team: "batch", Stream: true, Usage: true, Prompt: 100 + 10*i, Output: 20})
	}
	calls = append(calls, tape.Call{Ms: 20_600, Team: "chat", Stream: true, Usage: true, Prompt: 100, Output: 20})
	tab := Open(t, served(t, simulated(t, "sixteen", 0, calls))+"?team=batch")
	tab.AwaitText("#delays", "team batch team chat", "team batch team batch")
	for across := 0.9; across < 1 && !strings.Contains(tab.Text("#tip"), "other prompts"); across += 0.003 {
		tab.Hover(timeline, across, 0.055)
	}
	tab.AwaitText("#tip", " on 10 other prompts")
	if ms := Eval[[]float64](tab, `$$("#tip div").slice(1, 7).map(e => -parseFloat(e.innerText.replace("▸", "")))`); !slices.IsSorted(ms) {
		t.Errorf("%v", ms)
	}
}

func TestAnIncidentOnOneProxySelectsItAndAnEarlierProxyHasItsTimeline(t *testing.T) {
	calm := slices.DeleteFunc(withBursts(30, "chat"), func(c tape.Call) bool { return c.Prompt > 1000 })
	files := []string{simulated(t, "early", 0, withBursts(30, "chat", "rag")), simulated(t, "beside", 0, calm), simulated(t, "late", time.Hour, calm[1:])}
	for _, address := range []string{served(t, files...), saved(t, append([]string{"report"}, files...)...)} {
		tab := Open(t, address)
		tab.AwaitText("#list thead", "Replica")
		tab.Click("#incidents li > a")
		tab.AwaitText("#scope", "Selected", "Only instance early", " requests (")
		if replicas := slices.Compact(tab.column(4)); len(replicas) != 1 {
			t.Errorf("the list is of %q", replicas)
		}
		tab.Go(address + "?instance=early")
		tab.AwaitText("#timeline-legend", "team rag")
	}
}

func TestEveryLinkOfALargeSavedReportLeadsToItsRequest(t *testing.T) {
	tab := Open(t, saved(t, "report", simulated(t, "large", 0, withBursts(1200, "a", "b", "c", "d")))+"?all=delays&all=incidents")
	tab.AwaitText("#scope", "6,000 requests", "are in this file")
	const dead = `const held = new Set(JSON.parse($("#saved").textContent).explanations.map(e => e.request.id));
		$$("main a.id").map(a => new URL(a.href).searchParams.get("request")).filter(id => !held.has(id))`
	if links, lost := Eval[int](tab, `$$("#delays a.id").length`), Eval[[]string](tab, dead); links < 12 || len(lost) > 0 {
		t.Errorf("of %d links, these are dead: %q", links, lost)
	}
}

func TestABenchmarksFileHasThePage(t *testing.T) {
	tab := Open(t, served(t, rig.Root("docs", "examples", "result.json")))
	tab.AwaitText("#health", "Waiting for others' prompts", "Try: ", "as vllm bench serve measured it")
	tab.AwaitText("#timeline-legend", "no prompt")
	if text := tab.Text("body"); strings.Contains(text, "Nothing was measured") || strings.Contains(text, "Prefix cache by sender") {
		t.Error(text)
	}
	tab.Inspect("benchmark")
	tab.Press("#list tbody a", kb.Enter)
	tab.AwaitText("#request", "Its own prompt took")
}
