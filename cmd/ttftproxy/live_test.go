package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestARestartedProxyHasItsHistoryAndNoneOfItsCounts(t *testing.T) {
	engine := simulatedEngine(t)
	engine.Start()
	path := filepath.Join(t.TempDir(), "requests.jsonl")
	settings := map[string]any{"upstream.url": engine.URL, "record.path": path, "instance": "pod-7"}
	var ids []string
	for range 2 {
		p := start(t, settings)
		id, _ := chat(t, http.DefaultClient, p.url)
		ids = append(ids, id)
		p.terminate()
		p.wait()
		if len(ids) == 1 {
			check(t, os.Rename(path, path+".1"))
		}
	}
	p := start(t, settings)
	latest, _ := chat(t, http.DefaultClient, p.url)
	for p.logs.FilterMessageSnippet("history back").Len() == 0 {
		runtime.Gosched()
	}
	list := get(t, p.adminURL+"/api/list?order=asc")
	expectIn(t, list, `"total":3`)
	if a, b, c := strings.Index(list, `"id":"`+ids[0]), strings.Index(list, `"id":"`+ids[1]), strings.Index(list, `"id":"`+latest); a < 0 || a > b || b > c {
		t.Errorf("the requests are at %d, %d and %d", a, b, c)
	}
	expectIn(t, get(t, p.adminURL+"/metrics"), `ttftproxy_time_to_first_token_seconds_count{endpoint="chat",model="simulated"} 1`+"\n", `ttftproxy_instance_info{name="pod-7"} 1`)
	own := get(t, p.url+"/_ttft/requests/"+ids[0])
	if expectIn(t, own, ids[0]); strings.Contains(own, `"marks"`) || strings.Contains(get(t, p.url+"/metrics"), "pod-7") {
		t.Errorf("the main listener tells too much: %s", own)
	}
}

func TestAProxyThatIsDownIsNamedAndStopsNoReport(t *testing.T) {
	engine := simulatedEngine(t)
	engine.Start()
	up := start(t, map[string]any{"upstream.url": engine.URL})
	chat(t, http.DefaultClient, up.url)
	down := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer down.Close()

	status, stdout, stderr := command(t, "", "report", down.URL, up.adminURL)
	expectIn(t, stdout, "1: 1 ok", "Warning: left out "+down.URL)
	if expectIn(t, stderr, "left out "+down.URL); status != 0 {
		t.Errorf("status %d", status)
	}
	status, _, stderr = command(t, "", "report", down.URL, up.url)
	if expectIn(t, stderr, "no source gave records: "+down.URL, up.url+": it answered 404"); status == 0 {
		t.Error("it succeeded without a source")
	}
}
