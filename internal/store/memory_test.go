package store

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

const ample = 64 << 20

var midnight = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func ended(n int, at time.Duration, ttft float64, team string) *record.Request {
	return &record.Request{
		ID: fmt.Sprintf("%032x", n), Time: midnight.Add(at), Model: "m", Stream: true, Outcome: record.OK,
		TTFT: &ttft, TPOT: new(20.0), Duration: new(ttft + 500), Labels: map[string]string{"team": team},
	}
}

// firstHour selects from all that a memory has.
func firstHour(m *Memory, where map[string]string) *Selection {
	table, _ := m.Table(time.Time{}, midnight, nil)
	return table.Select(Query{Since: midnight, Until: midnight.Add(time.Hour), Where: where})
}

func TestFiguresAreTheSameWhetherTheirRequestsAreHeldOrNot(t *testing.T) {
	roomy, tight := NewMemory(20_000, ample), NewMemory(100, 8<<20)
	random := rand.New(rand.NewPCG(1, 1))
	for n := range 20_000 {
		r := ended(n, time.Duration(n)*170*time.Millisecond, float64(20+random.IntN(3000)), fmt.Sprint(n%3))
		roomy.Ended(r)
		tight.Ended(r)
	}
	for _, where := range []map[string]string{nil, {"team": "1"}} {
		want, got := firstHour(roomy, where), firstHour(tight, where)
		if want.Older.Ended > 0 || got.Older.Ended == 0 || !reflect.DeepEqual(got.Total().Outcomes, want.Total().Outcomes) {
			t.Fatalf("%v: %d and %d only in totals; outcomes %v", where, want.Older.Ended, got.Older.Ended, got.Total().Outcomes)
		}
		exact, rough := want.Total().TTFT.Summary(), got.Total().TTFT.Summary()
		if exact.Count != rough.Count || exact.Mean != rough.Mean || math.Abs(rough.P99/exact.P99-1) > 0.022 {
			t.Errorf("%v: TTFT was %+v, and is %+v", where, exact, rough)
		}
		if n := got.By("team").Tallies["1"].Ended; n != 6667 {
			t.Errorf("%v: team 1 has %d requests", where, n)
		}
	}
}

func TestTheSlowAndTheirCulpritsOutlastTheRestAndLastNightsGiveWay(t *testing.T) {
	m := NewMemory(10, ample) // and two slow ones
	lastNight, victim, culprit := ended(1, 0, 30_000, "a"), ended(2, 8*time.Hour, 900, "a"), ended(3, 8*time.Hour, 40, "b")
	culprit.DelayedOthers = new(2000.0)
	m.Ended(lastNight)
	m.Ended(victim)
	m.Ended(culprit)
	for n := range 100 {
		m.Ended(ended(10+n, 8*time.Hour, 40, "a"))
	}
	held := m.Lines(nil)
	if m.Get(lastNight.ID) != nil || m.Get(victim.ID) != victim || m.Get(culprit.ID) != culprit || len(held.Requests) != 10 {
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
		r.Choices = make([]record.Choice, n%200)
		m.Ended(r)
		m.Engine(&record.Engine{Time: r.Time, Models: []string{strings.Repeat("m", 200)}})
		m.Ledger(&record.Ledger{Time: r.Time, Kinds: strings.Repeat("s", 100), Steps: make([]float64, 100), Sequences: make([]int, 100)})
	}
	if used := heapBytes() - before; used > budget {
		t.Errorf("it takes %d bytes", used)
	}
	if s := firstHour(m, nil); s.Complete() || !s.Gone().After(midnight) || s.Total().Ended != 0 {
		t.Errorf("of the first hour: %d requests, and totals from %v", s.Total().Ended, s.Gone())
	}
}

func TestARequestThatLeavesDuringAReadIsCountedOnce(t *testing.T) {
	m := NewMemory(1, 1<<20)
	m.reading.RLock()
	for n := range 5000 {
		m.Ended(ended(n, time.Second, 10, "a"))
	}
	during := firstHour(m, nil)
	m.reading.RUnlock()
	m.Ended(ended(5000, time.Second, 10, "a"))
	if after := firstHour(m, nil); during.Total().Ended != 5000 || after.Total().Ended != 5001 || during.Older.Ended > 0 || after.Older.Ended == 0 {
		t.Errorf("%d during the read, and %d after one more", during.Total().Ended, after.Total().Ended)
	}
}

func TestALabelWithManyValuesCostsAnotherNoneOfItsHistory(t *testing.T) {
	for _, users := range []int{20, 90, 30_000} {
		m := NewMemory(1000, 6<<20)
		for n := range 30_000 {
			r := ended(n, time.Duration(n)*100*time.Millisecond, float64(20+n%100), fmt.Sprint(n%4))
			r.Labels["user"] = fmt.Sprint(n / 4 % users)
			m.Ended(r)
		}
		if s := firstHour(m, map[string]string{"team": "1"}); s.Total().Ended != 7500 || !s.Complete() {
			t.Errorf("with %d users, the team has %d requests: %q", users, s.Total().Ended, s.Notes())
		}
	}
}

func TestChangesAreWhatCameOrWasRevisedSince(t *testing.T) {
	m := NewMemory(3, ample)
	first := ended(1, 0, 10, "a")
	m.Ended(first)
	m.Ended(ended(2, time.Second, 10, "a"))
	_, cursor := m.Changes(0, nil)
	revised := *first
	m.Revised(&revised)
	m.Ended(ended(3, -time.Hour, 10, "a")) // the clock was set back
	m.Ledger(&record.Ledger{Time: midnight})
	news, next := m.Changes(cursor, nil)
	if len(news.Requests) != 2 || news.Requests[0] != &revised || news.Requests[1].ID != ended(3, 0, 0, "").ID || len(news.Ledger) != 1 {
		t.Errorf("%+v", news)
	}
	m.Ended(ended(4, 0, 10, "a"))
	if inTime, _ := m.Changes(next, nil); len(inTime.Requests) != 1 || !inTime.Lost.IsZero() {
		t.Errorf("for one who has had what left: %+v", inTime)
	}
	if late, _ := m.Changes(cursor, nil); !late.Lost.Equal(first.End()) {
		t.Errorf("for one who has not, all is there from %v", late.Lost)
	}
}

func TestLinesThatAreInsertedInAnyOrderLeaveInOrderOfTime(t *testing.T) {
	m := NewMemory(100, ample)
	for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(1000) {
		m.Insert(ended(n, time.Duration(n)*time.Second, 10, "a"))
	}
	for i, r := range m.Lines(nil).Requests {
		if r.ID != ended(900+i, 0, 0, "").ID || m.Get(r.ID) != r {
			t.Fatalf("%s is at %d", r.ID, i)
		}
	}
	if n := firstHour(m, nil).Total().Ended; n != 1000 {
		t.Errorf("%d requests", n)
	}
}

func TestAFleetsQuestionsShareATableForAsLongAsItWasWorth(t *testing.T) {
	m, now := NewMemory(100, 2<<20), midnight
	slowly := func() []*record.Request {
		now = now.Add(time.Second)
		return nil
	}
	shared := NewShared(Recent{Memory: m, Running: slowly}, Query{}, func() time.Time { return now })
	count := func(since time.Duration) int {
		s, _, _ := shared.Select(t.Context(), Query{Since: midnight.Add(since)})
		return s.Total().Ended
	}
	for n := range 7200 {
		m.Insert(ended(n, time.Duration(n)*time.Second, 10, "a"))
	}
	if all, late := count(0), count(100*time.Minute); all != 7200 || late != 1200 || len(shared.tiers) < 2 {
		t.Errorf("%d requests, and %d late ones, from %d tiers", all, late, len(shared.tiers))
	}
	m.Insert(ended(7200, 2*time.Hour, 10, "a"))
	before := count(0)
	if now = now.Add(tableLasts * time.Second); before != 7200 || count(0) != 7201 {
		t.Errorf("%d requests, and then %d", before, count(0))
	}
}
