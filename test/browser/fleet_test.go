//go:build lab

package browser

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"ttftproxy/internal/record"
	"ttftproxy/test/stores"
)

const markupName = `<img src=x onerror="throw 1">&instance=x`

// fiftyReplicas writes two minutes of made-up requests. One replica is always slow, and all are for ten seconds.
func fiftyReplicas(t *testing.T) string {
	var file strings.Builder
	random, start := rand.New(rand.NewPCG(1, 1)), time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)
	for i := range 50 * 240 {
		name, second := fmt.Sprintf("vllm-6d9c7b5f48-%05x:8000", i%50*20011), i/100
		engine, frontend := 40+60*random.Float64(), 5.0
		if i%50 == 31 {
			name, engine = markupName, engine+400
		}
		if second >= 60 && second < 70 {
			frontend = 1500
		}
		check(t, json.NewEncoder(&file).Encode(record.Request{
			V: 1, Kind: record.RequestKind, ID: fmt.Sprintf("%016x%016x", random.Uint64(), i), RequestID: fmt.Sprint("request-", i), Instance: name,
			Time: start.Add(time.Duration(i) * 10 * time.Millisecond), Model: "m", Endpoint: "chat", Stream: true, Outcome: record.OK,
			TTFT: new(engine + frontend), TPOT: new(25 + random.Float64()), Duration: new(3000.0), Phases: &record.Phases{Frontend: &frontend, Engine: &engine},
			Tokens: &record.Tokens{Prompt: new(1000)}, Reuse: &record.Reuse{Cached: 500 + random.IntN(300)},
		}))
	}
	path := filepath.Join(t.TempDir(), "fleet.jsonl")
	check(t, os.WriteFile(path, []byte(file.String()), 0o600))
	return path
}

func TestFiftyReplicasStayReadableAndTheirNamesStayText(t *testing.T) {
	tab := Open(t, served(t, fiftyReplicas(t)))
	tab.AwaitText("#replicas", "50 replicas", markupName+": Its mean TTFT is")
	tab.AwaitText("#replicas tbody tr", markupName+" Odd")
	tab.AwaitText("#incidents", "on all 50 replicas")
	if marks, height := Eval[int](tab, `$$("#replicas .odd").length`), Eval[int](tab, `Math.round($("#replicas").offsetHeight)`); marks != 1 || height > 500 {
		t.Errorf("%d are marked, in %d pixels", marks, height)
	}
	tab.Inspect("fifty")

	tab.Click("#replicas tbody a")
	tab.AwaitText("#scope", "240 requests")
	tab.AwaitText("#replicas", "50 replicas", "The rest of the page is about "+markupName)
	tab.Click("#replicas .heading a")
	tab.AwaitText("#scope", "12,000 requests")
	tab.Click("#replicas thead th:nth-child(8) a")
	tab.Await(`$("#replicas th[aria-sort]")?.innerText === "Hit rate"`)
	tab.Click("#replicas .unfold a")
	tab.AwaitText("#replicas", "Show only the first 8 of 50")
	if rates := Eval[[]int](tab, `$$("#replicas tbody td:nth-child(8)").map(e => parseInt(e.innerText))`); rates[0] >= rates[49] {
		t.Errorf("the hit rates are %v", rates)
	}
	tab.Press("#find input", "request-131"+kb.Enter)
	tab.AwaitText("#request", "Proxy "+markupName)
}

func TestOneReplicasPageHasNoTableOfThem(t *testing.T) {
	tab := Open(t, served(t, played(t, "incident")))
	if tab.AwaitText("#timeline-legend", "no prompt"); tab.Text("#replicas") != "" {
		t.Error(tab.Text("#replicas"))
	}
}

func TestTheSamePageOpensOnAStoreAndWaitsForIt(t *testing.T) {
	server, err := stores.NewServer(t.TempDir())
	check(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	if out, err := exec.Command(binary, "load", fiftyReplicas(t), server.URL("fleet")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	tab := Open(t, served(t, server.URL("fleet")))
	tab.AwaitText("#scope", "0 requests", "The last request before this was at 2026-01-31 09:01:59")
	tab.Click("#scope .caveat a")
	tab.AwaitText("#replicas", "50 replicas", markupName+" Odd")
	tab.Click("#replicas tbody a")
	tab.AwaitText("#list nav", "of 240")
	tab.Click("#list tbody a")
	tab.AwaitText("#request", "Proxy "+markupName)

	check(t, server.Stop())
	tab.AwaitText("#error", "This cannot be shown", server.Native)
	check(t, server.Start())
	tab.AwaitText("#request", "Proxy "+markupName)

	tab.Go(saved(t, "report", server.URL("fleet"), "--until", "2026-01-31T09:00:30Z"))
	tab.AwaitText("#replicas", "50 replicas", markupName+" Odd")
}
