//go:build lab

package browser

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const (
	ttftChart = "#charts .chart:first-child .plot"
	timeline  = "#timeline canvas"
)

// inBothForms runs a test on a tape's page, as served and as saved in one file.
func inBothForms(t *testing.T, name string, test func(t *testing.T, tab *Tab, form string)) {
	file := played(t, name)
	for form, address := range map[string]string{"served": served(t, file), "saved": saved(t, "report", file)} {
		t.Run(form, func(t *testing.T) {
			tab := Open(t, address)
			tab.AwaitText("#timeline-legend", "no prompt")
			test(t, tab, form)
		})
	}
}

func (tab *Tab) parameters() url.Values {
	parameters, err := url.ParseQuery(Eval[string](tab, `location.search.slice(1)`))
	tab.check(err)
	return parameters
}

func (tab *Tab) stretch(first, last string) time.Duration {
	tab.t.Helper()
	tab.Await(`location.search.includes("` + last + `=")`)
	from, _ := time.Parse(time.RFC3339, tab.parameters().Get(first))
	to, _ := time.Parse(time.RFC3339, tab.parameters().Get(last))
	return to.Sub(from)
}

func (tab *Tab) column(n int) []string {
	return Eval[[]string](tab, fmt.Sprintf(`$$("#list tbody tr > :nth-child(%d)").map(e => e.innerText.replaceAll("\u00a0", " "))`, n))
}

func TestThreeClicksLeadFromSlowToTheRequestThatCausedIt(t *testing.T) {
	inBothForms(t, "incident", func(_ *testing.T, tab *Tab, form string) {
		tab.AwaitText("#now", "Worth a look", "Waiting for others' prompts", "Caused by team rag", "Try: ", "Others' prompts: 70% of the mean", "incident.jsonl")
		tab.AwaitText(ttftChart, "Waiting for others' prompts")
		tab.AwaitText("#delays tbody tr", "team rag team chat")
		tab.Inspect(form + "-overview")

		tab.Click("#incidents li > a")
		tab.AwaitText("#scope", "Selected: 2026-12-25 08:18:20", "requests (")
		tab.AwaitText("#list tbody tr", "2,830 ms")
		tab.Press(timeline, "-")
		tab.stretch("start", "end")
		tab.Await(`document.activeElement.blur() ?? true`)
		tab.Save(form+"-timeline", "#timeline") // docs/timeline.png
		tab.Click("#list tbody a")
		tab.AwaitText("#request", "TTFT 2,830 ms", "It waited")
		tab.AwaitText("#others", "Others' prompts", "team rag")
		tab.Click("#others summary")
		tab.AwaitText("#others", "API server")
		tab.Inspect(form + "-request")
		culprit := tab.Text(".story a") // of the same team, so only its id tells the two pages apart
		tab.Click(".story a")
		tab.AwaitText("#request", "Request "+culprit, "Sender team rag", "Its prompt held up")

		shown := tab.Text("#request")
		tab.Go(Eval[string](tab, `location.href`))
		tab.AwaitText("#request", shown)
	})
}

func TestChartsTellTheirValuesAndADragNarrowsThePage(t *testing.T) {
	inBothForms(t, "incident", func(t *testing.T, tab *Tab, _ string) {
		tab.Hover(ttftChart, 0.55, 0.5)
		tab.AwaitText("#tip", "2026-12-25 08:18:2", "p99: ", "median: ", "mean: ", "Incident: Waiting for others' prompts")
		tab.Drag(ttftChart, 0.1, 0.3)
		if span := tab.stretch("since", "until"); span < 10*time.Second || span > 14*time.Second {
			t.Errorf("a fifth of 52 s selected %v", span)
		}
		tab.Await(`!$("#list nav").innerText.includes("of 217")`)
		for _, start := range tab.column(2) {
			if start > "2026-12-25 08:18:14" {
				t.Errorf("a request of %s is listed", start)
			}
		}
		tab.Click("#scope a")
		tab.AwaitText(ttftChart, "08:18:05")
		tab.Await(`!$("` + ttftChart + `").textContent.includes("08:18:40")`)
		Eval[bool](tab, `history.go(-2); true`)
		tab.AwaitText("#list nav", "of 217")
	})
}

func TestTheListSortsPagesAndFollowsTheFilters(t *testing.T) {
	lists := map[string][]string{}
	inBothForms(t, "incident", func(t *testing.T, tab *Tab, form string) {
		for _, column := range []int{2, 5, 6, 8, 9, 10} {
			title := fmt.Sprintf("#list thead th:nth-child(%d)", column)
			before := Eval[string](tab, `String($("`+title+`").ariaSort)`)
			tab.Click(title + " a")
			tab.Await(`String($("` + title + `").ariaSort) !== "` + before + `"`)
			lists[form] = append(lists[form], tab.column(column)[:5]...)
		}
		tab.Click("#list nav a:nth-child(2)")
		tab.AwaitText("#list nav", "26 to 50 of 217")
		tab.Press("select[name=team]", "rag")
		tab.AwaitText("#list nav", "1 to 16 of 16")
		tab.AwaitText("#scope", "16 requests", "median 1,918 ms")
		if slices.ContainsFunc(tab.column(3), func(sender string) bool { return !strings.HasPrefix(sender, "team rag") }) {
			t.Errorf("team rag's requests are %q", tab.column(3))
		}
		tab.Go(strings.Split(Eval[string](tab, `location.href`), "?")[0] + "?outcome=client_gone")
		tab.AwaitText("#scope", "4 requests (Client left: 4)")
	})
	if !slices.Equal(lists["served"], lists["saved"]) || len(lists["saved"]) != 30 {
		t.Errorf("the two forms sort differently: %q", lists)
	}
}

func TestTheTimelineZoomsToSingleSteps(t *testing.T) {
	inBothForms(t, "incident", func(t *testing.T, tab *Tab, form string) {
		tab.Click("#incidents li > a")
		tab.AwaitText("#scope", "Selected")
		tab.Press(timeline, "++")
		if span := tab.stretch("start", "end"); span < 2100*time.Millisecond || span > 2200*time.Millisecond {
			t.Errorf("a quarter of 8.7 s is %v", span)
		}
		before := tab.parameters().Get("start")
		tab.Drag(timeline, 0.2, 0.7)
		tab.Await(`new URLSearchParams(location.search).get("start") < "` + before + `"`)
		tab.Save(form+"-steps", "#timeline")
		tab.Hover(timeline, 0.5, 0.12)
		tab.AwaitText("#tip", "A step of", "on the prompt of", "(team rag)")
		x, y := tab.At(timeline, 0.5, 0.12)
		tab.Do(chromedp.MouseClickXY(x, y))
		tab.AwaitText("#request", "Sender team rag")
	})
}

func TestAllOfItWorksByKeyboard(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	tab.AwaitText("#timeline-legend", "team rag")
	for tabs := 0; !Eval[bool](tab, `document.activeElement === $("`+ttftChart+`")`); tabs++ {
		if tab.Press("", kb.Tab); tabs > 30 {
			t.Fatal("Tab does not reach the chart")
		}
	}
	tab.Press("", kb.Home+kb.PageDown+kb.PageDown+kb.ArrowRight)
	tab.AwaitText("#tip", "08:18:18", "median: ")
	tab.Press("", kb.PageDown, chromedp.ModifierShift)
	tab.Press("", kb.Enter)
	tab.AwaitText("#scope", "Selected: 2026-12-25 08:18:18 to 08:18:29")
	tab.Press("#glossary summary", kb.Enter)
	tab.AwaitText("#glossary", "Stretches of 2 s or more")
	tab.Press(timeline, "..")
	tab.AwaitText("#tip", "A step")
	tab.Press("", kb.ArrowDown)
	tab.AwaitText("#tip", "lasted")
	id := strings.Fields(tab.Text("#tip"))[0]
	tab.Press("", kb.Enter)
	tab.AwaitText("#request h2", "Request "+id)
}

func TestBackFromARequestIsWhereTheReaderWas(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	tab.Press("#list tbody tr:nth-child(21) a", "")
	const place = `scrollY + " " + document.activeElement.innerText`
	before := Eval[string](tab, place)
	tab.Press("", kb.Enter)
	tab.Await(`document.activeElement === $("#request") && scrollY === 0`)
	Eval[bool](tab, `history.back(); true`)
	tab.Await(place + ` === "` + before + `" && scrollY > 1000`)
}

func TestARequestIsFoundByAnyOfItsIDs(t *testing.T) {
	inBothForms(t, "neighbour", func(_ *testing.T, tab *Tab, _ string) {
		tab.Click("#list tbody a")
		tab.AwaitText("#request", "Request id", "Response id")
		ids := Eval[[]string](tab, `$$("#request dt").filter(e => e.innerText.endsWith(" id")).map(e => e.nextSibling.innerText)`)
		for _, id := range append(ids, ids[0][:6]) {
			tab.Press("#find input", "nothing"+kb.Enter)
			tab.AwaitText("#error", "has \"nothing\" as its timing, request, trace or response id")
			Eval[bool](tab, `$("#find").reset(); true`)
			tab.Press("#find input", id+kb.Enter)
			tab.AwaitText("#request", "Timing id "+ids[0])
			Eval[bool](tab, `$("#find").reset(); true`)
		}
	})
}

func TestCostsAndHeadroom(t *testing.T) {
	inBothForms(t, "incident", func(_ *testing.T, tab *Tab, form string) {
		tab.Click("#views a:nth-child(2)")
		tab.AwaitText("#costs", "times this load", "Plain step, ms 23.0", "116.2", "Set --long-prefill-token-threshold 128")
		tab.Inspect(form + "-costs")
		if form == "saved" { // it cannot simulate one team's traffic, and does not pass off that of all as it
			tab.AwaitText("#costs", "A saved report has only this target", "ttftproxy plan FILE --slo ttft.p99=")
			tab.Await(`!$("#costs input")`)
			tab.Go(Eval[string](tab, `location.href`) + "&team=chat")
			tab.AwaitText("#costs", "only for all its requests")
		} else {
			Eval[bool](tab, `$("#costs input").value = ""; true`)
			tab.Press("#costs input", "ttft.p99=10ms"+kb.Enter)
			tab.AwaitText("#costs", "No load meets the target")
			Eval[bool](tab, `$("#costs input").select(); true`)
			tab.Press("#costs input", "x"+kb.Enter)
			tab.AwaitText("#costs", "Target", "is not like ttft=2s or ttft.p99=500ms")
		}
	})
}

func TestEveryKindOfEngineIsDrawn(t *testing.T) {
	files := []string{played(t, "two-engines"), played(t, "lora"), played(t, "agents"), "../../internal/store/testdata/format-1.jsonl"}
	tab := Open(t, served(t, files[0]))
	for i, address := range []string{served(t, files[0]), served(t, files[1]), served(t, files[2]), served(t, files[3]), served(t, files...)} {
		tab.Go(address)
		tab.AwaitText("#timeline-legend", "no prompt")
		if tab.Save(fmt.Sprint("kind-", i), "html"); tab.Text("#stale")+tab.Text("#error") != "" || len(tab.column(1)) == 0 {
			t.Errorf("%d: %s", i, tab.Text("body"))
		}
	}
}

func TestAComparisonIsLegibleAndNamesItsFiles(t *testing.T) {
	tab := Open(t, saved(t, "compare", played(t, "night-1"), played(t, "night-3"), "--costs", "--where", "team=chat"))
	tab.AwaitText("section", "regression", "night-1.jsonl", "night-3.jsonl", "Only team chat")
	tab.Inspect("comparison")
}
