package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/test/tape"
	"ttftproxy/timing"
)

// line writes a request's line that starts so many seconds into 2026, with some members.
func line(second int, members string) string {
	start := time.Date(2026, 1, 1, 0, 0, second, 0, time.UTC).Format(time.RFC3339)
	return fmt.Sprintf(`{"v":1,"kind":"request","id":"%032x","time":%q,"model":"m",%s}`+"\n", second+1, start, members)
}

func lines(count int, members string) (text string) {
	for i := range count {
		text += line(i, members)
	}
	return text
}

// answer runs a command that must succeed, and decodes its JSON.
func answer[T any](t *testing.T, stdin string, args ...string) (v T) {
	t.Helper()
	status, stdout, stderr := command(t, stdin, append(args, "--format", "json")...)
	if status != 0 {
		t.Fatalf("%s: status %d: %s", args, status, stderr)
	}
	check(t, json.Unmarshal([]byte(stdout), &v))
	return v
}

const healthy = `"endpoint":"chat","stream":true,"status":200,"outcome":"ok","ttft_ms":50,"duration_ms":500,"phases_ms":{"engine":50}`

func TestAReplyThatWasNotReadIsSaidToBeSo(t *testing.T) {
	const unread = `"endpoint":"chat","stream":true,"status":200,"duration_ms":20000,"unmeasured":"compressed"`
	file := lines(30, unread+`,"outcome":"unread"`) + strings.Replace(line(31, unread), `"request"`, `"running"`, 1)
	_, report, _ := command(t, file, "report", "-")
	expectIn(t, report, "No findings", "was not read", "compressed")
	expectNotIn(t, report, `"stream": true`)
	_, explanation, _ := command(t, file, "explain", fmt.Sprintf("%032x", 1), "-")
	expectIn(t, explanation, "was not read")
	expectNotIn(t, explanation, "without a token")
}

func TestALongSessionOrAnswerOnAWorkingEngineIsNotStuck(t *testing.T) {
	running := func(second int, members string) string {
		return strings.Replace(line(second, members), `"request"`, `"running"`, 1)
	}
	const session = `"endpoint":"realtime","status":101,"duration_ms":63000`
	for _, file := range []string{
		running(30, session), line(30, session+`,"outcome":"ok"`),
		running(30, `"endpoint":"chat","duration_ms":63000`) + running(92, `"endpoint":"chat","stream":true,"status":200,"duration_ms":1000,"ttft_ms":50,"first_chunk_ms":50,"last_token_ms":990`),
	} {
		r := answer[struct {
			Findings []any
			E2E      struct{ Max float64 } `json:"e2e_ms"`
		}](t, lines(20, healthy)+file, "report", "-")
		if len(r.Findings) > 0 || r.E2E.Max != 500 {
			t.Errorf("%s%+v", file, r)
		}
	}
}

func TestThePartsThatAreShownAddUpToTheTTFT(t *testing.T) {
	const slow = `"endpoint":"chat","stream":true,"outcome":"ok","ttft_ms":550,"phases_ms":{"step_wait":500,"engine":50},"causes_ms":{"own_prompt":10,"other_prompts":540}`
	type parts struct {
		TTFT   float64            `json:"ttft_ms"`
		Phases map[string]float64 `json:"phases_ms"`
		Causes map[string]float64 `json:"causes_ms"`
	}
	r := answer[struct {
		Waterfall struct{ Mean parts }
		Causes    parts
	}](t, lines(99, healthy)+line(99, slow), "report", "-")
	if w := r.Waterfall.Mean; w.TTFT != 55 || w.Phases["step_wait"] != 5 || w.Phases["engine"] != 50 {
		t.Errorf("%+v", w)
	}
	if c := r.Causes; c.TTFT != 55 || c.Causes["own_prompt"] != 0.1 || c.Causes["other_prompts"] != 5.4 || c.Causes["no_ledger"] != 49.5 {
		t.Errorf("%+v", c)
	}
}

func TestATPOTInChunksIsMarkedWhereverItIsShown(t *testing.T) {
	file := recordsOf(t, "stream-interval")
	path := filepath.Join(t.TempDir(), "records")
	check(t, os.WriteFile(path, []byte(file), 0o600))
	marked := regexp.MustCompile(`(?m)^TPOT.*chunks`)
	for _, args := range [][]string{{"report", path}, {"plan", path}, {"compare", path, path}} {
		if _, text, _ := command(t, "", args...); !marked.MatchString(text) {
			t.Errorf("%s: %s", args[0], text)
		}
		_, text, _ := command(t, "", append(args, "--format", "json")...)
		expectIn(t, text, `"in_chunks"`)
	}
	_, judged, _ := command(t, file, "report", "-", "--slo", "tpot.mean=40ms")
	expectIn(t, judged, "ms (chunks), not within 40")
	id := regexp.MustCompile(`"id":"(\w+)".*"tpot_ms".*"source":"chunks"`).FindStringSubmatch(file)[1]
	_, text, _ := command(t, file, "explain", id, "-")
	expectIn(t, text, "a chunk")

	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{"upstream.url": upstream.URL})
	chat(t, http.DefaultClient, p.url)
	expectIn(t, get(t, p.adminURL+"/api/summary"), `"in_chunks":1`)
	awaitIn(t, p.url+"/metrics", `ttftproxy_time_per_output_token_in_chunks_total{endpoint="chat",model="simulated"} 1`)
}

type capacity struct {
	Recorded struct {
		TTFT struct{ P90 float64 } `json:"ttft_ms"`
	}
	Declined  string
	MaxLoad   float64 `json:"max_load"`
	Sustained float64 `json:"max_sustained_load"`
	Loads     []struct {
		Load  float64
		Meets bool
	}
}

func TestMaxLoadIsWhatCanBeSustained(t *testing.T) {
	file := recordsOf(t, "neighbour")
	// The engine is full at 3.3 times this load. However lax the target, a queue that only grows will miss it.
	for _, target := range []string{"ttft.p99=5s", "ttft.p99=10m"} {
		c := answer[capacity](t, file, "plan", "-", "--slo", target)
		if c.MaxLoad < 2.8 || c.MaxLoad > 3.5 || c.Sustained != c.MaxLoad {
			t.Errorf("%s: %+v", target, c)
		}
		for _, row := range c.Loads {
			if row.Meets != (row.Load <= c.MaxLoad) {
				t.Errorf("%s: %+v", target, c)
			}
		}
	}
}

func TestATargetThatTheRecordingMissesIsNotMetAtItsLoad(t *testing.T) {
	// Every eighth stream waits for something that the simulation knows nothing of, which hardly moves the mean.
	count, ttft := 0, regexp.MustCompile(`"ttft_ms":([\d.]+),"first`)
	file := ttft.ReplaceAllStringFunc(recordsOf(t, "chat"), func(member string) string {
		ms, _ := strconv.ParseFloat(ttft.FindStringSubmatch(member)[1], 64)
		if count++; count%8 == 0 {
			ms += 90
		}
		return fmt.Sprintf(`"ttft_ms":%f,"first`, ms)
	})
	c := answer[capacity](t, file, "plan", "-", "--slo", "ttft.p90=130ms")
	if c.Recorded.TTFT.P90 < 140 || c.MaxLoad >= 1 {
		t.Errorf("%+v", c)
	}
}

func TestAStreamThatOthersHavePassedIsNoQueue(t *testing.T) {
	recording, err := tape.Named("sparse")
	check(t, err)
	var hung *timing.Stopwatch
	var since time.Time
	var highest float64
	_, err = recording.Play(tape.Options{Before: func(e *tape.Event, now time.Time, meter *timing.Meter) {
		if hung == nil && e.Ms > 15e3 {
			hung, since = meter.Start(now, "chat", true, record.Sender{}), now
			hung.Received(now, timing.Body{Bytes: 400, Stream: true})
			hung.Forwarded(now)
			hung.Responded(now, http.StatusOK, true)
		}
		if p := meter.Predict(now, 100); hung != nil && e.Kind == "request" && now.Sub(since) > 5*time.Second {
			highest = max(highest, p.TTFT.P50)
		}
	}})
	if check(t, err); highest == 0 || highest > 300 {
		t.Errorf("up to %v ms", highest)
	}
}

func TestReplayCallsAFailureWhatTheProxyWould(t *testing.T) {
	const first, rest = `data: {"choices":[{"index":0,"delta":{"content":"a"}}]}` + "\n\n", "data: [DONE]\n\n"
	for stream, replies := range map[bool][2]string{true: {first + rest, first}, false: {`{"choices":[]}`, `{"error":{"message":"no"}}`}} {
		var count atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, replies[count.Add(1)%2])
		}))
		defer server.Close()
		file := lines(6, fmt.Sprintf(`"endpoint":"chat","stream":%v,"outcome":"ok","tokens":{"prompt":9,"output":20}`, stream))
		status, out, _ := command(t, file, "replay", "-", "--load", "1000", "--to", server.URL)
		if expectIn(t, out, "3 ok", "3 failed"); status != 1 {
			t.Errorf("status %d", status)
		}
	}
}

func TestOfSeveralLinesOfAHeaderTheFirstCounts(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{"upstream.url": upstream.URL, "labels": "team=X-Team"})
	id := chatAs(t, p.url, http.Header{"X-Request-Id": {"first", "second"}, "X-Team": {"chat", "rag"}})
	expectIn(t, get(t, p.url+"/_ttft/requests/"+id), `"request_id":"first"`, `"team":"chat"`)
}

func TestAdviceNamesOnlyFlagsThatWorkAndMayBeOff(t *testing.T) {
	for version, want := range map[string]bool{"0.10.2": false, "0.11.1": true, "": false} {
		upstream := simulatedEngine(t)
		engine := upstream.Config.Handler
		upstream.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/version" {
				fmt.Fprintf(w, `{"version":%q}`, version)
			} else {
				engine.ServeHTTP(w, r)
			}
		})
		upstream.Start()
		p := start(t, map[string]any{"upstream.url": upstream.URL})
		for range 2 {
			get(t, p.url+"/metrics")
			chat(t, http.DefaultClient, p.url)
		}
		_, report, _ := command(t, "", "report", p.adminURL)
		// Without usage, nothing shows whether --enable-prompt-tokens-details is set.
		expectNotIn(t, report, "--enable-per-request-metrics", "--enable-prompt-tokens-details")
		if expectIn(t, report, "stream_options.include_usage"); strings.Contains(report, "--enable-force-include-usage") != want {
			t.Errorf("%s: %s", version, report)
		}
	}
}

func TestAContainersLogIsReadLikeTheFile(t *testing.T) {
	const stamp = "2026-01-01T00:00:00.123456789Z "
	clean := recordsOf(t, "chat")
	_, want, _ := command(t, clean, "report", "-")
	for _, own := range []string{
		"2026-01-01T00:00:00.000Z\tinfo\tserving\t{\"version\": \"v1\"}\n", `{"level":"info","ts":"2026-01-01T00:00:00.000Z","msg":"only the edge's figures","kind":"other"}` + "\n",
		"2026-01-01T00:00:00.000Z\tinfo\tonly the edge's figures\t{\"kind\": \"other\"}\n",
	} {
		for _, prefix := range []string{"", stamp, "[pod/vllm-0/ttftproxy] " + stamp, "ttftproxy-1  | "} {
			var log strings.Builder
			for l := range strings.Lines(own + clean + own) {
				log.WriteString(prefix + l)
			}
			if _, got, errs := command(t, log.String(), "report", "-"); got != want {
				t.Errorf("%q before %q: %s", prefix, own, errs)
			}
		}
	}
	long := line(0, healthy+strings.Repeat(" ", 20_000))
	_, got, _ := command(t, "INFO 01-01 vLLM starts\n"+stamp+long[:16384]+stamp+long[16384:], "report", "-")
	expectIn(t, got, "1: 1 ok", "skipped 1 lines")
	if status, _, errs := command(t, line(0, healthy)+"no record\n", "report", "-"); status != exitFailure || !strings.Contains(errs, ":2:") {
		t.Errorf("a file that is no log: status %d: %s", status, errs)
	}
}
