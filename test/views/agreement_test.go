package views

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

type overview struct{ Report *analysis.Report }

type savedPage struct {
	Views []struct {
		Parameters url.Values
		Overview   overview
	}
}

// figures has all of a report that every view shows, but the percentiles, and the ids of requests outside the selection.
func figures(r *analysis.Report) string {
	var out strings.Builder
	fmt.Fprintln(&out, r.Requests, r.Outcomes, stats.ValueOf(r.Throughput.Requests))
	for _, l := range []*analysis.Latency{r.TTFT, r.TPOT, r.ITL, r.E2E} {
		if l != nil {
			fmt.Fprintln(&out, l.Count, l.Mean, l.Max)
		}
	}
	if r.Causes != nil {
		fmt.Fprintln(&out, *r.Causes, *r.Waterfall.Mean)
	}
	for _, g := range r.Groups["team"] {
		fmt.Fprintln(&out, g.Value, sums(g.Summary))
	}
	for _, f := range r.Findings {
		fmt.Fprintln(&out, f.Cause, f.Explained, f.Requests, f.CausedBy, f.SufferedBy)
	}
	for _, in := range r.Incidents {
		fmt.Fprintln(&out, in.From, in.To, in.Cause, in.Victims, in.CausedBy)
	}
	return out.String()
}

func sums(s analysis.Summary) string {
	return fmt.Sprint(s.Requests, s.Outcomes, s.Phases, s.Causes, stats.ValueOf(s.Caused), stats.ValueOf(s.Suffered))
}

func expectSame(t *testing.T, view string, got, want *analysis.Report) {
	t.Helper()
	if figures(got) != figures(want) {
		t.Errorf("%s has\n%s\nand the terminal\n%s", view, figures(got), figures(want))
	} else if want.TTFT != nil && math.Abs(got.TTFT.P99/want.TTFT.P99-1) > 0.022 {
		t.Errorf("%s has a p99 of %v, and the terminal %v", view, got.TTFT.P99, want.TTFT.P99)
	}
}

// terminal runs report for the selection of some parameters.
func terminal(t *testing.T, path string, parameters url.Values) *analysis.Report {
	args := []string{"report", path, "--format", "json"}
	for name, values := range parameters {
		args = append(args, "--"+name, values[0])
	}
	return decoded[analysis.Report](t, command(t, args...))
}

// pick returns a stretch and perhaps a team, between two requests, so that it is never empty.
func pick(random *rand.Rand, requests []*record.Request) url.Values {
	a, b := requests[random.IntN(len(requests))], requests[random.IntN(len(requests))]
	if b.Time.Before(a.Time) {
		a, b = b, a
	}
	parameters := url.Values{"since": {a.Time.Format(time.RFC3339Nano)}, "until": {b.Time.Add(time.Millisecond).Format(time.RFC3339Nano)}}
	if random.IntN(2) == 0 {
		parameters.Set("where", "team="+a.Labels["team"])
	}
	return parameters
}

func TestEveryViewHasTheSameFiguresAndFindings(t *testing.T) {
	for _, count := range []int{100, 3000, 30_000} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			all, random := newTraffic(t, count), rand.New(rand.NewPCG(2, uint64(count)))
			path := all.write(t)
			proxy, files := live(t, all, "team"), served(t, path)
			for range 4 {
				parameters := pick(random, all.requests)
				want, query := terminal(t, path, parameters), "?"+parameters.Encode()
				expectSame(t, "the live page of "+query, decoded[overview](t, get(t, proxy+"/api/overview"+query)).Report, want)
				expectSame(t, "the served page of "+query, decoded[overview](t, get(t, files+"/api/overview"+query)).Report, want)
				api := decoded[struct {
					All    analysis.Summary
					Labels map[string]map[string]analysis.Summary
				}](t, get(t, proxy+"/api/summary"+query))
				for _, g := range want.Groups["team"] {
					if got := sums(api.Labels["team"][g.Value]); got != sums(g.Summary) || api.All.Requests != want.Requests {
						t.Errorf("the API's %s of %s has %s, and the terminal's %s", g.Value, query, got, sums(g.Summary))
					}
				}
			}
			views := decoded[savedPage](t, savedData(t, path)).Views
			for _, view := range views[:min(len(views), 3)] { // all, and the worst incidents
				if view.Parameters.Get("outcome") == "" {
					expectSame(t, "the saved page of "+view.Parameters.Encode(), view.Overview.Report, terminal(t, path, view.Parameters))
				}
			}
			last := views[len(views)-1] // of a team
			expectSame(t, "the saved page of "+last.Parameters.Encode(), last.Overview.Report, terminal(t, path, last.Parameters))
		})
	}
}

func TestAnIncidentKeepsItsVictimsAndItsCulpritOnceTheyAreNoLongerHeldWhole(t *testing.T) {
	all := newTraffic(t, 12_000)
	path := all.write(t)
	first := url.Values{"since": {midnight.Format(time.RFC3339)}, "until": {midnight.Add(50 * time.Second).Format(time.RFC3339)}}
	want := terminal(t, path, first)
	if len(want.Incidents) == 0 || want.Incidents[0].CausedBy[0].Labels["team"] != "rag" || want.Incidents[0].Culprits[0].Ms < 1000 {
		t.Fatalf("%+v", want.Incidents)
	}
	expectSame(t, "the live page", decoded[overview](t, get(t, live(t, all, "team")+"/api/overview?"+first.Encode())).Report, want)
}

func TestTheHeadroomOfATeamIsPlans(t *testing.T) {
	type answer struct {
		MaxLoad float64 `json:"max_load"`
	}
	path := newTraffic(t, 600).write(t)
	for _, team := range []string{"chat", "rag"} { // rag has only one short burst
		where := []string{path, "--where", "team=" + team}
		want := decoded[answer](t, command(t, append([]string{"plan", "--slo", "ttft.p99=5s", "--format", "json"}, where...)...))
		for _, address := range []string{served(t, path), served(t, where...)} {
			if got := decoded[struct{ Plan answer }](t, get(t, address+"/api/costs?slo=ttft.p99=5s&team="+team)).Plan; want.MaxLoad == 0 || got != *want {
				t.Errorf("for %s plan says %v, and the served page %v", team, *want, got)
			}
		}
	}
}

func TestAPageOfAStretchHasTheTerminalsThroughput(t *testing.T) {
	path, since, until := newTraffic(t, 200).write(t), "2026-01-01T00:00:28Z", "2026-01-01T00:00:31Z"
	saved := decoded[savedPage](t, savedData(t, path, "--since", since, "--until", until)).Views[0].Overview.Report
	expectSame(t, "the saved page", saved, terminal(t, path, url.Values{"since": {since}, "until": {until}}))
}

func TestAStretchListsTheRequestsThatItsFiguresAreOf(t *testing.T) {
	all := newTraffic(t, 400)
	path := all.write(t)
	calm := terminal(t, path, nil).Incidents[0].To
	query := "?since=" + calm.Format(time.RFC3339Nano) + "&until=" + calm.Add(10*time.Second).Format(time.RFC3339Nano)
	for _, address := range []string{served(t, path), live(t, all, "team")} {
		r := decoded[overview](t, get(t, address+"/api/overview"+query)).Report
		list := decoded[struct {
			Total    int
			Requests []record.Request
		}](t, get(t, address+"/api/list"+query+"&sort=ttft"))
		if list.Total != r.Requests || math.Abs(*list.Requests[0].TTFT-r.TTFT.Max) > 0.01 {
			t.Errorf("%d requests with a TTFT of up to %v, above a list of %d that starts with %v", r.Requests, r.TTFT.Max, list.Total, *list.Requests[0].TTFT)
		}
	}
}
