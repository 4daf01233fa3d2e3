package main

import (
	"net/http"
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
