package store

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/url"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"ttftproxy/timing"
)

var midnight = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func ended(n int, at time.Duration, ttft float64, team string) *timing.Record {
	return &timing.Record{
		ID: fmt.Sprintf("%032x", n), Time: midnight.Add(at), Model: "m", Stream: true, Outcome: timing.OK,
		TTFT: &ttft, TPOT: new(20.0), Duration: new(ttft + 500), Labels: map[string]string{"team": team},
	}
}

func firstHour(where map[string]string) Query {
	return Query{Since: midnight, Until: midnight.Add(time.Hour), Live: true, Where: where, By: []string{"team"}}
}

func TestATrendIsTheSameWhetherItsRequestsAreHeldOrNot(t *testing.T) {
	roomy, tight := NewMemory(10_000, DefaultHistoryBytes), NewMemory(100, DefaultHistoryBytes)
	random := rand.New(rand.NewPCG(1, 1))
	for n := range 5000 {
		r := ended(n, time.Duration(n)*700*time.Millisecond, float64(20+random.IntN(3000)), fmt.Sprint(n%3))
		roomy.Ended(r)
		tight.Ended(r)
	}
	for _, where := range []map[string]string{nil, {"team": "1"}} {
		want, _ := roomy.Trend(firstHour(where), nil)
		got, _ := tight.Trend(firstHour(where), nil)
		if want.Partial || !got.Partial || got.Length != 30*time.Second || !reflect.DeepEqual(got.Outcomes, want.Outcomes) {
			t.Fatalf("%v: partial %v and %v, slots of %v, outcomes %v", where, want.Partial, got.Partial, got.Length, got.Outcomes)
		}
		for i := range want.Slots {
			if a, b := want.Slots[i].TTFT.Summary(), got.Slots[i].TTFT.Summary(); !reflect.DeepEqual(a, b) {
				t.Fatalf("%v: slot %d was %+v, and is %+v", where, i, a, b)
			}
		}
		if n := got.Groups["team"]["1"].Ended; n != 1667 {
			t.Errorf("%v: team 1 has %d requests", where, n)
		}
	}
}

func TestTheSlowAndTheirCulpritsOutlastTheRestAndLastNightsGiveWay(t *testing.T) {
	m := NewMemory(10, DefaultHistoryBytes) // and two slow ones
	lastNight, victim, culprit := ended(1, 0, 30_000, "a"), ended(2, 8*time.Hour, 900, "a"), ended(3, 8*time.Hour, 40, "b")
	culprit.DelayedOthers = new(2000.0)
	m.Ended(lastNight)
	m.Ended(victim)
	m.Ended(culprit)
	for n := range 100 {
		m.Ended(ended(10+n, 8*time.Hour, 40, "a"))
	}
	held := m.All(nil)
	if m.Get(lastNight.ID) != nil || m.Get(victim.ID) != victim || held.Find(culprit.ID) != culprit || len(held.Whole().Records()) != 10 {
		t.Errorf("%d latest, and the slow %v", len(held.Requests), held.Slow)
	}
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAMemoryKeepsToItsBytesAndSaysWhatIsGone(t *testing.T) {
	const budget = 4 << 20
	before, m := heapBytes(), NewMemory(1_000_000, budget)
	for n := range 20_000 {
		r := ended(n, time.Duration(n)*time.Minute, float64(n%5000), strings.Repeat("x", 50)+fmt.Sprint(n))
		r.Choices = make([]timing.Choice, n%200)
		m.Ended(r)
		m.Engine(&timing.EngineRecord{Time: r.Time, Models: []string{strings.Repeat("m", 200)}})
		m.Ledger(&timing.LedgerRecord{Time: r.Time, Steps: make([]float64, 100), Sequences: make([]int, 100)})
	}
	if used := heapBytes() - before; used > budget {
		t.Errorf("it takes %d bytes", used)
	}
	if trend, _ := m.Trend(firstHour(nil), nil); !trend.Partial || !trend.Begins.After(midnight) || trend.Total.Ended != 0 {
		t.Errorf("of the first hour: %d requests, and totals from %v", trend.Total.Ended, trend.Begins)
	}
}

func TestARequestThatLeavesDuringAReadIsCountedOnce(t *testing.T) {
	m := NewMemory(1, DefaultHistoryBytes)
	m.reading.RLock()
	for n := range 5 {
		m.Ended(ended(n, time.Second, 10, "a"))
	}
	during, _ := m.Trend(firstHour(nil), nil)
	m.reading.RUnlock()
	m.Ended(ended(5, time.Second, 10, "a"))
	if after, _ := m.Trend(firstHour(nil), nil); during.Total.Ended != 5 || after.Total.Ended != 6 || len(m.leaving) > 0 {
		t.Errorf("%d during the read, and %d after one more", during.Total.Ended, after.Total.Ended)
	}
}

func TestParametersAreReadOrTheirFaultIsNamed(t *testing.T) {
	for query, want := range map[string]string{
		"window=1d": "2025-12-31 00:00:00",
		"window=1m&until=2026-01-01T02:00:00+01:00": "2026-01-01 01:59:00 +0100",
		"window=1.5d":     "is not a duration",
		"since=yesterday": "since: \"yesterday\" is not a time",
		"since=2026-01-01T00:00:00Z&until=2025-01-01T00:00:00Z": "until must be later",
		"team=a&team=b": "given twice",
		"where=user=a":  `no request has a label "user"`,
	} {
		parameters, _ := url.ParseQuery(query)
		q, err := Asking{Now: midnight, Labels: []string{"team"}}.Ask(parameters)
		if got := fmt.Sprint(q.Since, err); !strings.Contains(got, want) {
			t.Errorf("%s gave %s", query, got)
		}
	}
}

func FuzzParameters(f *testing.F) {
	f.Add("window=1d&team=a&where=model=m&by=team&outcome=failed")
	f.Add("since=2026-01-01 00:00:00Z&until=2026-01-01T02:00:00+01:00")
	f.Fuzz(func(t *testing.T, query string) {
		parameters, _ := url.ParseQuery(query)
		q, err := Asking{Now: midnight, Window: time.Minute, Labels: []string{"team"}, Own: []string{"by"}}.Ask(parameters)
		if q.Until = cmp.Or(q.Until, midnight); err != nil || !q.Until.After(q.Since) {
			return
		}
		m := NewMemory(1, DefaultHistoryBytes)
		m.Ended(ended(1, -time.Second, 10, "a"))
		m.Ended(ended(2, -time.Second, 10, "a"))
		if trend, _ := m.Trend(q.Query, nil); len(trend.Slots) > mostSlots+2 || trend.Total.Ended > 2 {
			t.Errorf("%d slots of %v, with %d requests", len(trend.Slots), trend.Length, trend.Total.Ended)
		}
	})
}
