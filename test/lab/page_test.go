//go:build lab

package lab

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/replay"
	"ttftproxy/test/browser"
	"ttftproxy/test/rig"
)

func TestTheLivePageExplainsTheLabAndNoticesThatItHangs(t *testing.T) {
	p := startProxy(t, "TTFTPROXY_LABELS=team=X-Team")
	tab := browser.Open(t, p.Admin+"/?window=1m")
	tab.AwaitText("#first-run", "curl -iN "+p.URL, `"model":"lab"`)
	mix(t, p, 150, func(i int, r *replay.Chat) {
		if r.Team = "chat"; i >= 60 && i < 90 && i%6 == 0 {
			r.Team, r.Prompt = "rag", strings.Repeat(r.Prompt, 200)
		}
	})
	tab.AwaitText("#scope", "150 requests (Succeeded: 150)")
	tab.AwaitText("#incidents", "Waiting for others' prompts", "Caused by team rag")
	tab.Inspect("lab")
	tab.Click("#incidents p a.id")
	tab.AwaitText("#request", "Sender team rag", "Its prompt held up")
	tab.Click("#views a:nth-child(2)")
	tab.AwaitText("#costs", "Plain step, ms", "Headroom")
	tab.Click("#views a")

	// One step of 20 s. The lab reads its knobs as a step begins, so they can be turned back meanwhile.
	check(t, lab.Turn(rig.Knobs{"step_ms": 20_000}))
	t.Cleanup(func() { check(t, lab.Turn(nil)) })
	hung := time.Now()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		if err := replay.SendChats(t.Context(), 1, 20, 100, func(_ int, random *rand.Rand) replay.Chat {
			return replay.Chat{BaseURL: p.URL, Prompt: replay.Words(random, 12), MaxTokens: 2}
		}); err != nil {
			t.Error(err)
		}
	})
	tab.AwaitText("#health", "Something is wrong")
	t.Logf("the page said that something is wrong after %v", time.Since(hung))
	check(t, lab.Turn(nil))
	tab.AwaitText("#health", "Stuck 20 requests have had no token")
	t.Logf("and that they are stuck after %v", time.Since(hung))
	if out, err := exec.Command(binary, "report", p.Admin).CombinedOutput(); err != nil || !strings.Contains(string(out), "20 requests have had no token") {
		t.Errorf("%v: %s", err, out)
	}
}
