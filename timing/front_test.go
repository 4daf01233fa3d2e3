package timing

import (
	"testing"
	"time"

	"ttftproxy/internal/engine"
)

func TestMetricsShowABalancer(t *testing.T) {
	// Each case gives the metrics of the i-th fetch. The edge sees ten streams between two, which are 2 s apart.
	for name, c := range map[string]struct {
		metrics func(i int) Snapshot
		want    bool
	}{
		"one engine":                 {func(i int) Snapshot { return Snapshot{Started: 100, TTFT: Total{Count: 10 * i}} }, false},
		"one that has other clients": {func(i int) Snapshot { return Snapshot{Started: 100, TTFT: Total{Count: 25 * i}} }, false},
		"one that restarts": {func(i int) Snapshot {
			return Snapshot{Started: float64(100 + 30*(i/12)), TTFT: Total{Count: 10 * (i % 12)}}
		}, false},
		"one whose counts stand":     {func(int) Snapshot { return Snapshot{Started: 100} }, false},
		"two in turn":                {func(i int) Snapshot { return Snapshot{Started: float64(100 + 5*(i%2)), TTFT: Total{Count: 5 * i}} }, true},
		"two that began together":    {func(i int) Snapshot { return Snapshot{TTFT: Total{Count: 5*i + 1000*(i%2)}} }, true},
		"always the same one of two": {func(i int) Snapshot { return Snapshot{Started: 100, TTFT: Total{Count: 5 * i}} }, true},
		"a router's own":             {func(int) Snapshot { return Snapshot{OfBalancer: true} }, true},
	} {
		var u upstreamKind
		u.setEngine(engine.VLLMKind)
		for i := range 30 {
			s := c.metrics(i)
			s.Engines = 1
			u.fetching(10 * i)
			u.fetched(time.Duration(i)*2*time.Second, &s, 10*i, 0)
		}
		if got := u.dialect().Kind == engine.BalancerKind; got != c.want {
			t.Errorf("%s: taken for %s", name, u.dialect().Kind)
		}
		if u.expire(time.Hour); u.dialect().Kind != engine.VLLMKind {
			t.Errorf("%s: still a front after an hour without a sign", name)
		}
	}
}

func TestCountsThatAreOnlyLateShowNoBalancer(t *testing.T) {
	// Each fetch has the engine's count, the edge's before and after it, and the open requests.
	for name, fetches := range map[string][][4]int{
		"a hop holds streams back":   {{}, {100, 40, 40, 60}, {110, 110, 110, 0}, {200, 150, 150, 50}, {210, 210, 210, 0}},
		"bursts during slow fetches": {{}, {10, 10, 55, 0}, {60, 60, 200, 0}, {205, 205, 400, 0}},
	} {
		var u upstreamKind
		u.setEngine(engine.VLLMKind)
		for i, counts := range fetches {
			u.fetching(counts[1])
			u.fetched(time.Duration(i)*time.Second, &Snapshot{Engines: 1, TTFT: Total{Count: counts[0]}}, counts[2], counts[3])
		}
		if u.dialect().Kind != engine.VLLMKind {
			t.Errorf("%s: taken for %s", name, u.dialect().Kind)
		}
	}
}
