package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAProxyCountsAllOfATeamsRequestsHoweverManyUsersItHas(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"model":"m"}`) }))
	defer upstream.Close()
	p := start(t, map[string]any{"upstream.url": upstream.URL, "labels": "team=X-Team,user=X-User", "admin.keep_requests": "10"})
	for i := range 2000 {
		fetch(t, http.MethodPost, p.url+"/v1/completions", "{}", http.Header{"X-Team": {[]string{"rag", "chat"}[i%2]}, "X-User": {fmt.Sprint(i)}})
	}
	var overview struct{ Report struct{ Requests int } }
	check(t, json.Unmarshal([]byte(get(t, p.adminURL+"/api/overview?team=rag")), &overview))
	if overview.Report.Requests != 1000 {
		t.Errorf("it counts %d of 1000", overview.Report.Requests)
	}
}
