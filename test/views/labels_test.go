package views

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
)

func TestAReportOfOneTeamHoldsNoOtherTeamsRequests(t *testing.T) {
	all := newTraffic(t, 200)
	for i, r := range all.requests {
		r.RequestID, r.ResponseID = fmt.Sprintf("request-%d-", i), fmt.Sprintf("response-%d-", i)
	}
	chat := []string{all.write(t), "--where", "team=chat"}
	address, victim := served(t, chat...), all.requests[slices.IndexFunc(all.requests, func(r *record.Request) bool {
		return r.Labels["team"] == "chat" && r.TTFT != nil && *r.TTFT > 1000
	})]
	outputs := map[string]string{"html": savedData(t, chat...)}
	for _, format := range []string{"text", "json", "trace"} {
		outputs[format] = command(t, append([]string{"report", "--format", format}, chat...)...)
	}
	for _, route := range []string{"overview", "overview?team=rag", "timeline", "list?limit=200", "costs", "explain?id=" + victim.ID} {
		outputs["served"] += get(t, address+"/api/"+route)
	}
	if strings.Contains(outputs["text"], "waited longest for") {
		t.Errorf("a lesser culprit takes the place of those outside the selection: %s", outputs["text"])
	}
	for name, text := range outputs {
		if !strings.Contains(text, "rag") {
			t.Errorf("%s does not name the culprit's team", name)
		}
		for _, r := range all.requests {
			if r.Labels["team"] != "chat" && slices.ContainsFunc([]string{r.ID[:10], r.RequestID, r.ResponseID}, func(id string) bool { return strings.Contains(text, id) }) {
				t.Fatalf("%s has request %s, of team %s", name, r.ID, r.Labels["team"])
			}
		}
	}
}

// byTeam drops from a reply all that is about users, or about the run itself.
func byTeam(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for name, member := range v {
			if v[name] = byTeam(member); slices.Contains([]string{"user", "warnings", "cut"}, name) {
				delete(v, name)
			}
		}
	case []any:
		for i := range v {
			v[i] = byTeam(v[i])
		}
		return slices.DeleteFunc(v, func(item any) bool {
			group, _ := item.(map[string]any)
			return strings.HasPrefix(fmt.Sprint(group["name"]), "user ")
		})
	}
	return v
}

// percentile matches those, which are within 2.2% once a proxy holds some requests only as totals.
var percentile = regexp.MustCompile(`"p\d\d":[\d.]+,`)

func TestFiftyThousandUsersChangeNoFigureByTeam(t *testing.T) {
	teams := newTraffic(t, 52_000)
	var answers [2]map[string]any
	for i, all := range []*traffic{teams, teams.withUsers(func(i int, _ *record.Request) string { return fmt.Sprint("u", i%50_000) })} {
		path := all.write(t)
		proxy, files := live(t, all, []string{"team", "user"}[:i+1]...), served(t, path)
		answers[i] = map[string]any{}
		for name, text := range map[string]string{
			"report":   command(t, "report", path, "--slo", "team=chat:ttft=500ms", "--format", "json"),
			"compare":  command(t, "compare", path, path, "--where", "team=rag", "--format", "json"),
			"plan":     command(t, "plan", path, "--format", "json"),
			"the API":  percentile.ReplaceAllString(get(t, proxy+"/api/summary?window=1d"), ""),
			"the page": get(t, files+"/api/overview?team=rag"),
		} {
			answers[i][name] = byTeam(*decoded[any](t, text))
		}
		rag := decoded[overview](t, get(t, proxy+"/api/overview?window=1d&team=rag")).Report
		answers[i]["the live page"] = fmt.Sprint(rag.Requests, rag.Outcomes, rag.TTFT.Count, rag.TTFT.Mean)
		answers[i]["replay"] = replayed(t, path)
	}
	for name, want := range answers[0] {
		if got := answers[1][name]; !reflect.DeepEqual(got, want) {
			t.Errorf("%s differs: %s", name, difference(fmt.Sprint(got), fmt.Sprint(want)))
		}
	}
}

func difference(got, want string) string {
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	return fmt.Sprintf("with users …%.300s\nand without …%.300s", got[max(0, i-150):], want[max(0, i-150):])
}

// replayed returns how many requests of a team replay sets out to send, and that it names the team in them.
func replayed(t *testing.T, path string) string {
	var named atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		named.CompareAndSwap(false, r.Header.Get("X-Team") == "agent")
		fmt.Fprint(w, "data: {\"choices\":[{\"text\":\"a\",\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n")
	}))
	defer server.Close()
	result := command(t, "replay", path, "--where", "team=agent", "--since", "2026-01-01T02:00:00Z", "--to", server.URL, "--load", "1000", "--format", "json")
	return fmt.Sprint(regexp.MustCompile(`"sent": \d+`).FindString(result), named.Load())
}

func TestManyUsersHideNeitherTheTeamAtFaultNorAHeavyUserWhoComesLate(t *testing.T) {
	all := newTraffic(t, 1500).withUsers(func(i int, _ *record.Request) string {
		if i >= 1300 {
			return "heavy"
		}
		return fmt.Sprint("u", i%300)
	})
	path := all.write(t)
	expectIn := func(text, want string) {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in %s", want, text)
		}
	}
	expectIn(command(t, "report", path, "--by", "team"), "Caused by team rag")
	users := decoded[analysis.Report](t, command(t, "report", path, "--by", "user", "--format", "json")).Groups["user"]
	expectIn(fmt.Sprint(users[0].Value, " ", users[0].Requests), "heavy 200")
}

func TestAReportOfOneUserNamesOnlyThoseWhoDelayedThem(t *testing.T) {
	all := newTraffic(t, 200).withUsers(func(i int, _ *record.Request) string { return fmt.Sprintf("user-%d-", i) })
	victim := all.requests[slices.IndexFunc(all.requests, func(r *record.Request) bool { return len(r.WaitedFor) > 1 })]
	for _, r := range all.requests {
		delete(r.Labels, "team")
	}
	one := []string{all.write(t), "--where", "user=" + victim.Labels["user"]}
	text := savedData(t, one...) + command(t, append([]string{"report", "--format", "trace"}, one...)...)
	for _, r := range all.requests {
		delayed := slices.ContainsFunc(slices.Concat(victim.WaitedFor, victim.Stall.WaitedFor), func(w record.Wait) bool { return w.ID == r.ID })
		if named := strings.Contains(text, r.Labels["user"]); named != (delayed || r == victim) {
			t.Errorf("%s: named %v, delayed them %v", r.Labels["user"], named, delayed)
		}
	}
}
