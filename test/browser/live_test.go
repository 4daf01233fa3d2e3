//go:build lab

package browser

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/record"
	"ttftproxy/test/rig"
	"ttftproxy/timing"
)

func TestAHungEngineShowsWithinSeconds(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(61, 74)
	tab := Open(t, s.URL+"?window=1m")
	tab.AwaitText("#now", "Nothing stands out", "74.0 ms")
	s.open(20)
	s.wait(4000)
	tab.AwaitText("#health", "Something is wrong", "No token has come for 4 s, and 20 requests have waited for one")
	s.wait(7000)
	tab.AwaitText("#health", "Stuck 20 requests have had no token for up to 11 s")
	s.wait(64_000)
	tab.AwaitText("#findings", "Stuck", "20 requests have had no token for up to 75 s")
	tab.AwaitText("#list tbody tr", "Running", "none in 75 s")
	tab.Inspect("hung")
}

func TestARunOfFailuresShowsAtOnceWithItsStatus(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(1000, 5)
	s.end(s.open(3), record.HTTPError, http.StatusNotFound)
	tab := Open(t, s.URL)
	tab.AwaitText("#health", "Something is wrong", "The last 3 requests all failed", "(404)")
	tab.AwaitText("#list tbody tr", "2026-01-31 09:00:25", "Error status (404)")
}

func TestLongStreamsCountFromTheirFirstToken(t *testing.T) {
	s := newScene(t)
	s.step(2100, s.open(10))
	tab := Open(t, s.URL+"?window=1m")
	tab.AwaitText("#now", "2,100 ms median", "10 running")
	tab.Press(ttftChart, kb.End+kb.ArrowLeft+kb.ArrowLeft) // to the second in which they started
	tab.AwaitText("#tip", "median: 2,100 ms")
}

// reading returns the tooltip of a chart's slot that starts at a time.
func (tab *Tab) reading(chart, at string) string {
	tab.t.Helper()
	tab.Press(chart, kb.End)
	for range 200 {
		if tip := tab.Text("#tip"); strings.Contains(tip, at) {
			tab.Press("", kb.Escape)
			return tip
		}
		tab.Press("", kb.ArrowLeft)
	}
	tab.t.Fatalf("no slot starts at %s", at)
	return ""
}

func TestAnHourIsAnHourAndItsSpikeStaysPut(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(100, 60)
	s.frontend = 2486
	victim := s.serve(12, 60)
	s.frontend = 4172
	s.serve(12, 60)
	s.frontend = 0
	s.serveInTurn(400, 60)
	tab := Open(t, s.URL+"?window=1h")
	tab.AwaitText("#incidents", "24 streams")
	spike := tab.reading(ttftChart, "09:00:00")
	for range 3 {
		s.serveInTurn(3500, 7)
		s.awaitRefresh(t)
		if now := tab.reading(ttftChart, "09:00:00"); now != spike || !strings.Contains(now, "p99: 4,") {
			t.Errorf("the spike was %q, and is %q", spike, now)
		}
	}
	tab.AwaitText("#scope", "11,024 requests", "Of 1,024 older ones, only the 24 slowest are still held")
	tab.AwaitText("#incidents", "2026-01-31 09:00:08", "24 streams")
	tab.Press("#find input", victim+kb.Enter)
	tab.AwaitText("#request", "TTFT 2,546 ms")
}

func TestTheEdgesITLAgreesWithTheEnginesInAStall(t *testing.T) {
	s := newScene(t)
	streams := s.open(8)
	s.step(50, streams)
	for interval := range 12 {
		s.fetchMetrics()
		steps := map[bool]int{false: 80, true: 2}[interval == 5 || interval == 6]
		for range steps {
			s.step(2000/float64(steps), streams)
		}
		s.itl = timing.Total{Sum: s.itl.Sum + 2*8, Count: s.itl.Count + 8*steps}
	}
	tab := Open(t, s.URL+"?window=1m")
	tab.AwaitText("#charts .chart:nth-child(2)", "engine's mean")
	for at, want := range map[string]float64{"09:00:09": 25, "09:00:11": 1000, "09:00:13": 1000, "09:00:15": 25} {
		tip := tab.reading("#charts .chart:nth-child(2) .plot", at)
		means := regexp.MustCompile(`mean: ([\d,.]+)`).FindAllStringSubmatch(tip, -1)
		for _, mean := range means {
			if got, _ := strconv.ParseFloat(strings.ReplaceAll(mean[1], ",", ""), 64); math.Abs(got-want) > 0.1 {
				t.Errorf("%s, want %v", tip, want)
			}
		}
		if len(means) != 2 {
			t.Error(tip)
		}
	}
}

func TestAStoppedProxyIsNoticedWhereverThePageIsScrolled(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(60, 50)
	tab := Open(t, s.URL)
	tab.At("#list tbody tr:last-child", 0, 0)
	s.CloseClientConnections()
	s.Close()
	tab.AwaitText("#stale", "not answering", " s old, from")
	tab.Await(`$("#health").className === "unknown" && $("#health").innerText.includes("Not known")`)
	tab.Await(`scrollY > 1000 && document.elementFromPoint(600, 10) === $("#stale")`)
}

func TestNamesStayTextAndWhole(t *testing.T) {
	const hostile = `<img src=x onerror="window.broken=1">'"</script><!--`
	s := newScene(t)
	for _, model := range []string{"meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.1-70B-Instruct", hostile + "\u202e"} {
		s.model, s.sender = model, record.Sender{Labels: map[string]string{"team": hostile}, RequestID: hostile}
		s.serveInTurn(2, 50)
	}
	tab := Open(t, s.URL+"?window=1d")
	tab.AwaitText("#controls [aria-current]", "1d")
	tab.AwaitText("#list", "Llama-3.1-8B-Instruct", "Llama-3.1-70B-Instruct", "team "+hostile, hostile+`\u202e`)
	tab.Inspect("names")
	tab.Click("#groups a")
	tab.AwaitText("#scope", "6 requests")
	tab.Press("#find input", hostile+kb.Enter)
	tab.AwaitText("#request", "Request id "+hostile)
	tab.Await(`!window.broken && !$("img")`)

	file := t.TempDir() + "/" + `<b>'.jsonl`
	line := fmt.Sprintf(`{"v":1,"kind":"request","id":%[1]q,"time":"2026-01-01T00:00:00Z","model":%[1]q,"outcome":%[1]q,"labels":{%[1]q:%[1]q}}`, hostile)
	check(t, os.WriteFile(file, []byte(line), 0o600))
	tab.Go(saved(t, "report", file))
	tab.AwaitText("#list", hostile)
	tab.Click("#list tbody a")
	tab.AwaitText("#request", "Timing id "+hostile)
	tab.Await(`!window.broken && !$("img")`)
}

func startProxy(t *testing.T, upstream string, env ...string) *rig.Proxy {
	p, err := rig.StartProxy(binary, upstream, "", env...)
	check(t, err)
	t.Cleanup(func() { check(t, p.Stop()) })
	return p
}

func TestTheFirstRunWithTheEngineDownSaysWhereWhyAndWhatToRun(t *testing.T) {
	upstream := "http://" + rig.FreeAddress()
	tab := Open(t, startProxy(t, upstream).Admin)
	tab.AwaitText("#health", "Engine down", upstream, "connection refused", "ttftproxy check --upstream "+upstream)
	if text := tab.Text("#first-run"); strings.Contains(text, "curl") || !strings.Contains(text, "Once the engine answers") {
		t.Error(text)
	}
	tab.Inspect("down")
}

func TestTheFirstRunsCurlLineWorksWhateverTheModelIsCalled(t *testing.T) {
	options := demo.Defaults()
	options.Model = `it's $(echo broken) "m"`
	engine := demo.New(options)
	upstream := httptest.NewServer(engine)
	t.Cleanup(upstream.Close)
	t.Cleanup(engine.Close)
	tab := Open(t, startProxy(t, upstream.URL, "TTFTPROXY_ENGINE_POLL_INTERVAL=0").Admin)
	tab.AwaitText("#first-run", "curl")
	tab.AwaitText("#health", "No request lately")
	if out, err := exec.Command("sh", "-c", Eval[string](tab, `$("#first-run pre").innerText`)).CombinedOutput(); err != nil || !strings.Contains(string(out), "[DONE]") {
		t.Fatalf("%v: %s", err, out)
	}
	tab.AwaitText("#list tbody tr", options.Model, "Succeeded")
}

func TestAWrongParameterIsExplained(t *testing.T) {
	s := newScene(t)
	s.serveInTurn(3, 50)
	tab := Open(t, s.URL+"?window=soon")
	tab.AwaitText("#error", `"soon" is not a duration`)
	tab.Click("#error a")
	tab.AwaitText("#controls [aria-current]", "15m")
	tab.Go(s.URL + "?taem=chat")
	tab.AwaitText("#scope", "no filter has that name: taem")
}

// This is a benchmark, since it takes time as its result: go test -tags lab -run - -bench . ./test/browser
func BenchmarkAFullStoreAndTwoThousandStreams(b *testing.B) {
	s := newScene(b)
	s.fetchMetrics()
	var streams []*timing.Stopwatch
	for step := range 36_000 { // 15 minutes
		if step%3 == 0 {
			streams = append(streams, s.open(1)...)
		}
		if s.step(25, streams); len(streams) > 20 {
			s.end(streams[:1], record.OK, 0)
			streams = streams[1:]
		}
		s.meter.Expire(s.now())
	}
	streams = s.open(2000)
	for range 80 {
		s.step(25, streams)
		s.meter.Expire(s.now())
	}
	tab := Open(b, s.URL+"/api/now")
	var views time.Duration
	for b.Loop() {
		s.wait(1000)
		began := time.Now()
		tab.Go(s.URL)
		tab.AwaitText("#timeline-legend", "team chat")
		views += time.Since(began)
	}
	b.ReportMetric(views.Seconds()*1e3/float64(b.N), "ms/first-view")
	for name, keys := range map[string]string{"30s": "", "8min": "----"} {
		tab.Press(timeline, kb.Home+keys)
		tab.At(timeline, 0, 0)
		s.awaitRefresh(b)
		frames := Eval[[]float64](tab, panning)
		b.ReportMetric(frames[len(frames)/2], "ms/frame-p50-"+name)
		b.ReportMetric(frames[len(frames)*95/100], "ms/frame-p95-"+name)
	}
}

// panning pans a little in each of 120 frames, and gives their lengths in order.
const panning = `(async () => {
	const frames = [];
	for (let last = await new Promise(requestAnimationFrame); frames.length < 120; ) {
		$("canvas").dispatchEvent(new WheelEvent("wheel", {deltaX: -4}));
		const now = await new Promise(requestAnimationFrame);
		frames.push(now - last);
		last = now;
	}
	return frames.sort((a, b) => a - b);
})()`
