package admin

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func idOf(hop string, n int) string { return fmt.Sprintf("%s%031x", hop, n) }

// throughAFront returns the two records of a request. Only the front knows its team. Each waits for the one before.
func throughAFront(n int) (front, replica *record.Request) {
	replica = &record.Request{
		ID: idOf("a", n), Time: noon.Add(time.Duration(n) * time.Second), Instance: fmt.Sprint("pod-", n%2), Model: "m", Stream: true, Outcome: record.OK,
		TTFT: new(50.0), Duration: new(100.0), WaitedFor: []record.Wait{{ID: idOf("a", n-1), Ms: 10}},
	}
	front = &record.Request{
		ID: idOf("f", n), UpstreamID: replica.ID, Time: replica.Time, Instance: "front", Dialect: engine.BalancerKind, Model: "m", Stream: true, Outcome: record.OK,
		TTFT: new(52.0), Duration: new(102.0), Labels: map[string]string{"team": []string{"chat", "chat", "rag"}[n%3]},
	}
	return front, replica
}

// readerOf holds so many requests through a front, and is asked at some time after the first.
func readerOf(requests int, memory *store.Memory, scope store.Query, after time.Duration) *fixture {
	now := func() time.Time { return noon.Add(after) }
	source := store.NewShared(recentOf(memory), scope, now)
	for n := range requests {
		front, replica := throughAFront(n)
		memory.Insert(front)
		memory.Insert(replica)
	}
	return &fixture{Routes: Of(Reader{Source: source, Scope: scope, Now: now}), memory: memory}
}

func recentOf(memory *store.Memory) store.Recent {
	return store.Recent{Memory: memory, Running: func() []*record.Request { return nil }, Names: func() []string { return []string{"team"} }}
}

func TestEachRouteHasARequestsHopsAsOneRequest(t *testing.T) {
	f := readerOf(30, store.NewMemory(100, 8<<20), store.Query{}, time.Minute)
	r, l := ask[overview](t, f, "/api/overview?team=rag", 200).Report, ask[listed](t, f, "/api/list?team=rag", 200)
	if lives := ask[timeline](t, f, "/api/timeline?team=rag", 200).Lives; r.Requests != 10 || len(r.Replicas) != 2 || l.Total != 10 || len(lives) != 10 {
		t.Errorf("%d requests of %d replicas, %d listed, %d drawn", r.Requests, len(r.Replicas), l.Total, len(lives))
	}
	byFront := ask[listed](t, f, "/api/list?id="+idOf("f", 5), 200).Requests
	if e := ask[explanation](t, f, "/api/explain?id="+idOf("f", 5), 200); len(byFront) != 1 || byFront[0].Instance != "pod-1" || *e.Request.TTFT != 52 {
		t.Errorf("by the front's id: %+v, and %+v", byFront, e.Request)
	}
}

func TestHopsCountOnceInTotalsToo(t *testing.T) {
	for more := range 6 { // so that the totals end between some request's two records
		f := readerOf(3000, store.NewMemory(100, 2<<20+300*more), store.Query{}, time.Hour)
		if o := ask[overview](t, f, "/api/overview?window=2h", 200); o.Report.Requests != 3000 || len(o.Report.Replicas) != 2 || o.Report.Replicas[0].Requests != 1500 {
			t.Errorf("%d requests, of %+v", o.Report.Requests, o.Report.Replicas)
		}
	}
}

func TestALivePageShowsNothingOutsideItsScope(t *testing.T) {
	scope := store.Query{Where: map[string]string{"team": "rag"}, Since: noon.Add(10 * time.Second)}
	f := readerOf(30, store.NewMemory(100, 8<<20), scope, time.Minute)
	expectOnlyTeamRag(t, f)
	// As for a store, which makes a table for each question. This one lists only the front's records.
	f.Routes = Of(Reader{Source: store.Scoped(recentOf(f.memory), scope), Scope: scope, Now: f.reader.Now})
	expectOnlyTeamRag(t, f)
}

func expectOnlyTeamRag(t *testing.T, f *fixture) {
	t.Helper()
	if o := ask[overview](t, f, "/api/overview?team=chat&window=1h", 200); o.Report.Requests != 7 || fmt.Sprint(o.Values["team"]) != "[rag]" {
		t.Errorf("%d requests, of %v", o.Report.Requests, o.Values)
	}
	for _, target := range []string{"/api/list", "/api/overview", "/api/timeline", "/api/explain?id=" + idOf("a", 11)} {
		if w := get(f.Admin(), target, ""); w.Code != 200 || strings.Contains(w.Body.String(), idOf("a", 10)) {
			t.Errorf("%s: %d %s", target, w.Code, w.Body)
		}
	}
	for _, outside := range []int{2, 10} {
		ask[struct{}](t, f, "/api/explain?id="+idOf("a", outside), 404)
	}
}

func TestAnEmptyWindowSaysWhenTheLastRequestWas(t *testing.T) {
	f := readerOf(30, store.NewMemory(100, 8<<20), store.Query{}, time.Hour)
	if o := ask[overview](t, f, "/api/overview", 200); o.Report.Requests != 0 || !o.Latest.Equal(noon.Add(29*time.Second)) {
		t.Errorf("%d requests, and the last at %v", o.Report.Requests, o.Latest)
	}
}

func TestSourcesThatAreDownAreNamedAndSevereIfAllAre(t *testing.T) {
	for errorOfB, severe := range map[string]bool{"": false, "refused": true} {
		f := readerOf(0, store.NewMemory(100, 8<<20), store.Query{}, 0)
		f.reader.Followed = func() []Followed { return []Followed{{"a", "timeout", noon}, {Name: "b", Error: errorOfB}} }
		want := problem{Cause: "source_down", Severe: severe, Text: "a: timeout. What it gave until 2026-01-01 12:00:00 UTC is kept."}
		if got := ask[status](t, f, "/api/now", 200).Problems; !reflect.DeepEqual(got[0], want) {
			t.Errorf("%+v", got)
		}
	}
}

type awaySource struct{ store.Source }

func (awaySource) Labels(context.Context) ([]string, error) {
	return nil, errors.New("the store is away")
}

func TestAStoreThatIsAwayIsNoFaultOfTheQuestion(t *testing.T) {
	w := get(Of(Reader{Source: awaySource{}, Now: time.Now}).Admin(), "/api/overview", "")
	if w.Code != 502 || !strings.Contains(w.Body.String(), "the store is away") {
		t.Errorf("%d %s", w.Code, w.Body)
	}
}

func TestAFrontSaysThatItHasNoEngine(t *testing.T) {
	f := newFixture(10)
	f.engine.State = EngineBalancer
	f.fetch(nil)
	w, now := get(f.Admin(), "/api/predict?prompt_tokens=5", ""), ask[status](t, f, "/api/now", 200)
	if w.Code != 409 || !strings.Contains(w.Body.String(), "before a balancer") || now.Engine.State != "balancer" || len(now.Problems) > 0 {
		t.Errorf("%d %s; %+v", w.Code, w.Body, now)
	}
	if s := ask[summary](t, f, "/api/summary", 200); s.All.Engine != nil || strings.Contains(get(f.Admin(), "/metrics", "").Body.String(), "engine_up") {
		t.Errorf("it tells of an engine: %+v", s.All.Engine)
	}
}
