package admin

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"ttftproxy/export"
	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

func TestLookupFindsRunningAndRecentRequests(t *testing.T) {
	f := newFixture(2)
	gone, kept, _, running := f.stream("m", 1), f.stream("m", 2), f.stream("m", 3), f.open().ID()
	for id, want := range map[string]string{gone: "admin.keep_requests", kept: `"ttft_ms":2,`, running: `"status":200,"in_flight":1}`} {
		expectIn(t, get(f.Admin(), "/_ttft/requests/"+id, "").Body.String(), true, want)
	}
}

func TestRequestsAreListedByRecencyOrSlowness(t *testing.T) {
	f := newFixture(3)
	for _, ms := range []int{900, 10, 300, 20} {
		f.stream(fmt.Sprint("m", ms), ms)
	}
	for query, want := range map[string]string{
		"": "200 [20 300 10]", "sort=slowest&limit=2": "200 [300 20]", "model=m10": "200 [10]", "window=30ms": "200 [20]",
		"window=30": "400 []", "limit=0": "400 []", "sort=best": "400 []",
	} {
		w := get(f.Admin(), "/api/requests?"+query, "")
		var reply struct{ Requests []record.Request }
		_ = json.Unmarshal(w.Body.Bytes(), &reply)
		var ttfts []float64
		for _, r := range reply.Requests {
			ttfts = append(ttfts, *r.TTFT)
		}
		if got := fmt.Sprint(w.Code, ttfts); got != want {
			t.Errorf("%q gave %s, want %s", query, got, want)
		}
	}
}

func TestTheSummaryCoversItsWindowAndWhatIsStillWaiting(t *testing.T) {
	f := newFixture(10)
	f.stream("m", 9000)
	f.now = f.now.Add(time.Minute)
	f.fetch(&timing.Snapshot{Engines: 1, Models: []string{"m", "quiet"}, Waiting: 4, KVUsage: 0.5})
	f.open()
	f.stream("m", 100)
	f.stream("m", 300)
	var s summary
	_ = json.Unmarshal(get(f.Admin(), "/api/summary?window=30s", "").Body.Bytes(), &s)
	m := s.Models["m"]
	if m.Requests != 2 || m.TTFT.P50 != 200 || m.ITL.Count != 4 || m.TPOT.Mean != 20 || m.Phases["engine"] != 200 ||
		m.Waiting.Streams != 1 || *m.Waiting.Longest != 480 || *m.Engine.Waiting != 4 || !s.Complete || s.All.Running != 1 {
		t.Errorf("%+v", m)
	}
	if quiet := s.Models["quiet"]; quiet.TTFT != nil || *quiet.Engine.KVUsage != 0.5 {
		t.Errorf("%+v", quiet)
	}
}

func BenchmarkSummaryOfAFullRing(b *testing.B) {
	f := newFixture(10000)
	for i := range 10000 {
		f.stream("m", i%97)
	}
	for range 256 {
		f.open()
	}
	for b.Loop() {
		get(f.Admin(), "/api/summary?window=1h", "")
	}
}

func TestEngineLinesDoNotDependOnWhoScrapes(t *testing.T) {
	lines := func(every time.Duration) (all []string) {
		f := newFixture(10, func(o *export.Options, _ *Proxy) { o.EnginePeriod = 2 * time.Second })
		for at := time.Duration(0); at <= 9*time.Second; at += 50 * time.Millisecond {
			if n := int(at / (50 * time.Millisecond)); at%every == 0 || at == 9*time.Second {
				f.fetch(&timing.Snapshot{Engines: 1, Running: float64(n), OutputTokens: float64(3 * n), TTFT: timing.Total{Sum: float64(n*n) / 1e3, Count: n}})
			}
			f.now = f.now.Add(50 * time.Millisecond)
		}
		f.proxy.Exporter.Flush()
		intervals := f.memory.Lines(nil).Intervals
		for _, r := range intervals[1:] {
			all = append(all, fmt.Sprintf("%v %v %v %v %.1f", *r.Interval, *r.Running, *r.OutputTokens, r.TTFT.Count, r.TTFT.Mean))
		}
		return all
	}
	polled, scraped := lines(2*time.Second), lines(50*time.Millisecond)
	if fmt.Sprint(polled) != fmt.Sprint(scraped) || len(polled) != 5 || polled[1] != "2000 80 120 40 120.0" {
		t.Errorf("polled %q\nscraped %q", polled, scraped)
	}
}
