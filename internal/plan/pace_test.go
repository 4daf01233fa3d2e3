package plan

import (
	"testing"

	"ttftproxy/internal/store"
)

func TestClientsThatWaitAreToldFromAnEvenRate(t *testing.T) {
	for name, c := range map[string]struct {
		start func(i int) int // each request takes a second
		want  pace
	}{
		"four clients":           {func(i int) int { return i/4*1003 + i%4 }, pace{1, 4, 3}},
		"one":                    {func(i int) int { return i * 1001 }, pace{1, 1, 1}},
		"an even rate":           {func(i int) int { return i * 101 }, pace{load: 1}},
		"bursts with long rests": {func(i int) int { return i / 4 * 2000 }, pace{load: 1}},
		"all at once":            {func(i int) int { return i }, pace{load: 1}},
	} {
		var rows store.Rows
		for i := range 60 {
			rows = append(rows, &store.Row{Start: float64(c.start(i)), Duration: 1000})
		}
		if got := recordedPace(rows); got != c.want {
			t.Errorf("%s: %#v", name, got)
		}
	}
}

func TestTheMostClientsMeetTheTargetAndOneMoreDoesNot(t *testing.T) {
	// Each further client adds a whole request, 100 ms, to the wait.
	s := search{eachSecond(20), targets(t, "ttft.p99=550ms"), []correction{{1, 1}}, true}
	if got := s.maxClients(oneAtATime); got != 6 {
		t.Errorf("%d clients", got)
	}
}

func TestALoadAtWhichRequestsAreRefusedMeetsNoTarget(t *testing.T) {
	limited, s := oneAtATime, search{eachSecond(20), targets(t, "ttft.p99=1h"), []correction{{1, 1}}, false}
	limited.MostRequests = 1
	if row := s.row(limited, pace{load: 15}, 100); row.Meets || row.RefusedShare != 0.5 || row.TTFT.Max > 20.01 {
		t.Errorf("%+v", row)
	}
}
