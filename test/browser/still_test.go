//go:build lab

package browser

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestASpikeThatIsBeingReadStaysUnderThePointer(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(375, 60)
	s.serve(1, 900) // at 09:00:30
	s.serveInTurn(360, 60)
	tab := Open(t, s.URL+"?window=1m")
	tab.AwaitText("#scope", "736 requests")
	x, y := tab.At(ttftChart, 0.548, 0.5)
	tab.Do(chromedp.MouseEvent(chromedp.MouseMoved, x, y))
	tab.AwaitText("#tip", "09:00:30", "p99: 8")
	const place = `$("` + ttftChart + `").getBoundingClientRect().y`
	before := Eval[float64](tab, place)
	s.open(5) // which the top of the page tells of, and grows by
	for range 2 {
		s.wait(6000)
		s.awaitRefresh(t)
	}
	tab.AwaitText("#health", "Stuck")
	tab.AwaitText("#paused", "while you read")
	if after := Eval[float64](tab, place); after < before-1 || after > before+1 {
		t.Errorf("the chart moved from %v to %v", before, after)
	}
	tab.Do(chromedp.MouseClickXY(x, y), chromedp.MouseEvent(chromedp.MouseMoved, 1, 1))
	tab.AwaitText("#scope", "Selected: 2026-01-31 09:00:30 to 09:00:31")
	tab.AwaitText("#list tbody tr", "900 ms")
	tab.Await(`$("#paused").hidden`)
}

func TestTheListHoldsStillWhileItIsPagedAndAfterBack(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(70, 50)
	tab := Open(t, s.URL)
	tab.AwaitText("#list nav", "1 to 25 of 70")
	seen := tab.column(1)
	tab.Hover("#list nav a:nth-child(2)", 0.5, 0.5)
	for _, page := range []string{"26 to 50 of 70", "51 to 70 of 70"} {
		s.wait(1)
		s.serveInTurn(16, 50)
		s.awaitRefresh(t)
		tab.Click("#list nav a:nth-child(2)")
		tab.AwaitText("#list nav", page)
		seen = append(seen, tab.column(1)...)
	}
	if slices.Sort(seen); len(slices.Compact(seen)) != 70 {
		t.Errorf("three pages showed %d requests", len(slices.Compact(seen)))
	}
	tab.Click("#paused a")
	tab.AwaitText("#list nav", "1 to 25 of 102")

	rows := tab.column(1)
	tab.Click("#list tbody tr:nth-child(9) a")
	tab.AwaitText("#request", "Request "+rows[8])
	s.wait(1)
	s.serveInTurn(16, 50)
	s.awaitRefresh(t)
	Eval[bool](tab, `history.back(); true`)
	tab.AwaitText("#paused", "Go live")
	if s.awaitRefresh(t); !slices.Equal(tab.column(1), rows) {
		t.Errorf("the rows were %q, and are %q", rows, tab.column(1))
	}
}

func TestFocusAndSelectedTextStayAsTheyAre(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(60, 50)
	tab := Open(t, s.URL)
	tab.AwaitText("#timeline-legend", "team chat")
	tab.Press("#list tbody tr:nth-child(3) a", kb.Tab)
	const state = `JSON.stringify([document.activeElement.href, Math.round(document.activeElement.getBoundingClientRect().y / 2)])`
	before := Eval[string](tab, state)
	s.open(5)
	s.wait(12_000)
	tab.AwaitText("#health", "Stuck")
	tab.AwaitText("#paused", "while you read")
	if after := Eval[string](tab, state); after != before {
		t.Errorf("the focus was at %s, and is at %s", before, after)
	}

	Eval[bool](tab, `document.activeElement.blur(); true`)
	tab.AwaitText("#list nav", "of 65")
	id := Eval[string](tab, `getSelection().selectAllChildren($("#list tbody a")); String(getSelection())`)
	s.serveInTurn(5, 50)
	s.awaitRefresh(t)
	if selected := Eval[string](tab, `String(getSelection())`); selected != id || tab.Text("#paused") == "" {
		t.Errorf("%q was selected, and %q is", id, selected)
	}
}

func TestAPromptInAStepOpensItselfAndALinkLeadsToTheTop(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident"))+"?start=2026-12-25T08:18:20.5Z&end=2026-12-25T08:18:22.5Z")
	tab.AwaitText("#timeline-legend", "team rag")
	const marked = `$$("#tip div").slice(1).findIndex(line => line.innerText.startsWith("▸"))`
	for across := 0.05; across < 1; across += 0.05 {
		for _, down := range []float64{0.08, 0.2} {
			if tab.Hover(timeline, across, down); Eval[int](tab, marked) < 1 { // it is not the step's longest
				continue
			}
			id := Eval[string](tab, `$("#tip").innerText.match(/▸.* of (\S+)/)[1]`)
			x, y := tab.At(timeline, across, down)
			tab.Do(chromedp.MouseClickXY(x, y))
			tab.AwaitText("#request h2", "Request "+id)

			tab.Emulate(390, "screen", "light")
			other := tab.Text("#others tbody a")
			tab.Click("#others tbody a")
			tab.AwaitText("#request h2", "Request "+other)
			tab.Await(`scrollY === 0`)
			return
		}
	}
	t.Fatal("no step has two prompts")
}

func TestTheControlsShowWhatTheFiguresAreOf(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	tab.AwaitText("#list nav", "of 217")
	tab.Press("#list input", tab.column(1)[0][:8]+kb.Enter)
	tab.AwaitText("#list nav", "of 1")
	tab.Press("#list input", kb.Escape)
	tab.AwaitText("#list nav", "of 217")
	Eval[bool](tab, `history.back(); true`)
	tab.AwaitText("#list nav", "1 to 1 of 1")
	tab.Await(`$("#list input").value.length === 8`)

	tab.Go(Eval[string](tab, `location.origin`) + "?view=costs&team=chat")
	answers := map[string]string{"team=chat:ttft.p50=1s": "team chat: p50 TTFT, at most 1,000 ms", "e2e.p90=20s": "p90 end-to-end, at most 20,000 ms"}
	for _, target := range []string{"team=chat:ttft.p50=1s", "e2e.p90=20s"} {
		tab.Await(`$("#costs input")?.select() ?? $("#costs input")`)
		tab.Press("#costs input", target+kb.Enter)
		tab.AwaitText("#costs", answers[target], "of all senders together", "and the mean TPOT by")
		const ticks = `$$("#costs tr").filter(r => r.innerText.includes("✓")).map(r => Number(r.children[2].innerText.replace(/[^\d.]/g, "")))`
		if figures := Eval[[]float64](tab, ticks); len(figures) == 0 || slices.Max(figures) > map[bool]float64{true: 1000, false: 20_000}[target[0] == 't'] {
			t.Errorf("%s is said to be met by %v", target, figures)
		}
	}
	Eval[bool](tab, `history.back(); true`)
	tab.AwaitText("#costs", answers["team=chat:ttft.p50=1s"])
	tab.Await(`$("#costs input").value === "team=chat:ttft.p50=1s"`)
}

func TestATapReadsAndASecondOneSelects(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	tab.AwaitText("#timeline-legend", "team rag")
	tab.Tap(ttftChart, 0.55, 0.5)
	tab.AwaitText("#tip", "median: ", "Tap again")
	tab.Tap(ttftChart, 0.55, 0.5)
	tab.AwaitText("#scope", "Selected: 2026-12-25 08:18:20")
	tab.Tap(timeline, 0.5, 0.12)
	tab.AwaitText("#tip", "on the prompt of", "Tap again")
	tab.Tap(timeline, 0.5, 0.12)
	tab.AwaitText("#request", "Sender team")
}

func TestTheKeyboardSkipsToTheRequestsAndZoomsOnItsStep(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	tab.AwaitText("#timeline-legend", "team rag")
	tab.Press("", kb.Tab+kb.Enter)
	tab.Await(`document.activeElement === $("#list tbody a")`)

	tab.Press(timeline, "......")
	tab.AwaitText("#tip", " at 08:1")
	const instant = `$("#tip").innerText.match(/ at (\S+),/)[1]`
	at := Eval[string](tab, instant)
	tab.Press("", "++++++")
	if span := tab.stretch("start", "end"); span > time.Second {
		t.Errorf("it shows %v", span)
	}
	tab.Await(fmt.Sprintf(`(p => p.get("start").slice(11) <= %[1]q && %[1]q < p.get("end").slice(11))(new URLSearchParams(location.search))`, at))
	tab.Press("", ".,")
	tab.Await(instant + ` === "` + at + `"`)
}
