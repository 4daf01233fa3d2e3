package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/record"
	"ttftproxy/internal/replay"
)

// startCaching returns a proxy before a simulated engine with a quick prefill.
func startCaching(t *testing.T, settings map[string]any) *running {
	o := demo.Defaults()
	o.Step, o.PrefillPerToken = o.Step/5, o.PrefillPerToken/100
	engine := demo.New(o)
	upstream := httptest.NewServer(engine)
	t.Cleanup(upstream.Close)
	t.Cleanup(engine.Close)
	settings["upstream.url"], settings["labels"], settings["label_key"] = upstream.URL, "team=X-Team", "test"
	p := start(t, settings)
	get(t, p.url+"/metrics")
	return p
}

func withSystem(system string) string {
	return fmt.Sprintf(`{"stream":true,"stream_options":{"include_usage":true},"max_tokens":8,"messages":[{"role":"system","content":%q},{"role":"user","content":"hi"}]}`, system)
}

// post returns a request's timing id.
func post(t *testing.T, p *running, body string) string {
	t.Helper()
	return sendChat(t, p.url, body, http.Header{"X-Team": {"support"}})
}

func awaitReuse(t *testing.T, p *running, id string) *record.Reuse {
	t.Helper()
	url := p.adminURL + "/_ttft/requests/" + id
	awaitIn(t, url, `"reuse"`)
	var r record.Request
	check(t, json.Unmarshal([]byte(get(t, url)), &r))
	return r.Reuse
}

func TestAChangedPromptIsExplainedToTheOperatorAloneAndItsTextToNobody(t *testing.T) {
	const phrase = "mauve-heron-ledger"
	file := filepath.Join(t.TempDir(), "r.jsonl")
	p := startCaching(t, map[string]any{"record.path": file})
	// It takes several reads, so it is hashed beside its upload.
	rules := strings.Repeat(" "+phrase, 20) + replay.Words(rand.New(rand.NewPCG(1, 1)), 30_000) + " " + phrase
	first := post(t, p, withSystem("Monday."+rules))
	again, changed := post(t, p, withSystem("Monday."+rules)), post(t, p, withSystem("Tuesday."+rules))
	if reuse := awaitReuse(t, p, again); reuse.Cached < 30_000 || reuse.Repeats.ID != first {
		t.Errorf("the same prompt: %+v", reuse)
	}
	if reuse := awaitReuse(t, p, changed); reuse.Changed < 29_000 || *reuse.ChangedAt != (record.Change{Part: "messages[0]", Role: "system", Like: first}) {
		t.Errorf("the changed prompt: %+v, at %+v", reuse, reuse.ChangedAt)
	}
	const series = `ttftproxy_prompt_reuse_tokens_total{endpoint="chat",model="simulated",outcome="changed",team="support"} `
	awaitIn(t, p.adminURL+"/metrics", fmt.Sprint(series, awaitReuse(t, p, changed).Changed, "\n"))
	public := get(t, p.url+"/_ttft/requests/"+again) + get(t, p.url+"/_ttft/requests/"+changed) + get(t, p.url+"/metrics")
	expectNotIn(t, public, "reuse", first, "prompt_estimate", "timed_prompt_tokens")

	shown := public + fetch(t, "POST", p.adminURL+"/api/predict", withSystem(rules), http.Header{})
	for _, path := range []string{
		"/metrics", "/api/records", "/api/overview", "/api/summary", "/api/explain?id=" + changed, "/debug/pprof/heap?debug=1", "/debug/pprof/goroutine?debug=2",
	} {
		shown += get(t, p.adminURL+path)
	}
	p.terminate()
	p.wait()
	_, explained, _ := command(t, "", "explain", changed, file)
	expectIn(t, strings.Join(strings.Fields(explained), " "), "It stops matching "+first[:8]+"… near the start of messages[0] (system), though ")
	_, page, _ := command(t, "", "report", "--format", "html", file)
	records, err := os.ReadFile(file)
	check(t, err)
	expectNotIn(t, fmt.Sprint(shown, explained, page, string(records), p.logs.All()), phrase, "Tuesday")
}

func TestAPredictionKnowsWhatOfItsBodyIsCached(t *testing.T) {
	p := startCaching(t, map[string]any{})
	body := withSystem(replay.Words(rand.New(rand.NewPCG(1, 1)), 2000))
	predict := func() (answer struct {
		Prompt int `json:"prompt_tokens"`
		Cached int `json:"cached_tokens"`
	},
	) {
		reply, err := http.Post(p.adminURL+"/api/predict", "application/json", strings.NewReader(body))
		check(t, err)
		defer reply.Body.Close()
		check(t, json.NewDecoder(reply.Body).Decode(&answer))
		return answer
	}
	predict()
	if again := predict(); again.Cached != 0 || again.Prompt < 1500 {
		t.Errorf("asking put it in the cache: %+v", again)
	}
	awaitReuse(t, p, post(t, p, body))
	if sent := predict(); sent.Cached < 1900 || sent.Cached >= sent.Prompt {
		t.Errorf("once it was sent: %+v", sent)
	}
	for bad, want := range map[string]string{"prompt_tokens=5": "not a JSON object", "{}": "has no prompt", `{"a":` + strings.Repeat("[", 200): "nested more than"} {
		expectIn(t, fetch(t, "POST", p.adminURL+"/api/predict", bad, http.Header{}), want)
	}
	expectNotIn(t, fetch(t, "POST", p.url+"/api/predict", body, http.Header{}), "cached_tokens")
}

func TestABodyThatIsNotReadPassesUnchangedAndHasNoReuse(t *testing.T) {
	long := withSystem(strings.Repeat("some words ", 20_000))
	for name, c := range map[string]struct {
		body      string
		read, has bool
	}{
		"one that is read": {long, true, true}, "turned off": {long, false, false}, "not JSON": {"--boundary" + long, true, false}, "cut short": {long[:100_000], true, false},
		"too deep":  {`{"prompt":"a","x":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}", true, false},
		"too large": {`{"messages":[` + strings.Repeat(`{"role":"a"},`, 140_000) + `{}]}`, true, false},
	} {
		upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPost && string(body) != c.body {
				t.Errorf("%s: the body was changed", name)
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"choices":[{"text":"a"}],"usage":{"prompt_tokens":900,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":16}}}`)
		}))
		file := filepath.Join(t.TempDir(), "r.jsonl")
		p := start(t, map[string]any{"upstream.url": upstream.URL, "record.path": file, "prompts.read": c.read})
		post(t, p, c.body)
		p.terminate()
		p.wait()
		upstream.Close()
		records, err := os.ReadFile(file)
		if check(t, err); !strings.Contains(string(records), `"outcome":"ok"`) || strings.Contains(string(records), `"reuse"`) != c.has {
			t.Errorf("%s: %s", name, records)
		}
	}
}
