package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

func chatAs(t *testing.T, baseURL string, header http.Header) (timingID string) {
	t.Helper()
	return sendChat(t, baseURL, chatBody, header)
}

func sendChat(t *testing.T, baseURL, body string, header http.Header) (timingID string) {
	t.Helper()
	request, _ := http.NewRequest(http.MethodPost, baseURL+"/v1/chat/completions", strings.NewReader(body))
	request.Header = header
	reply, err := http.DefaultClient.Do(request)
	check(t, err)
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	check(t, err)
	return reply.Header.Get("X-Timing-Id")
}

func expectNotIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.3000s", part, text)
		}
	}
}

func TestLabelsReachRecordsMetricsAndFiltersAndACredentialDoesNot(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{
		"upstream.url": upstream.URL, "labels": "team=X-Team,who=Authorization", "instance": "one", "limits.label_values": "2",
	})
	var ids []string
	for _, team := range []string{"rag", "chat", "third", ""} {
		ids = append(ids, chatAs(t, p.url, http.Header{"X-Team": {team}, "Authorization": {"Bearer hunter2"}}))
	}
	metrics, records := get(t, p.adminURL+"/metrics"), get(t, p.adminURL+"/api/records")
	for _, team := range []string{"rag", "chat", "other", "unknown"} {
		expectIn(t, metrics, `ttftproxy_time_to_first_token_seconds_count{endpoint="chat",model="simulated",team="`+team+`",who="h-`)
	}
	expectIn(t, records, `"instance":"one","labels":{"team":"third","who":"h-`, `"request_bytes":88`, `"kind":"engine","time"`)
	expectNotIn(t, metrics+records, "hunter2")
	expectNotIn(t, strings.Replace(metrics, `ttftproxy_instance_info{name="one"}`, "", 1), `"one"`, "third")

	for _, filter := range []string{"team=rag", "where=team%3Drag"} {
		listed := get(t, p.adminURL+"/api/requests?"+filter)
		expectIn(t, listed, ids[0])
		expectNotIn(t, listed, ids[1])
		expectIn(t, get(t, p.adminURL+"/api/summary?"+filter), `"all":{"requests":1,`)
	}
	expectIn(t, get(t, p.adminURL+"/api/summary?tema=rag"), `"all":{"requests":4,`, `"ignored_parameters":["tema"]`, `"team":{"chat":{"requests":1,`)
	expectIn(t, get(t, p.adminURL+"/api/requests?sotr=slowest"), ids[0], `"ignored_parameters":["sotr"]`)
	expectIn(t, get(t, p.adminURL+"/api/summary?by=tema"), `no request has a label \"tema\"`)

	_, stdout, _ := command(t, "", "report", p.adminURL, "--where", "team=chat")
	expectIn(t, stdout, "1: 1 ok")
	_, _, stderr := command(t, "", "report", p.adminURL, "--where", "tema=chat")
	expectIn(t, stderr, `no request has a label "tema"`)
}

func TestAnyIDFindsARequestOnTheAdminListenerAlone(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	const traceparent = "00-" + trace + "-00f067aa0ba902b7-01"
	upstream := simulatedEngine(t)
	upstream.Start()
	p := start(t, map[string]any{"upstream.url": upstream.URL})
	timingID := chatAs(t, p.url, http.Header{"X-Request-Id": {"run/7"}, "Traceparent": {traceparent}})
	for _, id := range []string{timingID, "run/7", "chatcmpl-run/7", trace, traceparent} {
		expectIn(t, get(t, p.adminURL+"/_ttft/requests/"+url.PathEscape(id)), `"id":"`+timingID, `"request_id":"run/7","trace_id":"`+trace)
		expectIn(t, get(t, p.adminURL+"/api/requests?id="+url.QueryEscape(id)), timingID)
		if found := strings.Contains(get(t, p.url+"/_ttft/requests/"+url.PathEscape(id)), timingID); found != (id == timingID) {
			t.Errorf("the main listener found %s: %v", id, found)
		}
	}
}

func TestAModelWhoseEngineOnlyFailsDoesNotLookIdle(t *testing.T) {
	upstream := simulatedEngine(t)
	engine := upstream.Config.Handler
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Error(w, "no", http.StatusInternalServerError)
			return
		}
		engine.ServeHTTP(w, r)
	}))
	t.Cleanup(failing.Close)
	p := start(t, map[string]any{"upstream.url": failing.URL})
	get(t, p.url+"/metrics")
	for range 3 {
		chatAs(t, p.url, http.Header{})
	}
	get(t, p.url+"/_ttft/healthz") // on the same connection, so the last request has been recorded by then
	expectIn(t, get(t, p.adminURL+"/api/summary"), `"simulated":{"requests":3,"outcomes":{"http_error":3}`)
}
